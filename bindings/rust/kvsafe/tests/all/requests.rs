use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use kvsafe::*;

use crate::support::*;
use crate::toy::{self, ids, reply};

fn tokens(count: u64) -> RequestOptions {
    RequestOptions::new().max_tokens(count)
}

#[test]
fn blocking_and_async_streams_give_the_models_tokens() {
    let node = toy::node();
    let mut request = node.submit(&[1, 2, 3], &tokens(100).trace_id([7; 16])).unwrap();
    request.wait_accepted().unwrap();
    assert_eq!(ids(&mut request), reply(&[1, 2, 3], 100));
    assert!(request.next().is_none());
    let report = request.wait().into_result().unwrap();
    assert_eq!((report.reason, report.trace_id), (Code::LENGTH, [7; 16]));
    assert!(report.phases().any(|(phase, time)| phase.name() == "decode" && !time.is_zero()));
    assert_eq!(report.time_in(Phase::HANDOFF), Duration::ZERO);

    let mut request = node.submit(&[4], &tokens(100)).unwrap();
    let streamed = block_on(async {
        request.wait_accepted_async().await.unwrap();
        let mut streamed = Vec::new();
        while let Some(token) = request.next_async().await {
            streamed.push(token.unwrap().id);
        }
        assert!(matches!(request.wait_async().await, Outcome::Finished(_)));
        streamed
    });
    assert_eq!(streamed, reply(&[4], 100));
}

#[test]
fn a_rejection_is_an_error_however_it_is_read() {
    let node = toy::node();
    let mut request = node.submit(&[1; 257], &RequestOptions::new()).unwrap();
    assert_fails(request.wait_accepted(), Code::CONTEXT_EXCEEDED, "257");
    let outcome = request.wait();
    assert!(matches!(&outcome, Outcome::Rejected(error, _) if !error.is_retryable()));
    assert!(outcome.to_string().starts_with("rejected: "));
    // Having seen it in those ways does not make the stream look finished.
    assert_fails(request.next().unwrap(), Code::CONTEXT_EXCEEDED, "257");

    let mut request = node.submit(&[], &RequestOptions::new()).unwrap();
    assert_fails(block_on(request.next_async()).unwrap(), Code::INVALID_PROMPT, "");
    assert_eq!(node.stats().unwrap().pages_allocated_total, 0);
}

#[test]
fn a_failure_comes_after_the_tokens_so_far() {
    let (node, steps) = toy::manual_node(&toy::config());
    let mut request = node.submit(&[1], &RequestOptions::new()).unwrap();
    toy::answer(steps.recv().unwrap(), 5);
    steps.recv().unwrap().fail("the fan\0 fell off");
    assert!(matches!(request.wait(), Outcome::Failed(..)));
    request.wait_accepted().unwrap();
    assert_eq!(request.next().unwrap().unwrap().id, 5);
    assert_fails(request.next().unwrap(), Code::RUNNER, "fell off");
    assert!(request.next().is_none());
}

#[test]
fn a_timeout_leaves_the_request_running_and_a_deadline_ends_it() {
    let (node, steps) = toy::manual_node(&toy::config());
    let mut request = node.submit(&[1], &tokens(1)).unwrap();
    let step = steps.recv().unwrap();
    assert!(request.next_timeout(Duration::from_millis(5)).is_pending());
    assert!(request.wait_timeout(Duration::ZERO).is_none());

    let mut late = node.submit(&[1], &tokens(1).timeout(Duration::ZERO)).unwrap();
    assert_fails(late.wait().into_result(), Code::DEADLINE, "");

    toy::answer(step, 5);
    assert!(matches!(request.next_timeout(Duration::MAX), Poll::Ready(Some(Ok(_)))));
    assert!(matches!(request.wait_timeout(PATIENCE), Some(Outcome::Finished(_))));
}

#[test]
fn dropping_a_request_cancels_both_halves() {
    let pair = toy::pair();
    let pause = pair.pause_prefill.write().unwrap();
    let request = pair.decode.submit(&[1; 100], &tokens(1).prefill(pair.prefill_id)).unwrap();
    let nodes: [&Node; 2] = [&pair.decode, &pair.prefill];
    eventually(|| nodes.iter().all(|node| node.stats().unwrap().pages_in_use > 0));
    drop(request);
    eventually(|| nodes.iter().all(|node| node.stats().unwrap().requests_cancelled_total == 1));
    drop(pause);
    eventually(|| nodes.into_iter().all(toy::is_idle));
}

#[test]
fn a_canceller_ends_another_threads_wait() {
    let node = toy::node();
    let mut request = node.submit(&[1], &RequestOptions::new().use_masks(true)).unwrap();
    let canceller = request.canceller();
    let reader = thread::spawn(move || (request.next().unwrap(), request.wait()));
    canceller.cancel();
    let (item, outcome) = reader.join().unwrap();
    assert_fails(item, Code::CANCELLED, "");
    assert!(matches!(outcome, Outcome::Cancelled(..)));
    canceller.cancel();
}

#[test]
fn a_request_outlives_its_node_and_says_so() {
    let node = toy::node();
    let mut request = node.submit(&[1], &RequestOptions::new().use_masks(true)).unwrap();
    drop(node);
    assert_fails(block_on(request.next_async()).unwrap(), Code::SHUTTING_DOWN, "");
}

#[test]
fn threads_and_tasks_share_a_node() {
    let node = &toy::node();
    thread::scope(|scope| {
        for first in 0..8 {
            scope.spawn(move || {
                for count in 1..20 {
                    let mut request = node.submit(&[first], &tokens(count as u64)).unwrap();
                    let streamed = match first % 2 {
                        0 => ids(request),
                        _ => ids(std::iter::from_fn(|| block_on(request.next_async()))),
                    };
                    assert_eq!(streamed, reply(&[first], count));
                }
            });
        }
    });
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn park_with(request: &mut Request, on_wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(OnWake(on_wake)));
    assert!(request.poll_next(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn only_the_latest_waker_is_woken_and_it_may_do_anything() {
    let node = toy::node();
    let submit = || node.submit(&[1], &RequestOptions::new().use_masks(true)).unwrap();
    let mut requests = [submit(), submit(), submit()];
    requests.iter_mut().for_each(|request| request.wait_accepted().unwrap());
    let [mut panics, mut drops, other] = requests;

    let (woken, other) = (Arc::new(AtomicUsize::new(0)), Mutex::new(Some(other)));
    let (stale, latest) = (woken.clone(), woken.clone());
    park_with(&mut panics, || panic!("a waker's own fault"));
    park_with(&mut drops, move || stale.store(100, SeqCst));
    park_with(&mut drops, move || {
        drop(other.lock().unwrap().take());
        latest.fetch_add(1, SeqCst);
    });
    panics.cancel();
    eventually(|| node.stats().unwrap().requests_cancelled_total == 1);
    drops.cancel();
    eventually(|| woken.load(SeqCst) > 0 && toy::is_idle(&node));
    assert_eq!(woken.load(SeqCst), 1);
}

#[test]
fn dropped_requests_do_not_fill_the_queue() {
    // The library's queue serves 65,536 operations whose end has not been polled.
    let node = toy::node();
    for _ in 0..70 {
        (0..1000).for_each(|_| drop(node.submit(&[], &RequestOptions::new()).unwrap()));
        assert!(toy::is_idle(&node));
    }
}

#[test]
fn a_zero_is_refused_where_it_would_mean_no_limit() {
    let node = toy::node();
    let submit = |options| node.submit(&[1], &options);
    assert_fails(submit(tokens(0)), Code::INVALID_ARGUMENT, "max_tokens is 0");
    assert_fails(submit(tokens(1).top_p(0.0)), Code::INVALID_ARGUMENT, "top_p is 0");
    assert_fails(submit(tokens(1).min_p(2.0)), Code::INVALID_ARGUMENT, "min_p");
    assert_eq!(submit(tokens(0).max_tokens(2)).unwrap().count(), 2);
}

#[test]
fn sampling_options_reach_the_sampler() {
    let node = toy::node();
    let run = |options: RequestOptions| node.submit(&[1], &options).unwrap();
    let greedy = reply(&[1], 8);

    let hot = |seed| ids(run(tokens(8).temperature(50.0).seed(seed)));
    assert!(hot(1) == hot(1) && hot(1) != hot(2));
    assert_eq!(ids(run(tokens(8).temperature(50.0).top_k(1))), greedy);
    assert_eq!(ids(run(tokens(2).bias(&Bias::new([(9, 100.0)]).unwrap()))), [9, 9]);

    let mut stopped = run(tokens(8).stops(&Stops::new(&greedy[2..3], &[]).unwrap()));
    assert_eq!(ids(&mut stopped), greedy[..3]);
    assert_eq!(stopped.wait().report().reason, Code::STOP);

    let mut scored = run(tokens(1).top_logprobs(2).keep_logits(1));
    let token = scored.next().unwrap().unwrap();
    assert_eq!((token.top.len(), token.top[0]), (2, (greedy[0], token.logprob)));
    let logits = scored.logits(0).unwrap();
    assert_eq!((logits.len(), logits[greedy[0] as usize]), (97, 8.0));
    assert_fails(scored.logits(1), Code::INVALID_ARGUMENT, "keep_logits");
}

#[test]
fn masks_steer_a_request_or_fail_it() {
    let node = toy::node();
    let mut request = node.submit(&[1], &RequestOptions::new().use_masks(true)).unwrap();
    request.set_mask(&[0, 1 << 3]).unwrap();
    assert_eq!(request.next().unwrap().unwrap().id, 35);
    request.fail_mask("no rule fits").unwrap();
    assert_fails(request.next().unwrap(), Code::GRAMMAR, "no rule fits");
}
