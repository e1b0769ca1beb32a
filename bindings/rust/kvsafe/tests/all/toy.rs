//! A model whose every token depends on all of its KV, so that a wrong page shows.

use std::sync::{mpsc, Arc, RwLock};

use kvsafe::*;

use crate::support::Cluster;

pub const VOCAB_SIZE: u32 = 97;
pub const CONTEXT_TOKENS: u64 = 256;
pub const PAGE_TOKENS: usize = 16;

fn next_token(context: impl Iterator<Item = u32>) -> u32 {
    context.fold(1, |hash, token| (hash * 31 + token + 7) % 10_007) % VOCAB_SIZE
}

/// What a greedy request must give.
pub fn reply(prompt: &[u32], count: usize) -> Vec<u32> {
    let mut context = prompt.to_vec();
    (0..count).for_each(|_| context.push(next_token(context.iter().copied())));
    context.split_off(prompt.len())
}

pub fn ids(tokens: impl Iterator<Item = Result<Token>>) -> Vec<u32> {
    tokens.map(|token| token.unwrap().id).collect()
}

pub fn plane() -> Plane {
    Plane::new(Dtype::F32, 1)
}

pub fn slot(cache: &PlaneView, table: &[u32], position: usize) -> *mut f32 {
    cache.address(table[position / PAGE_TOKENS], (position % PAGE_TOKENS) as u32, 0).cast()
}

pub fn config() -> RunnerConfig {
    RunnerConfig::new("toy", Layout::new([plane()]), VOCAB_SIZE, CONTEXT_TOKENS)
}

#[derive(Default)]
pub struct Toy {
    cache: Option<PlaneView>,
    /// No step runs while a test holds this for writing.
    pub pause: Arc<RwLock<()>>,
}

impl Runner for Toy {
    fn attach(&mut self, setup: &RunnerSetup) -> Result<()> {
        assert_eq!(setup.page_tokens as usize, PAGE_TOKENS);
        self.cache = Some(setup.planes[0]);
        Ok(())
    }

    fn submit(&mut self, mut step: Step) {
        drop(self.pause.read());
        for mut sequence in step.sequences() {
            let table = sequence.page_table(0);
            let slot = |position| slot(self.cache.as_ref().unwrap(), table, position);
            let first = sequence.first_position() as usize;
            let end = first + sequence.tokens().len();
            for (position, &token) in (first..).zip(sequence.tokens()) {
                unsafe { slot(position).write(token as f32) };
            }
            if let Some(logits) = sequence.logits_mut() {
                logits.fill(0.0);
                logits[next_token((0..end).map(|at| unsafe { *slot(at) } as u32)) as usize] = 8.0;
            }
        }
        step.complete();
    }
}

pub fn node() -> DecodeNode {
    DecodeNode::with_runner(Toy::default(), &config(), &NodeOptions::new()).unwrap()
}

pub struct Pair {
    pub decode: DecodeNode,
    pub prefill: PrefillNode,
    pub prefill_id: PrefillId,
    pub pause_prefill: Arc<RwLock<()>>,
    _cluster: Cluster,
}

pub fn pair() -> Pair {
    let (cluster, toy) = (Cluster::new(), Toy::default());
    let pause_prefill = toy.pause.clone();
    let options = |network| NodeOptions::new().network(network);
    let prefill = PrefillNode::with_runner(toy, &config(), &options(cluster.listening())).unwrap();
    let decode =
        DecodeNode::with_runner(Toy::default(), &config(), &options(cluster.dialling())).unwrap();
    let prefill_id = decode.add_prefill(&prefill.info().unwrap().address).unwrap();
    Pair { decode, prefill, prefill_id, pause_prefill, _cluster: cluster }
}

pub fn is_idle(node: &Node) -> bool {
    let stats = node.stats().unwrap();
    (stats.requests_active, stats.pages_in_use, stats.pages_quarantined) == (0, 0, 0)
}

/// A runner that is one closure.
pub struct Script<F>(pub F);

impl<F: FnMut(Step) + Send + 'static> Runner for Script<F> {
    fn submit(&mut self, step: Step) {
        self.0(step);
    }
}

/// A node whose steps the test runs.
pub fn manual_node(config: &RunnerConfig) -> (DecodeNode, mpsc::Receiver<Step>) {
    let (sender, steps) = mpsc::channel();
    let runner = Script(move |step| drop(sender.send(step)));
    (DecodeNode::with_runner(runner, config, &NodeOptions::new()).unwrap(), steps)
}

pub fn answer(mut step: Step, token: u32) {
    for mut sequence in step.sequences() {
        if let Some(logits) = sequence.logits_mut() {
            logits.fill(0.0);
            logits[token as usize] = 8.0;
        }
    }
    step.complete();
}
