#![deny(unused_must_use)]

use kvsafe::*;

pub fn an_outcome_must_be_looked_at(mut request: Request, mut pull: Pull) {
    request.wait(); //~ unused Outcome
    pull.wait_timeout(Default::default()); //~ unused wait_timeout
}

pub async fn so_must_an_awaited_one(mut offer: Offer) {
    offer.wait_async().await; //~ unused Outcome
}

pub fn dropping_these_undoes_them(node: DecodeNode, lease: Lease) -> Result<()> {
    node.submit(&[1], &RequestOptions::new())?; //~ unused Request
    lease.pin_read(None)?; //~ unused ReadPin
    Ok(())
}
