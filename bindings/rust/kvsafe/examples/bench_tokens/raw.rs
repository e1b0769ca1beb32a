//! The work as a C program would do it: one thread, which polls one queue in batches.

use std::mem::size_of;
use std::os::raw::c_void;
use std::ptr::{null, null_mut};

use kvsafe_sys::*;

use crate::{Side, CONTEXT_TOKENS, PAGE_TOKENS, POOL_TOKENS, VOCAB_SIZE};

unsafe extern "C" fn run_step(_context: *mut c_void, step: *const kvsafe_step) {
    let step = &*step;
    for index in 0..step.sequence_count {
        let sequence = step.sequences.cast::<u8>().add(index * step.sequence_stride);
        let logits = (*sequence.cast::<kvsafe_sequence>()).logits;
        if !logits.is_null() {
            logits.write_bytes(0, VOCAB_SIZE as usize);
        }
    }
    kvsafe_step_complete(step.id, null(), null_mut());
}

#[track_caller]
fn check(code: kvsafe_code) {
    assert_eq!(code, KVSAFE_OK);
}

pub struct Raw {
    node: kvsafe_node,
    queue: kvsafe_queue,
    requests: Vec<kvsafe_request>,
    events: Vec<kvsafe_event>,
}

impl Raw {
    pub fn new() -> Self {
        let mut plane = kvsafe_plane::default();
        (plane.dtype, plane.head_size) = (KVSAFE_DTYPE_U8, 1);
        let mut layout = kvsafe_layout::default();
        layout.planes = &plane;
        (layout.plane_count, layout.plane_stride) = (1, size_of::<kvsafe_plane>());
        layout.page_tokens = PAGE_TOKENS;
        let mut runner = kvsafe_runner::default();
        runner.model_id = b"idle\0".as_ptr().cast();
        runner.layout = &layout;
        (runner.vocab_size, runner.context_tokens) = (VOCAB_SIZE.into(), CONTEXT_TOKENS);
        runner.submit = Some(run_step);
        let mut config = kvsafe_node_config::default();
        config.runner = &runner;
        config.pool_tokens = POOL_TOKENS;

        let (mut node, mut queue) = Default::default();
        check(unsafe { kvsafe_node_create(&config, &mut node, null_mut()) });
        check(unsafe { kvsafe_queue_create(&mut queue, null_mut()) });
        Self { node, queue, requests: Vec::new(), events: vec![Default::default(); 64] }
    }
}

impl Side for Raw {
    fn submit(&mut self, streams: u64, tokens_each: u64) {
        let (node, queue) = (self.node, self.queue);
        let mut options = kvsafe_request_options::default();
        options.max_tokens = tokens_each;
        self.requests = vec![Default::default(); streams as usize];
        for (key, request) in (0..).zip(&mut self.requests) {
            check(unsafe {
                kvsafe_request_submit(node, &1, 1, &options, queue, key, request, null_mut())
            });
        }
    }

    fn has_active_requests(&self) -> bool {
        let mut stats = kvsafe_stats::default();
        check(unsafe { kvsafe_node_get_stats(self.node, &mut stats, null_mut()) });
        stats.requests_active > 0
    }

    fn read(&mut self) -> u64 {
        let (mut token_count, mut running) = (0, self.requests.len());
        let (capacity, stride) = (self.events.len(), size_of::<kvsafe_event>());
        while running > 0 {
            let (events, mut count) = (self.events.as_mut_ptr(), 0);
            check(unsafe {
                kvsafe_queue_poll(self.queue, events, capacity, stride, &mut count, -1, null_mut())
            });
            for event in &self.events[..count] {
                if event.kind == KVSAFE_EVENT_TOKEN {
                    token_count += u64::from(event.token == 0);
                } else if event.kind == KVSAFE_EVENT_END {
                    assert_eq!(event.state, KVSAFE_STATE_FINISHED);
                    let request = self.requests[event.user_data as usize];
                    check(unsafe { kvsafe_request_release(request, null_mut()) });
                    running -= 1;
                }
            }
        }
        token_count
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        check(unsafe { kvsafe_node_release(self.node, null_mut()) });
        check(unsafe { kvsafe_queue_release(self.queue, null_mut()) });
    }
}
