use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Mutex};
use std::thread;

use kvsafe::*;

use crate::support::*;
use crate::toy::{self, Script, Toy};

fn start(runner: impl Runner) -> Result<DecodeNode> {
    DecodeNode::with_runner(runner, &toy::config(), &NodeOptions::new())
}

fn first_token(node: &DecodeNode, token: u32) -> Result<Token> {
    node.submit(&[token], &RequestOptions::new().max_tokens(1)).unwrap().next().unwrap()
}

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

#[test]
fn a_runner_that_panics_or_drops_its_step_fails_only_that_step() {
    let last_straw = PanicsWhenDropped;
    let node = start(Script(move |mut step: Step| {
        let _ = &last_straw;
        let token = step.sequences().next().unwrap().tokens()[0];
        match token {
            1 => panic!("a secret"),
            2 => std::panic::panic_any(PanicsWhenDropped),
            3 => drop(step),
            _ => toy::answer(step, 5),
        }
    }))
    .unwrap();
    let error = first_token(&node, 1).unwrap_err();
    assert!(error.message().contains("panicked") && !error.message().contains("secret"));
    assert_fails(first_token(&node, 2), Code::RUNNER, "panicked");
    assert_fails(first_token(&node, 3), Code::RUNNER, "dropped the step");
    assert_eq!(first_token(&node, 4).unwrap().id, 5);
}

#[test]
fn a_runner_fails_one_sequence_whatever_code_it_gives() {
    let (node, steps) = toy::manual_node(&toy::config());
    let submit = |token| node.submit(&[token], &RequestOptions::new().max_tokens(1)).unwrap();
    let (_first, held) = (submit(0), steps.recv().unwrap());
    let mut requests = [submit(1), submit(2), submit(3)];
    requests.iter_mut().for_each(|request| request.wait_accepted().unwrap());
    toy::answer(held, 5);

    let mut step = steps.recv().unwrap();
    assert_eq!(step.sequences().len(), 3);
    for mut sequence in step.sequences() {
        match sequence.tokens() {
            [1] => sequence.fail(Code::OWNERSHIP),
            [2] => sequence.fail(Code::OK),
            _ => {}
        }
    }
    toy::answer(step, 5);
    let reasons = requests.map(|mut request| request.wait().report().reason);
    assert_eq!(reasons, [Code::OWNERSHIP, Code::RUNNER, Code::LENGTH]);
}

struct Attaches(fn() -> Result<()>, #[allow(dead_code)] Witness);

impl Runner for Attaches {
    fn attach(&mut self, _: &RunnerSetup) -> Result<()> {
        self.0()
    }

    fn submit(&mut self, _: Step) {}
}

#[test]
fn a_runner_that_cannot_attach_fails_its_node_and_is_dropped() {
    let check = |attach, code, words| {
        let fate = Fate::default();
        assert_fails(start(Attaches(attach, fate.witness())), code, words);
        assert!(fate.is_dropped());
    };
    check(|| Err(Error::new(Code::UNSUPPORTED, "é".repeat(600))), Code::UNSUPPORTED, "éé");
    check(|| Err(Error::new(Code::OK, "not really")), Code::RUNNER, "not really");
    check(|| panic!("in attach"), Code::RUNNER, "panicked");
}

#[test]
fn dropping_a_node_waits_for_a_step_that_is_out() {
    let memory = Fate::default();
    let layout = Layout::new([toy::plane().adopt(&memory.memory(256), 0)]).page_count(16);
    let (node, steps) = toy::manual_node(&RunnerConfig::new("toy", layout, toy::VOCAB_SIZE, 256));
    let mut request = node.submit(&[1], &RequestOptions::new()).unwrap();
    let step = steps.recv().unwrap();

    let dropping = thread::spawn(move || drop(node));
    assert!(steps.recv().is_err(), "the runner is dropped first");
    assert_fails(request.wait().into_result(), Code::SHUTTING_DOWN, "");
    thread::sleep(std::time::Duration::from_millis(20));
    assert!(!dropping.is_finished() && !memory.is_dropped());
    toy::answer(step, 5);
    dropping.join().unwrap();
    assert!(memory.is_dropped());
}

#[test]
fn a_runner_may_keep_a_step_for_ever_or_drop_its_own_node() {
    let (fate, home) = (Fate::default(), Arc::new(Mutex::new(None)));
    let (witness, own_node, mut kept) = (fate.witness(), home.clone(), Vec::new());
    let node = start(Script(move |step| {
        kept.push(step);
        drop((own_node.lock().unwrap().take(), &witness));
    }));
    let mut home = home.lock().unwrap();
    let mut request = home.insert(node.unwrap()).submit(&[1], &RequestOptions::new()).unwrap();
    drop(home);
    assert_fails(request.wait().into_result(), Code::SHUTTING_DOWN, "");
    eventually(|| fate.is_dropped());
}

#[test]
fn a_log_sink_may_panic_call_the_library_or_drop_its_own_node() {
    let (ours, theirs) = (Cluster::new(), Cluster::new());
    let (sender, lines) = mpsc::channel();
    let (fate, home) = (Fate::default(), Arc::new(Mutex::new(None)));
    let (sender, witness, own_node) = (Mutex::new(sender), fate.witness(), home.clone());
    let is_armed = Arc::new(AtomicBool::new(false));
    let armed = is_armed.clone();
    let options = NodeOptions::new().network(ours.listening()).log(move |level, line| {
        if armed.swap(false, SeqCst) {
            let _ = sender.lock().unwrap().send((level, line.to_owned(), Scope::new("alice")));
            drop((own_node.lock().unwrap().take(), &witness));
        }
        panic!("in a sink");
    });
    let prefill = PrefillNode::with_runner(Toy::default(), &toy::config(), &options).unwrap();
    let address = prefill.info().unwrap().address;
    *home.lock().unwrap() = Some(prefill);
    drop(options);
    is_armed.store(true, SeqCst);

    let options = NodeOptions::new().network(theirs.dialling());
    let stranger = DecodeNode::with_runner(Toy::default(), &toy::config(), &options).unwrap();
    stranger.add_prefill(&address).unwrap();
    let (level, line, call) = lines.recv_timeout(PATIENCE).unwrap();
    assert!(level == Level::Warning && line.contains("key"), "{level:?}: {line}");
    assert_fails(call, Code::INVALID_STATE, "log sink");
    eventually(|| fate.is_dropped());
}

#[test]
fn a_listener_that_panics_still_hears_that_a_guard_tripped() {
    let (sender, events) = mpsc::channel();
    let sender = Mutex::new(sender);
    let options = NodeOptions::new().on_event(move |event| {
        sender.lock().unwrap().send(event).unwrap();
        panic!("in a listener");
    });
    let runner = Script(|mut step: Step| {
        step.sequences().for_each(|mut sequence| sequence.fail(Code::OWNERSHIP));
        step.complete();
    });
    let node = DecodeNode::with_runner(runner, &toy::config(), &options).unwrap();
    for trace in [[1; 16], [2; 16]] {
        let outcome = node.submit(&[1], &RequestOptions::new().trace_id(trace)).unwrap().wait();
        assert!(matches!(
            events.recv_timeout(PATIENCE).unwrap(),
            NodeEvent::Audit { reason: Code::OWNERSHIP, request_id, trace_id, .. }
                if (request_id, trace_id) == (outcome.report().request_id, trace)
        ));
    }
}
