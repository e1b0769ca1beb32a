//! One batch of work for a runner.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr, slice, thread};

use crate::ffi::{self, Argument};
use crate::{handle, log, sys, Code};

/// The sizes that a step's arrays leave unsaid.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) vocab_size: usize,
    pub(crate) group_count: usize,
}

/// Counts a runner's steps that have not ended, since the node frees their buffers when it stops.
pub(crate) struct Steps {
    shape: Shape,
    tally: Mutex<Tally>,
    ended: Condvar,
}

#[derive(Default)]
struct Tally {
    running: usize,
    is_awaited: bool,
}

impl Steps {
    pub(crate) fn new(shape: Shape) -> Arc<Self> {
        Arc::new(Self { shape, tally: Mutex::default(), ended: Condvar::new() })
    }

    /// # Safety
    /// `raw` is a new step of the runner with this shape.
    pub(crate) unsafe fn begin(self: &Arc<Self>, raw: sys::kvsafe_step) -> Step {
        self.tally().running += 1;
        Step { raw, steps: Arc::clone(self), ending: Ending::Dropped }
    }

    pub(crate) fn wait_until_none_runs(&self) {
        let mut tally = self.tally();
        tally.is_awaited = true;
        drop(self.ended.wait_while(tally, |tally| tally.running > 0));
    }

    fn end(&self, step: sys::kvsafe_step_id, failure: &Argument) {
        // It cannot fail for a step that has not yet been completed.
        unsafe { sys::kvsafe_step_complete(step, failure.as_ptr(), ptr::null_mut()) };
        let mut tally = self.tally();
        tally.running -= 1;
        if tally.is_awaited {
            self.ended.notify_all();
        }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Ending {
    Complete,
    Failed(Argument),
    Dropped,
}

/// A batch for a [`Runner`](crate::Runner) to run, on any thread.
///
/// Only [`complete`](Self::complete) is a success: dropping it fails its requests. Either way its
/// pages can then be reused, so keep it until no kernel can touch them. Dropping its node waits for
/// it, and would wait for ever for one that was forgotten.
#[must_use = "dropping a step fails its requests"]
pub struct Step {
    raw: sys::kvsafe_step,
    steps: Arc<Steps>,
    ending: Ending,
}

// SAFETY: its buffers are its own until it ends, and any thread may end it.
unsafe impl Send for Step {}

impl Step {
    /// Each request's part of the step.
    pub fn sequences(&mut self) -> impl ExactSizeIterator<Item = Sequence<'_>> + '_ {
        let (step, shape) = (&self.raw, self.steps.shape);
        // SAFETY: the arrays are valid until the step ends, and `self` is borrowed until then.
        // Each index comes once, and no two sequences share their logits or their verdict.
        (0..step.sequence_count).map(move |index| unsafe {
            let raw = ffi::element(step.sequences, step.sequence_stride, index);
            Sequence {
                tokens: ffi::array(raw.tokens, raw.token_count as usize),
                first_position: raw.first_position,
                page_tables: ffi::array(raw.page_tables, shape.group_count),
                page_count: raw.page_count as usize,
                logits: (!raw.logits.is_null())
                    .then(|| slice::from_raw_parts_mut(raw.logits, shape.vocab_size)),
                verdict: &mut *step.verdicts.add(index),
            }
        })
    }

    /// Reports that the KV and the logits are written.
    pub fn complete(mut self) {
        self.ending = Ending::Complete;
    }

    /// Fails every request in the step with [`Code::RUNNER`]. All their owners see `message`, so it
    /// must not quote a prompt.
    pub fn fail(mut self, message: &str) {
        self.ending = Ending::Failed(Argument::message(message));
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let failure = match std::mem::replace(&mut self.ending, Ending::Dropped) {
            Ending::Complete => Argument::default(),
            Ending::Failed(message) => message,
            // A panic's own message could show one request's tokens to another.
            Ending::Dropped if thread::panicking() => Argument::message("it panicked"),
            Ending::Dropped => Argument::message("it dropped the step without completing it"),
        };
        if log::is_in_sink() {
            let (steps, id) = (Arc::clone(&self.steps), self.raw.id);
            return handle::on_another_thread(move || steps.end(id, &failure));
        }
        self.steps.end(self.raw.id, &failure);
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Step({} sequences)", self.raw.sequence_count)
    }
}

/// One request's part of a step. The tag of every page here has been checked against the request.
///
/// Write the KV of its tokens to the positions from [`first_position`](Self::first_position) on,
/// and read only those and the ones before them. Position `p` is slot `p % page_tokens` of page
/// `page_table(group)[p / page_tokens]`.
pub struct Sequence<'step> {
    tokens: &'step [u32],
    first_position: u64,
    page_tables: &'step [*const u32],
    page_count: usize,
    logits: Option<&'step mut [f32]>,
    verdict: &'step mut sys::kvsafe_code,
}

// SAFETY: its pointers stand for shared slices.
unsafe impl Send for Sequence<'_> {}
unsafe impl Sync for Sequence<'_> {}

impl<'step> Sequence<'step> {
    /// The tokens to compute.
    pub fn tokens(&self) -> &'step [u32] {
        self.tokens
    }

    /// The position of the first of them.
    pub fn first_position(&self) -> u64 {
        self.first_position
    }

    /// A group's page table.
    ///
    /// # Panics
    /// If the layout has no such group.
    pub fn page_table(&self, group: u32) -> &'step [u32] {
        // SAFETY: each table has `page_count` entries, and lives as long as the step.
        unsafe { ffi::array(self.page_tables[group as usize], self.page_count) }
    }

    /// Where to write the last token's logits, if they are wanted.
    pub fn logits_mut(&mut self) -> Option<&mut [f32]> {
        self.logits.as_deref_mut()
    }

    /// Fails this request alone, when the step is completed. A `reason` that is no error counts as
    /// [`Code::RUNNER`].
    pub fn fail(&mut self, reason: Code) {
        *self.verdict = reason.as_runner_failure();
    }
}

impl fmt::Debug for Sequence<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Sequence({} tokens from {})", self.tokens.len(), self.first_position)
    }
}
