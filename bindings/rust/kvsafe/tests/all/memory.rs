use std::any::Any;

use kvsafe::*;

use crate::support::*;
use crate::toy;

fn config(plane: Plane) -> PoolConfig {
    PoolConfig::new("toy", Layout::new([plane]).page_count(16), 64)
}

/// One of each thing that can reach a pool's memory.
fn holders(fate: &Fate, cluster: &Cluster) -> Vec<Box<dyn Any>> {
    let pool = Pool::new(&config(toy::plane().adopt(&fate.memory(256), 0))).unwrap();
    let claim = || pool.claim(&[1; 16], None).unwrap();
    let endpoint = Endpoint::new(&pool, &EndpointConfig::new(cluster.listening())).unwrap();
    let (address, options) = (endpoint.info().unwrap().address, TransferOptions::new());
    let written = claim();
    written.pin_write(Region::ALL, None).unwrap().commit().unwrap();
    vec![
        Box::new(written.pin_read(None).unwrap()),
        Box::new(claim().pin_write(Region::ALL, None).unwrap()),
        Box::new(claim().pin_receive(Region::ALL, None).unwrap()),
        Box::new(written.seal(Region::ALL, None).unwrap()),
        Box::new(written.seal(Region::ALL, None).unwrap().wait().unwrap()),
        Box::new(endpoint.offer(&Ticket::new().unwrap(), &written, &options).unwrap()),
        Box::new(endpoint.pull(&address, &Ticket::new().unwrap(), &claim(), &options).unwrap()),
        Box::new(endpoint),
        Box::new(written),
        Box::new(pool),
    ]
}

#[test]
fn adopted_memory_lasts_until_whichever_holder_is_last() {
    let cluster = Cluster::new();
    for index in 0..holders(&Fate::default(), &cluster).len() {
        let fate = Fate::default();
        let last = holders(&fate, &cluster).swap_remove(index);
        assert!(!fate.is_dropped(), "holder {index}");
        drop(last);
        assert!(fate.is_dropped(), "holder {index}");
    }
}

#[test]
fn forgetting_a_holder_leaks_the_memory() {
    let cluster = Cluster::new();
    for index in 0..holders(&Fate::default(), &cluster).len() {
        let fate = Fate::default();
        std::mem::forget(holders(&fate, &cluster).swap_remove(index));
        assert!(!fate.is_dropped(), "holder {index}");
    }
}

#[test]
fn a_plane_must_lie_within_its_memory() {
    let fate = Fate::default();
    let memory = fate.memory(257);
    let adopt = |plane: Plane, offset| Pool::new(&config(plane.adopt(&memory, offset)));
    assert_eq!(adopt(toy::plane(), 4).unwrap().plane(0).unwrap().size_bytes, 1024);
    assert_fails(adopt(toy::plane(), 5), Code::INVALID_ARGUMENT, "1023");
    assert_fails(adopt(toy::plane().page_stride(128), 0), Code::INVALID_ARGUMENT, "1028");
    for offset in [1028, usize::MAX] {
        assert_fails(adopt(toy::plane(), offset), Code::INVALID_ARGUMENT, "plane 0: it starts at");
    }
    let on_gpu = config(toy::plane().adopt(&memory, 0)).device(Device::Cuda(0));
    assert_fails(Pool::new(&on_gpu), Code::INVALID_ARGUMENT, "it is on cpu");

    let layout = Layout::new([toy::plane().adopt(&memory, 0)]).page_count(17);
    let model = RunnerConfig::new("toy", layout, toy::VOCAB_SIZE, 64);
    let node = DecodeNode::with_runner(toy::Toy::default(), &model, &NodeOptions::new());
    assert_fails(node, Code::INVALID_ARGUMENT, "1028");

    drop((memory, on_gpu, model));
    assert!(fate.is_dropped(), "a failure keeps nothing");
}

#[test]
fn one_pool_at_a_time_adopts_a_memory() {
    let config = config(toy::plane().adopt(&Memory::from(vec![0u16; 512]), 0));
    let lease = Pool::new(&config).unwrap().claim(&[1], None).unwrap();
    for _ in 0..2 {
        assert_fails(Pool::new(&config), Code::INVALID_STATE, "another node or pool");
    }
    drop(lease);
    Pool::new(&config).unwrap();
}
