use std::rc::Rc;

use kvsafe::*;

struct Local(Rc<()>);

impl Runner for Local { //~ E0277 Rc sent
    fn submit(&mut self, _: Step) {}
}
