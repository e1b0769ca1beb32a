use kvsafe::*;

use crate::support::*;
use crate::toy;

fn pool() -> Pool {
    Pool::new(&PoolConfig::new("toy", Layout::new([toy::plane()]).page_count(8), 128)).unwrap()
}

fn picked_pool(group: Group) -> Pool {
    let memory = Memory::from(vec![0f32; 2 * 8 * 16]);
    let planes = [0, 512].map(|offset| toy::plane().adopt(&memory, offset));
    let layout = Layout::new(planes).page_count(8).groups([group]);
    Pool::new(&PoolConfig::new("toy", layout, 64).host_picks_pages(true).reserved_pages(1)).unwrap()
}

#[test]
fn slots_are_readable_only_once_committed_and_only_through_their_own_table() {
    let pool = pool();
    let (lease, other) = (pool.claim(&[1; 20], None).unwrap(), pool.claim(&[1; 20], None).unwrap());
    let table = lease.pages(0).unwrap();
    drop(lease.pin_write(Region::ALL, None).unwrap());
    assert_fails(lease.check(0, &table, 20), Code::OWNERSHIP, "");
    lease.pin_write(Region::ALL, None).unwrap().commit().unwrap();
    lease.check(0, &table, 20).unwrap();
    assert_fails(lease.check(0, &other.pages(0).unwrap(), 20), Code::OWNERSHIP, "");

    lease.grow(40).unwrap();
    let table = lease.pages(0).unwrap();
    lease.pin_write(Region::ALL.positions(20..=39), None).unwrap().commit().unwrap();
    lease.check(0, &table, 40).unwrap();
    lease.truncate(30).unwrap();
    assert_fails(lease.check(0, &table, 31), Code::OWNERSHIP, "");
}

#[test]
fn a_pin_quarantines_the_pages_of_a_lease_that_has_gone() {
    let pool = pool();
    let lease = pool.claim(&[1; 128], None).unwrap();
    let pin = lease.pin_read(None).unwrap();
    assert_eq!(lease.pin_count().unwrap(), 1);
    drop(lease);
    assert_eq!(pool.stats().unwrap().pages_quarantined, 8);
    assert!(pool.claim(&[1], None).unwrap_err().is_retryable());
    drop(pin);
    assert_eq!(pool.stats().unwrap().pages_in_use, 0);
}

#[test]
fn a_table_longer_than_the_first_guess_comes_whole() {
    let layout = Layout::new([toy::plane()]).page_tokens(1);
    let pool = Pool::new(&PoolConfig::new("toy", layout, 1000)).unwrap();
    let mut table = pool.claim(&[1; 1000], None).unwrap().pages(0).unwrap();
    table.sort_unstable();
    assert_eq!(table, (0..1000).collect::<Vec<_>>());
}

#[test]
fn an_empty_region_does_not_mean_all_of_the_prompt() {
    let lease = pool().claim(&[1; 20], None).unwrap();
    let all = Region::ALL;
    for empty in [all.positions(0..0), all.planes(..0), all.shards(1..1)] {
        assert_fails(lease.pin_write(empty, None), Code::INVALID_ARGUMENT, "are none");
    }
    assert_fails(lease.pin_write(all.planes(..=u32::MAX), None), Code::INVALID_ARGUMENT, "range");
}

#[test]
fn a_step_names_the_row_that_is_wrong() {
    let pool = picked_pool(Group::new());
    let (first, second) = (pool.claim(&[1, 2], None).unwrap(), pool.claim(&[3], None).unwrap());
    first.add_pages(0, &[3], None).unwrap();
    assert_fails(second.add_pages(0, &[3], None), Code::OWNERSHIP, "3");
    second.add_pages(0, &[5], None).unwrap();
    let rows = [Row::new(&first, 0, 2), Row::new(&second, 0, 1).page_count(1), Row::padding(1)];
    let step = |pages, slots| pool.pin_step(&rows, &[Tables::new(pages, 1).slots(slots)], None);

    let wrong_slot = step(&[3, 5, 0], &[48, 49, 50, -1]).unwrap_err();
    assert_eq!(wrong_slot.verdicts, [Code::OK, Code::OWNERSHIP, Code::OK]);
    let short = step(&[3, 5], &[48, 49, 80, -1]).unwrap_err();
    assert!(short.verdicts.is_empty() && short.to_string().contains("2 entries are too few"));

    let pin = step(&[3, 5, 0], &[48, 49, 80, -1]).unwrap();
    pin.advance(0..1).unwrap();
    let seal = |plane| first.seal(Region::ALL.planes(plane..=plane), None).and_then(Sealing::wait);
    assert!(seal(0).is_ok() && seal(1).is_err());
    pin.commit().unwrap();
    second.check(0, &[5], 1).unwrap();
}

#[test]
fn picked_pages_are_shared_only_within_a_scope() {
    let pool = picked_pool(Group::new());
    let claim = |tenant, count| pool.claim(&vec![1; count], Some(&Scope::new(tenant).unwrap()));
    let writer = claim("alice", 10).unwrap();
    writer.add_pages(0, &[2], None).unwrap();
    writer.pin_write(Region::ALL.positions(..16), None).unwrap().commit().unwrap();
    writer.add_tokens(&[1; 6]).unwrap();

    assert_fails(claim("bob", 20).unwrap().share_pages(0, &[2]), Code::OWNERSHIP, "");
    let reader = claim("alice", 20).unwrap();
    reader.share_pages(0, &[2]).unwrap();
    reader.check(0, &[2], 16).unwrap();
}

#[test]
fn pages_behind_a_window_or_unwritten_can_be_given_up() {
    let lease = picked_pool(Group::new().window_tokens(8)).claim(&[1; 30], None).unwrap();
    lease.add_pages(0, &[1, 2, 3], None).unwrap();
    lease.pin_write(Region::ALL, None).unwrap().commit().unwrap();
    lease.trim_pages(0, 1..).unwrap();
    assert_eq!(lease.pages(0).unwrap(), [NO_PAGE, 2, 3]);
    lease.trim_pages(0, ..2).unwrap();
    assert_eq!(lease.pages(0).unwrap(), [NO_PAGE, 2]);
}

#[test]
fn a_layouts_flags_and_strides_reach_the_library() {
    let planes = [
        toy::plane().elsewhere(true),
        Plane::new(Dtype::Bf16, 4).head_count(2).token_stride(16).head_stride(8),
        Plane::new(Dtype::U8, 3).opaque(true).token_stride(999),
        Plane::new(Dtype::F16, 5).group(1),
    ];
    let layout =
        Layout::new(planes).groups([Group::new().page_tokens(4), Group::new().state(true)]);
    let pool = Pool::new(&PoolConfig::new("toy", layout.clone(), 64)).unwrap();
    let view = |index| pool.plane(index).unwrap();
    assert!(view(0).base.is_null());
    assert_eq!(view(1).address(2, 3, 1) as usize - view(1).base as usize, 2 * 64 + 3 * 16 + 8);
    assert_eq!((view(2).token_stride, view(3).page_stride), (3, 10));
    let overlaid = Pool::new(&PoolConfig::new("toy", layout.page_count(16).overlaid(true), 16));
    assert_fails(overlaid, Code::INVALID_ARGUMENT, "overlaid");
}

#[test]
fn a_short_pool_tells_its_true_limit() {
    let config = PoolConfig::new("toy", Layout::new([toy::plane()]).page_count(2), 100);
    let info = Pool::new(&config.allow_short_pool(true)).unwrap().info().unwrap();
    assert_eq!((info.context_tokens, info.pool_tokens), (32, 32));
}

#[test]
fn a_child_of_fork_can_neither_use_nor_release_its_parents_pool() {
    extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: *mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }
    let name = "pools::a_child_of_fork_can_neither_use_nor_release_its_parents_pool";
    let body = || {
        let (parents, mut status) = (pool(), -1);
        let lease = parents.claim(&[1], None).unwrap();
        let child = unsafe { fork() };
        if child == 0 {
            let is_refused = matches!(lease.pages(0), Err(it) if it.code() == Code::INVALID_HANDLE);
            drop((lease, parents));
            let has_its_own = pool().claim(&[1], None).is_ok();
            unsafe { _exit(i32::from(!(is_refused && has_its_own))) };
        }
        assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
        assert_eq!(parents.stats().unwrap().pages_in_use, 1);
    };
    in_own_process(name, |_| {}, body);
}
