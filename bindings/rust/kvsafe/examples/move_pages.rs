//! The KV layer alone: one engine computes a prompt's KV, and another pulls and verifies it.
//!
//!     cargo run --example move_pages
//!
//! The two would usually be on different machines, with a router to give both the ticket.

use std::path::Path;

use kvsafe::{Dtype, Endpoint, EndpointConfig, Layout, Lease, Memory, Network, Plane, PlaneView};
use kvsafe::{Pool, PoolConfig, Region, Result, Scope, Ticket, TransferOptions};

const PAGES: usize = 8;
const PAGE_TOKENS: usize = 16;
const PROMPT: [u32; 40] = [464; 40];

struct Engine {
    cache: PlaneView,
    endpoint: Endpoint,
    lease: Lease,
    table: Vec<u32>,
}

impl Engine {
    /// Both sides adopt their memory, and claim pages for the same tenant and prompt.
    fn start(network: Network) -> Result<Self> {
        let memory = Memory::from(vec![0f32; PAGES * PAGE_TOKENS]); // One number for each token.
        let layout = Layout::new([Plane::new(Dtype::F32, 1).adopt(&memory, 0)]);
        let layout = layout.page_count(PAGES as u64).page_tokens(PAGE_TOKENS as u32);
        let pool = Pool::new(&PoolConfig::new("my-model@v1", layout, 128))?;
        let endpoint = Endpoint::new(&pool, &EndpointConfig::new(network))?;
        let lease = pool.claim(&PROMPT, Some(&Scope::new("alice")?))?;
        // The endpoint and the lease keep the pool, and the pool keeps the memory.
        Ok(Self { cache: pool.plane(0)?, endpoint, table: lease.pages(0)?, lease })
    }

    fn slot(&self, position: usize) -> *mut f32 {
        let (page, slot) = (self.table[position / PAGE_TOKENS], position % PAGE_TOKENS);
        self.cache.address(page, slot as u32, 0).cast()
    }
}

fn move_pages(key_file: &Path) -> Result<()> {
    let source = Engine::start(Network::new(key_file).listen("127.0.0.1:0"))?;
    let destination = Engine::start(Network::new(key_file))?;
    let (ticket, options) = (Ticket::new()?, TransferOptions::new());

    let pin = source.lease.pin_write(Region::ALL, None)?;
    for position in 0..PROMPT.len() {
        // SAFETY: the pin reserves this slot.
        unsafe { source.slot(position).write(position as f32) };
    }
    pin.commit()?;
    let mut offer = source.endpoint.offer(&ticket, &source.lease, &options)?;
    offer.add_seal(&source.lease.seal(Region::ALL, None)?.wait()?)?;

    let address = source.endpoint.info()?.address;
    let mut pull = destination.endpoint.pull(&address, &ticket, &destination.lease, &options)?;
    let report = pull.wait().into_result()?;
    offer.wait().into_result()?;

    // Before each step, check the very table that attention will use.
    let _pin = destination.lease.pin_read(None)?;
    destination.lease.check(0, &destination.table, PROMPT.len() as u64)?;
    // SAFETY: the slot is readable, and pinned.
    assert_eq!(unsafe { destination.slot(39).read() }, 39.0);
    println!("verified {} bytes in {} pages", report.kv_bytes_verified, destination.table.len());
    Ok(())
}

fn main() -> Result<()> {
    let key_file = std::env::temp_dir().join(format!("move_pages.{}.key", std::process::id()));
    kvsafe::generate_key(&key_file)?;
    let moved = move_pages(&key_file);
    let _ = std::fs::remove_file(&key_file);
    moved
}
