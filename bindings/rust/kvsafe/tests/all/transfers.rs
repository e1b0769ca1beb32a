use std::time::Duration;

use kvsafe::*;

use crate::support::*;
use crate::toy;

const PROMPT: [u32; 40] = [7; 40];
const HEADS: u32 = 2;

/// One tensor rank of an engine, with the prompt's pages.
struct Rank {
    pool: Pool,
    endpoint: Endpoint,
    lease: Lease,
}

impl Rank {
    fn new(cluster: &Cluster, rank: u32, ranks: u32) -> Self {
        let memory = Memory::from(vec![0f32; 16 * 16 * HEADS as usize]);
        let layout = Layout::new([toy::plane().head_count(HEADS / ranks).adopt(&memory, 0)])
            .page_count(16)
            .groups([Group::new().shard_count(HEADS)])
            .tensor_rank(rank)
            .tensor_ranks(ranks);
        let pool = Pool::new(&PoolConfig::new("toy", layout, 64).host_picks_pages(true)).unwrap();
        let network = cluster.listening().transport(Transport::Tcp);
        let endpoint = Endpoint::new(&pool, &EndpointConfig::new(network)).unwrap();
        let lease = pool.claim(&PROMPT, Some(&Scope::new("alice").unwrap())).unwrap();
        Self { pool, endpoint, lease }
    }

    fn source(cluster: &Cluster, rank: u32, ranks: u32) -> (Self, Seal) {
        let this = Self::new(cluster, rank, ranks);
        this.lease.add_pages(0, &[1, 2, 3], None).unwrap();
        let pin = this.lease.pin_write(Region::ALL, None).unwrap();
        for (index, slot) in (rank * 40..).zip(this.slots()) {
            unsafe { slot.write(index as f32) };
        }
        pin.commit().unwrap();
        let mut sealing = this.lease.seal(Region::ALL, None).unwrap();
        eventually(|| sealing.is_ready());
        (this, block_on(sealing.wait_async()).unwrap())
    }

    fn destination(cluster: &Cluster) -> Self {
        let this = Self::new(cluster, 0, 1);
        this.lease.add_incoming_pages(0, &[9, 0, 4], None).unwrap();
        this
    }

    /// Head after head.
    fn slots(&self) -> Vec<*mut f32> {
        let (cache, table) = (self.pool.plane(0).unwrap(), self.lease.pages(0).unwrap());
        let slot = |head, at: u32| cache.address(table[at as usize / 16], at % 16, head).cast();
        (0..cache.head_count).flat_map(|head| (0..40).map(move |at| slot(head, at))).collect()
    }

    fn read(&self) -> Result<Vec<u32>> {
        self.lease.check(0, &self.lease.pages(0)?, 40)?;
        Ok(self.slots().into_iter().map(|slot| unsafe { slot.read() } as u32).collect())
    }

    fn offer(&self, ticket: &Ticket) -> Offer {
        self.endpoint.offer(ticket, &self.lease, &TransferOptions::new()).unwrap()
    }

    fn pull(&self, source: &Self, ticket: &Ticket, options: &TransferOptions<'_>) -> Pull {
        let address = source.endpoint.info().unwrap().address;
        self.endpoint.pull(&address, ticket, &self.lease, options).unwrap()
    }
}

#[test]
fn two_ranks_fill_one_receive_pin() {
    let cluster = Cluster::new();
    let sources = [0, 1].map(|rank| Rank::source(&cluster, rank, 2));
    let family = Ticket::with_lifetime(PATIENCE).unwrap();
    let destination = Rank::destination(&cluster);
    let pin = destination.lease.pin_receive(Region::ALL, None).unwrap();
    for (index, route) in (0..).zip(routes(HEADS, 2, 1).unwrap()) {
        assert_fails(pin.verdict(), Code::INTEGRITY, "");
        let (source, seal) = &sources[route.source_rank as usize];
        let ticket = family.derive(index).unwrap();
        let mut offer = source.offer(&ticket);
        offer.add_seal(seal).unwrap();

        let options =
            TransferOptions::new().region(Region::ALL.shards(route.shards)).receive_pin(&pin);
        let carried = Ticket::from_bytes(ticket.as_bytes()).unwrap();
        let mut pull = destination.pull(source, &carried, &options);
        let report = block_on(pull.wait_async()).into_result().unwrap();
        assert_eq!((report.kv_bytes_verified, pull.progress().done), (160, 160));
        offer.wait().into_result().unwrap();
        assert_eq!(source.endpoint.stats().unwrap().kv_bytes_sent_total, 160);
    }
    assert_fails(destination.read(), Code::OWNERSHIP, "");
    pin.verdict().unwrap();
    pin.commit().unwrap();
    assert_eq!(destination.read().unwrap(), (0..80).collect::<Vec<_>>());
}

#[test]
fn a_hosts_own_transport_is_verified() {
    let cluster = Cluster::new();
    let (source, seal) = Rank::source(&cluster, 0, 1);
    let carry = |damage: f32| {
        let destination = Rank::destination(&cluster);
        let pin = destination.lease.pin_receive(Region::ALL, None).unwrap();
        for (from, to) in source.slots().into_iter().zip(destination.slots()) {
            unsafe { to.write(from.read()) };
        }
        unsafe { *destination.slots()[50] += damage };
        let outcome = pin.verify(&seal.manifest().unwrap()).unwrap().wait();
        (outcome.report().reason, pin.commit().is_ok(), destination.read().ok())
    };
    assert_eq!(carry(0.0), (Code::OK, true, Some((0..80).collect())));
    assert_eq!(carry(1.0), (Code::INTEGRITY, false, None));
}

#[test]
fn each_side_learns_why_the_other_gave_up() {
    let cluster = Cluster::new();
    let ((source, _seal), ticket) = (Rank::source(&cluster, 0, 1), || Ticket::new().unwrap());
    let (address, options) = (source.endpoint.info().unwrap().address, TransferOptions::new());

    let (destination, name) = (Rank::destination(&cluster), ticket());
    source.endpoint.refuse_offer(&name, Code::POOL_FULL, "no room").unwrap();
    let refused = destination.pull(&source, &name, &options).wait().into_result();
    assert_fails(refused, Code::POOL_FULL, "no room");

    let name = ticket();
    destination.endpoint.refuse_pull(&address, &name, Code::OVERLOADED, "busy").unwrap();
    assert_fails(source.offer(&name).wait().into_result(), Code::OVERLOADED, "busy");

    let (destination, name) = (Rank::destination(&cluster), ticket());
    drop(source.offer(&name));
    assert!(matches!(destination.pull(&source, &name, &options).wait(), Outcome::Cancelled(..)));

    let mut offer = source.offer(&ticket());
    assert!(offer.wait_timeout(Duration::from_millis(1)).is_none());
    offer.cancel();
    assert!(matches!(offer.wait(), Outcome::Cancelled(..)));

    let (destination, brief) = (Rank::destination(&cluster), options.timeout(Duration::ZERO));
    let late = destination.pull(&source, &ticket(), &brief).wait().into_result();
    assert_fails(late, Code::DEADLINE, "1 ms");
}

#[test]
fn a_probe_moves_a_whole_context() {
    let cluster = Cluster::new();
    let (mut source, mut destination) = (Rank::new(&cluster, 0, 1), Rank::new(&cluster, 0, 1));
    source.endpoint.reload_keys().unwrap();
    source.lease = source.pool.claim_source_probe(None, None).unwrap();
    destination.lease = destination.pool.claim_destination_probe(Some(64)).unwrap();
    let ticket = Ticket::new().unwrap();
    let offer = source.offer(&ticket);
    offer.add_seal(&source.lease.seal(Region::ALL, None).unwrap().wait().unwrap()).unwrap();
    let outcome = destination.pull(&source, &ticket, &TransferOptions::new()).wait();
    assert_eq!(outcome.into_result().unwrap().kv_bytes_verified, 64 * 8);
}

#[test]
fn a_ticket_is_checked_and_never_printed() {
    assert_eq!(format!("{:?}", Ticket::new().unwrap()), "Ticket(..)");
    assert_fails(Ticket::from_bytes(&[0; 65]), Code::INVALID_ARGUMENT, "65");
    assert!(Ticket::from_bytes(b"junk").unwrap().derive(0).is_err());
}
