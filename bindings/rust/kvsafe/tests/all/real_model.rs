use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use kvsafe::*;

use crate::support::*;
use crate::toy::{self, Script};

const PROMPT: &str =
    "The harbour was quiet that morning, and the boats that had come in overnight \
                      lay still at their moorings while";

/// `kvsafe prefill`, in a process of its own.
struct PrefillProcess(Child);

impl PrefillProcess {
    fn start(model: &Path, cluster: &Cluster) -> (Self, String) {
        let mut command = Command::new("kvsafe");
        command
            .args(["prefill", "--listen", "127.0.0.1:0", "--threads", "1", "--model"])
            .arg(model);
        command
            .arg("--key-file")
            .arg(cluster.key_file())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut this = Self(command.spawn().expect("the kvsafe command is on PATH"));
        let mut line = String::new();
        BufReader::new(this.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (this, line.trim().strip_prefix("listening on ").expect("it listens").to_owned())
    }
}

impl Drop for PrefillProcess {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// `cargo test` builds the examples beside the folder of this binary.
fn example(name: &str) -> Command {
    let path: PathBuf = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into();
    let path = path.join("examples").join(name);
    assert!(path.exists(), "run `cargo test` with no target, or `cargo build --examples`");
    Command::new(path)
}

#[track_caller]
fn printed_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn two_processes_give_the_tokens_of_the_c_program() {
    let model = match model() {
        Some(folder) => folder,
        None => return,
    };
    let mut reference = Command::new("kvsafe");
    reference.args(["generate", "--json", "--max-tokens", "32", "--threads", "1"]);
    let json = printed_by(reference.args(["--prompt", PROMPT, "--model"]).arg(&model));
    let list = json.split("\"tokens\":").nth(1).unwrap().split(['[', ']']).nth(1).unwrap();
    let expected: Vec<u32> = list.split(',').map(|id| id.trim().parse().unwrap()).collect();
    assert_eq!(expected.len(), 32);

    let cluster = Cluster::new();
    let (process, address) = PrefillProcess::start(&model, &cluster);
    let mut generate = example("generate");
    generate.arg("--ids").arg(&model).args([PROMPT, &address]).arg(cluster.key_file());
    let ids: Vec<u32> = printed_by(&mut generate).lines().map(|id| id.parse().unwrap()).collect();
    assert_eq!(ids, expected);

    let (tokenizer, loaded) = (Tokenizer::open(&model).unwrap(), Arc::new(Mutex::new(None)));
    let latest = loaded.clone();
    let options = NodeOptions::new().tokenizer(&tokenizer).network(cluster.dialling()).threads(1);
    let options = options.on_progress(move |progress| *latest.lock().unwrap() = Some(progress));
    let node = DecodeNode::open(&model, &options).unwrap();
    assert!(matches!(*loaded.lock().unwrap(), Some(it) if it.done == it.total && it.total > 0));

    let prompt = tokenizer.encode(PROMPT).unwrap();
    let options = RequestOptions::new().max_tokens(8).prefill(node.add_prefill(&address).unwrap());
    let mut request = node.submit_text(PROMPT, &options).unwrap();
    let text: String = request.by_ref().map(|token| token.unwrap().text).collect();
    assert_eq!(text, tokenizer.decode(&expected[..8]).unwrap());
    assert!(request.wait().into_result().unwrap().kv_bytes_verified > 0);

    drop(process);
    let orphan = node.submit(&prompt, &options).unwrap().collect::<Result<Vec<_>>>();
    assert_fails(orphan, Code::PEER_UNAVAILABLE, "");
}

#[test]
fn a_checkpoint_is_planned_and_its_text_encoded() {
    let model = match model() {
        Some(folder) => folder,
        None => return,
    };
    let plan = |dtype| NodeOptions::new().kv_dtype(dtype).plan(&model, Some(3), None).unwrap();
    assert_eq!(plan(Dtype::F32).token_bytes, 2 * plan(Dtype::F16).token_bytes);
    assert_eq!(plan(Dtype::F16).pool_tokens, 3 * 1024);
    assert_fails(NodeOptions::new().plan(&model, None, Some(1)), Code::POOL_TOO_SMALL, "");

    let tokenizer = Tokenizer::open(&model).unwrap();
    let text = "naïve\0 <|endoftext|>";
    let literal =
        tokenizer.encode_with(text, EncodeOptions::new().literal(true).bare(true)).unwrap();
    assert_eq!(tokenizer.decode(&literal).unwrap(), text);
    assert_eq!(tokenizer.encode(text).unwrap().last(), Some(&50256));
    let undone = EncodeOptions::new().literal(true).literal(false);
    assert_eq!(tokenizer.encode_with(text, undone), tokenizer.encode(text));
}

#[test]
fn a_tokens_long_text_arrives_whole_wherever_a_poll_ends() {
    let tokenizer = match model() {
        Some(folder) => Tokenizer::open(folder).unwrap(),
        None => return,
    };
    // A stop string holds back each run of "a", so each "c" has two events' text. A period is 131
    // events, so in 64 of them that pair falls at every place in a poll of 64.
    let (a, c) = (tokenizer.encode("a").unwrap()[0], tokenizer.encode("c").unwrap()[0]);
    let mut script = (1..).map(move |count| if count % 130 == 0 { c } else { a });
    let runner = Script(move |step| toy::answer(step, script.next().unwrap()));
    let model = RunnerConfig::new("toy", Layout::new([toy::plane()]).page_tokens(4096), 97, 16384);
    let node = DecodeNode::with_runner(runner, &model, &NodeOptions::new().tokenizer(&tokenizer));
    let (node, period) = (node.unwrap(), "a".repeat(129) + "c");

    let stops = Stops::new(&[], &[&"a".repeat(200)]).unwrap();
    let request = node.submit(&[1], &RequestOptions::new().max_tokens(130 * 64).stops(&stops));
    eventually(|| toy::is_idle(&node));
    for token in request.unwrap().map(Result::unwrap) {
        assert_eq!(token.text, if token.id == c { &period } else { "" });
    }

    let stops = Stops::new(&[], &["b", "aaa"]).unwrap();
    let outcome = node.submit(&[1], &RequestOptions::new().stops(&stops)).unwrap().wait();
    assert_eq!(outcome.into_result().unwrap().stop_string_index, Some(1));
}

#[test]
fn the_other_examples_run() {
    assert_eq!(printed_by(&mut example("move_pages")), "verified 160 bytes in 3 pages\n");
    let rows = printed_by(example("bench_tokens").arg("--quick"));
    assert_eq!(rows.lines().filter(|row| row.contains("\"ours_ns\": [")).count(), 6);
    assert_eq!(example("generate").output().unwrap().status.code(), Some(2));
}
