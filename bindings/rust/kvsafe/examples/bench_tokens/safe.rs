//! The work through the safe crate.

use kvsafe::{DecodeNode, Dtype, Layout, NodeOptions, Plane, Request, RequestOptions};
use kvsafe::{Runner, RunnerConfig, Step};

use crate::{executor, Side, CONTEXT_TOKENS, PAGE_TOKENS, POOL_TOKENS, VOCAB_SIZE};

struct Idle;

impl Runner for Idle {
    fn submit(&mut self, mut step: Step) {
        for mut sequence in step.sequences() {
            if let Some(logits) = sequence.logits_mut() {
                logits.fill(0.0);
            }
        }
        step.complete();
    }
}

pub struct Safe {
    node: DecodeNode,
    requests: Vec<Request>,
    is_async: bool,
}

impl Safe {
    pub fn new(is_async: bool) -> Self {
        let layout = Layout::new([Plane::new(Dtype::U8, 1)]).page_tokens(PAGE_TOKENS);
        let model = RunnerConfig::new("idle", layout, VOCAB_SIZE, CONTEXT_TOKENS);
        let options = NodeOptions::new().pool_tokens(POOL_TOKENS);
        let node = DecodeNode::with_runner(Idle, &model, &options).unwrap();
        Self { node, requests: Vec::new(), is_async }
    }
}

impl Side for Safe {
    fn submit(&mut self, streams: u64, tokens_each: u64) {
        let options = RequestOptions::new().max_tokens(tokens_each);
        self.requests = (0..streams).map(|_| self.node.submit(&[1], &options).unwrap()).collect();
    }

    fn has_active_requests(&self) -> bool {
        self.node.stats().unwrap().requests_active > 0
    }

    fn read(&mut self) -> u64 {
        if self.is_async {
            let tasks = self.requests.drain(..).map(|mut request| async move {
                let mut count = 0;
                while let Some(token) = request.next_async().await {
                    count += u64::from(token.unwrap().id == 0);
                }
                count
            });
            return executor::run_all(tasks).iter().sum();
        }
        let mut count = 0;
        while !self.requests.is_empty() {
            self.requests.retain_mut(|request| {
                request.next().map(|token| count += u64::from(token.unwrap().id == 0)).is_some()
            });
        }
        count
    }
}
