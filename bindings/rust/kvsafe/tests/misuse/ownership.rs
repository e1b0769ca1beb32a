use kvsafe::*;

fn a_pin_is_committed_once(pin: WritePin) {
    let _ = pin.commit();
    let _ = pin.advance(0..1); //~ E0382 `pin`
}

fn logits_end_with_their_step(mut step: Step) {
    let mut sequence = step.sequences().next().unwrap();
    step.complete(); //~ E0505 `step`
    sequence.logits_mut();
}

fn logits_have_one_writer(mut step: Step) {
    let mut first = step.sequences().next().unwrap();
    step.sequences().count(); //~ E0499 `step`
    first.logits_mut();
}

fn a_row_ends_with_its_lease(pool: Pool, lease: Lease) {
    let row = Row::new(&lease, 0, 1);
    drop(lease); //~ E0505 `lease`
    let _ = pool.pin_step(&[row], &[], None);
}

fn a_stream_has_one_reader(mut request: Request) {
    let first = request.next_async();
    request.next(); //~ E0499 `request`
    drop(first);
}

fn memory_cannot_borrow_its_owner() {
    let mut bytes = [0u8; 64];
    unsafe { Memory::from_raw_parts(0 as _, 64, Device::Cpu, &mut bytes) }; //~ E0597 `bytes`
}

fn an_adopted_vector_cannot_be_freed(mut bytes: Vec<u8>) {
    let _memory = Memory::from(bytes);
    bytes.clear(); //~ E0382 `bytes`
}

fn a_sink_cannot_borrow(name: String) {
    let _ = NodeOptions::new().log(|_, _| println!("{name}")); //~ E0373 `name`
}
