use kvsafe::*;

fn every_end_must_be_matched(mut request: Request) {
    match request.wait() { //~ E0004 Rejected
        Outcome::Finished(_) | Outcome::Failed(..) | Outcome::Cancelled(..) => {}
    }
}

fn enums_may_grow(level: Level) {
    match level { //~ E0004 `_`
        Level::Error | Level::Warning | Level::Info => {}
    }
}
