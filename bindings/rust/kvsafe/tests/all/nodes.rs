use std::sync::{Arc, Mutex};

use kvsafe::*;

use crate::support::*;
use crate::toy::{self, ids, reply, Toy};

#[test]
fn a_prompt_is_computed_on_the_prefill_node() {
    let pair = toy::pair();
    let prompt: Vec<u32> = (0..90).collect();
    let options = RequestOptions::new().max_tokens(5).prefill(pair.prefill_id);
    let mut request = pair.decode.submit(&prompt, &options).unwrap();
    assert_eq!(ids(&mut request), reply(&prompt, 5));
    let report = request.wait().into_result().unwrap();
    assert_eq!(report.kv_bytes_verified, 89 * 4);
    assert!(!report.transport.is_empty());
    assert!(request.progress().done > 0);

    let load = pair.decode.prefill_load(pair.prefill_id).unwrap().unwrap();
    assert_eq!((load.ready, load.context_tokens, load.page_tokens), (true, 256, 16));
    pair.decode.reload_keys().unwrap();
    pair.decode.remove_prefill(pair.prefill_id).unwrap();
    assert_fails(pair.decode.prefill_load(pair.prefill_id), Code::INVALID_ARGUMENT, "prefill");
}

#[test]
fn a_preflight_lists_its_checks() {
    let pair = toy::pair();
    let run = |options| {
        let mut preflight = pair.decode.preflight(&options).unwrap();
        block_on(preflight.wait_async()).into_result().unwrap();
        preflight.checks().unwrap()
    };
    let checks = run(PreflightOptions::new());
    assert!(checks.iter().all(|check| check.result == Code::OK));
    assert!(checks.iter().any(|it| it.name == "full_context" && it.prefill == pair.prefill_id));

    let checks = run(PreflightOptions::new().prefill(pair.prefill_id).link_only(true));
    assert_eq!(checks.iter().map(|check| &check.name).collect::<Vec<_>>(), ["match", "link"]);
    assert!(checks[1].bytes_per_second > 0 && !checks[1].round_trip.is_zero());

    assert!(Network::default().inspect().unwrap().iter().any(|check| check.name == "tcp"));
}

#[test]
fn the_cache_is_shared_by_scope_and_reported_to_the_last_event() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    let options = NodeOptions::new().on_event(move |event| seen.lock().unwrap().push(event));
    let node = DecodeNode::with_runner(Toy::default(), &toy::config(), &options).unwrap();
    let prompt = [3; 40];
    let cached = |scope: &Scope| {
        let options = RequestOptions::new().max_tokens(1).scope(scope);
        node.submit(&prompt, &options).unwrap().wait().into_result().unwrap().cached_tokens
    };
    let alice = Scope::new("alice").unwrap();
    assert_eq!([cached(&alice), cached(&alice)], [0, 32]);
    assert_eq!(cached(&Scope::from_parts("alice", "", "salt").unwrap()), 0);
    let team = |tenant| Scope::new(tenant).unwrap().shared_with("team").unwrap();
    assert_eq!([cached(&team("bob")), cached(&team("carol"))], [0, 32]);
    assert_eq!(node.purge("alice").unwrap(), 0);
    drop(node);

    let (events, hashes) = (events.lock().unwrap(), alice.hash_pages(&prompt, 16).unwrap());
    assert!(matches!(events[..], [
        NodeEvent::PageStored { sequence: 1, page_hash: first, parent_hash: None, .. },
        NodeEvent::PageStored { page_hash: second, parent_hash: Some(parent), .. },
        ..
    ] if [first, second] == hashes[..] && parent == first));
    assert!(events.iter().any(|event| match event {
        NodeEvent::PageRemoved { page_hash, .. } => *page_hash == hashes[0],
        _ => false,
    }));
}

#[test]
fn a_quota_can_be_set_and_taken_away() {
    let node = toy::node();
    let options = RequestOptions::new().max_tokens(1).scope(&Scope::new("alice").unwrap());
    let admit = || node.submit(&[1; 40], &options).unwrap().wait_accepted();
    node.set_quota("alice", Some(&Quota::new().pool_tokens(32))).unwrap();
    assert_fails(admit(), Code::QUOTA_EXCEEDED, "32");
    node.set_quota("alice", None).unwrap();
    admit().unwrap();
    let none = Quota::new().max_requests(0);
    assert_fails(node.set_quota("alice", Some(&none)), Code::INVALID_ARGUMENT, "max_requests");
}

#[test]
fn a_drained_node_is_live_but_takes_nothing() {
    let node = toy::node();
    assert_eq!(node.info().unwrap().vocab_size, toy::VOCAB_SIZE);
    assert!(node.health().unwrap().ready && node.load().unwrap().ready);
    assert!(node.metrics().unwrap().contains("# TYPE kvsafe_"));
    node.drain(PATIENCE).unwrap();
    assert!(matches!(node.health().unwrap(), Health { live: true, ready: false, .. }));
    let refusal = node.submit(&[1], &RequestOptions::new()).unwrap().wait_accepted().unwrap_err();
    assert!(refusal.code() == Code::SHUTTING_DOWN && refusal.is_retryable());
}

#[test]
fn bad_options_name_their_cause() {
    let start = |options| DecodeNode::with_runner(Toy::default(), &toy::config(), &options);
    let short = NodeOptions::new().pool_tokens(64);
    assert_fails(start(short.clone()), Code::POOL_TOO_SMALL, "64");
    assert_eq!(start(short.allow_short_pool(true)).unwrap().info().unwrap().context_tokens, 64);
    assert_fails(start(NodeOptions::new().max_running(0)), Code::INVALID_ARGUMENT, "max_running");
    assert_fails(DecodeNode::open("a\0b", &NodeOptions::new()), Code::INVALID_ARGUMENT, "NUL");
    assert_fails(Tokenizer::open("no-such-folder"), Code::IO, "no-such-folder");
    let text = toy::node().submit_text("a", &RequestOptions::new());
    assert_fails(text, Code::INVALID_ARGUMENT, "tokenizer");
}

#[test]
fn the_library_tells_its_version_and_its_features() {
    let number =
        version().split('.').fold(0, |all, part| all * 1000 + part.parse::<u32>().unwrap());
    assert_eq!(version_number(), number);
    assert_fails(check_feature("telepathy"), Code::UNSUPPORTED, "telepathy");
}
