use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kvsafe::{Code, Node, Outcome, Request, RequestOptions};

use crate::support::*;
use crate::{executor, toy};

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        System.dealloc(block, layout);
    }
}

fn count(what: &str) -> usize {
    std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count()
}

const REPLY_TOKENS: usize = 24;

/// Reads some of a reply, and then drops it, cancels it or reads on. Says whether it saw it finish.
async fn client(mut request: Request, prompt: Vec<u32>, dice: usize) -> bool {
    let (habit, patience) = (dice % 3, dice / 3 % REPLY_TOKENS);
    let mut streamed = Vec::new();
    let error = loop {
        match habit {
            0 if streamed.len() == patience => return false,
            1 if streamed.len() == patience => request.cancel(),
            _ => {}
        }
        match request.next_async().await {
            Some(Ok(token)) => streamed.push(token.id),
            Some(Err(error)) => break Some(error.code()),
            None => break None,
        }
    };
    assert_eq!(streamed, toy::reply(&prompt, streamed.len()));
    match request.wait_async().await {
        Outcome::Finished(_) => assert_eq!((error, streamed.len()), (None, REPLY_TOKENS)),
        Outcome::Cancelled(..) => assert_eq!((error, habit), (Some(Code::CANCELLED), 1)),
        Outcome::Rejected(error, _) | Outcome::Failed(error, _) => panic!("{error}"),
    }
    error.is_none()
}

fn storm(request_count: u64) {
    let pair = toy::pair();
    let threads_before = count("task");
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };

    // None can finish until every client has started, so the least patient always cancel in time.
    let pause = &Cell::new(Some(pair.pause_prefill.write().unwrap()));
    let options = RequestOptions::new().max_tokens(REPLY_TOKENS as u64).prefill(pair.prefill_id);
    let mut clients = Vec::new();
    for _ in 0..request_count {
        let prompt: Vec<_> = (0..20 + random() % 60).map(|_| random() as u32 % 97).collect();
        clients.push(client(pair.decode.submit(&prompt, &options).unwrap(), prompt, random()));
    }
    assert_eq!(pair.decode.stats().unwrap().requests_active, request_count);
    let tasks = (1..).zip(clients).map(|(index, client)| async move {
        if index == request_count {
            drop(pause.take());
        }
        let has_finished = client.await;
        // Each node may start a thread to move KV. A request gets none.
        assert!(index % 50 != 0 || count("task") <= threads_before + 4);
        has_finished
    });
    let finished = executor::run_all(tasks).into_iter().filter(|&finished| finished).count() as u64;

    let nodes: [&Node; 2] = [&pair.decode, &pair.prefill];
    eventually(|| nodes.into_iter().all(toy::is_idle));
    let stats = pair.decode.stats().unwrap();
    assert_eq!(stats.requests_finished_total + stats.requests_cancelled_total, request_count);
    assert!(finished > request_count / 4 && stats.requests_cancelled_total > 0);
    assert!(pair.prefill.stats().unwrap().kv_bytes_sent_total > 0);
}

#[test]
fn a_thousand_requests_with_random_cancels_leak_nothing() {
    in_own_process(
        "leaks::a_thousand_requests_with_random_cancels_leak_nothing",
        |_| {},
        || {
            let threads = count("task");
            storm(100); // The standard library and OpenSSL set some things up on first use.
            eventually(|| count("task") == threads);
            let held = || (count("task"), count("fd"), HEAP_BYTES.load(Relaxed));
            let before = held();
            storm(1000);
            eventually(|| count("task") == threads);
            assert_eq!(held(), before);
        },
    );
}
