use std::cell::Cell;
use std::rc::Rc;

use kvsafe::*;

fn a_prefill_node_takes_no_requests(node: PrefillNode) {
    node.submit(&[1], &RequestOptions::new()); //~ E0599 `submit`
}

fn a_token_may_be_an_error(request: Request) {
    request.for_each(|token| print!("{}", token.text)); //~ E0609 `text`
}

fn an_outcome_is_no_done_flag(mut request: Request) {
    if request.wait() {} //~ E0308
}

fn a_read_pin_makes_nothing_readable(pin: ReadPin) {
    pin.commit(); //~ E0599 `commit`
}

fn a_pull_takes_no_seal(pull: Pull, seal: Seal) {
    pull.add_seal(&seal); //~ E0599 `add_seal`
}

fn a_seal_is_used_only_once_it_is_ready(offer: Offer, sealing: Sealing) {
    offer.add_seal(&sealing); //~ E0308
}

fn a_pull_goes_only_into_a_receive_pin(pin: WritePin) {
    TransferOptions::new().receive_pin(&pin); //~ E0308
}

fn a_lease_has_one_owner(lease: Lease) {
    lease.clone(); //~ E0599 `clone`
}

fn memory_is_never_borrowed(bytes: &mut [u8]) {
    let _: Memory = bytes.into(); //~ E0277 Memory
}

fn a_sink_runs_on_several_threads(count: Cell<u32>) {
    NodeOptions::new().log(move |_, _| count.set(1)); //~ E0277 Cell shared
}

fn memory_is_freed_on_any_thread(owner: Rc<()>) {
    unsafe { Memory::from_raw_parts(0 as _, 0, Device::Cpu, owner) }; //~ E0277 Rc sent
}

fn a_step_is_not_shared(step: &'static Step) {
    std::thread::spawn(move || drop(step)); //~ E0277 shared
}

fn structs_may_grow(progress: Progress, quota: kvsafe_sys::kvsafe_quota) {
    let Progress { done, total } = progress; //~ E0638
    kvsafe_sys::kvsafe_quota { pool_tokens: 1, ..quota }; //~ E0639
}
