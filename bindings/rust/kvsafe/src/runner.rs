//! A host's own kernels, under a node.

use std::os::raw::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ffi::{self, Argument, ErrorOut};
use crate::memory::Adoption;
use crate::step::{Shape, Steps};
use crate::{sys, Code, Device, Error, Layout, PlaneView, Result, Step};

/// A model's kernels, for [`DecodeNode::with_runner`](crate::DecodeNode::with_runner) and
/// [`PrefillNode::with_runner`](crate::PrefillNode::with_runner).
///
/// For a request's output to be independent of its neighbours, a position's arithmetic must not
/// depend on the batch, or on how the prompt was cut into steps.
///
/// The runner is dropped when its node is, and before the memory that its layout adopts.
pub trait Runner: Send + 'static {
    /// Called once, while the node is made, which fails if this fails or panics.
    fn attach(&mut self, setup: &RunnerSetup) -> Result<()> {
        let _ = setup;
        Ok(())
    }

    /// Runs a step, or passes it on to be run. It is called on a thread that the node keeps for it,
    /// and may block. The next step comes once this one has ended.
    ///
    /// A panic drops the step, and so fails its requests. The runner still gets the next one.
    fn submit(&mut self, step: Step);
}

/// What a node tells its runner before the first step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunnerSetup {
    /// Where the layout's planes lie.
    pub planes: Vec<PlaneView>,
    /// Pages in each group.
    pub page_count: u64,
    /// Slots in a page.
    pub page_tokens: u32,
    /// No position reaches this.
    pub context_tokens: u64,
    /// The most tokens in a step.
    pub max_step_tokens: u64,
    /// The most sequences in a step.
    pub max_step_sequences: u64,
}

/// What a runner computes.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunnerConfig {
    model_id: String,
    layout: Layout,
    vocab_size: u32,
    context_tokens: u64,
    arithmetic: Option<String>,
    stop_tokens: Vec<u32>,
}

impl RunnerConfig {
    /// `model_id` names the model and its weights, and peers must match. `context_tokens` is the
    /// longest context that the model supports.
    pub fn new(
        model_id: impl Into<String>,
        layout: Layout,
        vocab_size: u32,
        context_tokens: u64,
    ) -> Self {
        let (model_id, arithmetic, stop_tokens) = (model_id.into(), None, Vec::new());
        Self { model_id, layout, vocab_size, context_tokens, arithmetic, stop_tokens }
    }

    /// Names the kernels and the processor. Peers that differ work together, and report it.
    pub fn arithmetic(self, name: impl Into<String>) -> Self {
        Self { arithmetic: Some(name.into()), ..self }
    }

    /// The model's own stop tokens; at most 256.
    pub fn stop_tokens(self, tokens: impl Into<Vec<u32>>) -> Self {
        Self { stop_tokens: tokens.into(), ..self }
    }

    /// `body` must keep the `Hosted` until the node has been released.
    pub(crate) fn with_raw<T>(
        &self,
        runner: Box<dyn Runner>,
        device: Device,
        body: impl FnOnce(&sys::kvsafe_runner, Arc<Hosted>) -> Result<T>,
    ) -> Result<T> {
        let model_id = Argument::new("model_id", &self.model_id)?;
        let arithmetic = Argument::optional("arithmetic", self.arithmetic.as_ref())?;
        self.layout.with_raw(device, |layout, adoption| {
            let shape = Shape {
                vocab_size: self.vocab_size as usize,
                group_count: self.layout.group_count(),
            };
            let hosted = Arc::new(Hosted {
                runner: Mutex::new(Some(runner)),
                steps: Steps::new(shape),
                _adoption: adoption,
            });
            let mut raw = sys::kvsafe_runner::default();
            raw.context = Arc::as_ptr(&hosted) as *mut c_void;
            (raw.model_id, raw.arithmetic) = (model_id.as_ptr(), arithmetic.as_ptr());
            raw.layout = layout;
            (raw.vocab_size, raw.context_tokens) = (self.vocab_size.into(), self.context_tokens);
            raw.stop_tokens = self.stop_tokens.as_ptr();
            raw.stop_token_count = self.stop_tokens.len();
            raw.attach = Some(attach);
            raw.submit = Some(submit);
            raw.release = Some(release);
            body(&raw, hosted)
        })
    }
}

/// The `context` of the three functions below.
pub(crate) struct Hosted {
    runner: Mutex<Option<Box<dyn Runner>>>,
    steps: Arc<Steps>,
    _adoption: Adoption,
}

impl Hosted {
    /// # Safety
    /// `context` is from `with_raw`, and its node has not yet been released.
    unsafe fn from_context<'a>(context: *mut c_void) -> &'a Self {
        unsafe { &*context.cast() }
    }

    fn runner(&self) -> MutexGuard<'_, Option<Box<dyn Runner>>> {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RunnerSetup {
    /// # Safety
    /// `raw` is the library's.
    unsafe fn from_raw(raw: &sys::kvsafe_runner_setup) -> Self {
        let layout = unsafe { &*raw.layout };
        let plane = |index| unsafe { ffi::element(layout.planes, layout.plane_stride, index) };
        Self {
            planes: (0..layout.plane_count).map(plane).map(PlaneView::from_raw).collect(),
            page_count: layout.page_count,
            page_tokens: layout.page_tokens,
            context_tokens: raw.context_tokens,
            max_step_tokens: raw.max_step_tokens,
            max_step_sequences: raw.max_step_sequences,
        }
    }
}

unsafe extern "C" fn attach(
    context: *mut c_void,
    setup: *const sys::kvsafe_runner_setup,
    error: ErrorOut,
) -> sys::kvsafe_code {
    let attached = ffi::contain_panic(|| {
        // SAFETY: the library calls this with its own arguments, inside kvsafe_node_create().
        let (hosted, setup) =
            unsafe { (Hosted::from_context(context), RunnerSetup::from_raw(&*setup)) };
        hosted.runner().as_mut().map_or(Ok(()), |runner| runner.attach(&setup))
    });
    let failure = match attached {
        Some(Ok(())) => return sys::KVSAFE_OK,
        Some(Err(failure)) => failure,
        None => Error::new(Code::RUNNER, "it panicked"),
    };
    let code = failure.code.as_runner_failure();
    if let Some(error) = unsafe { error.as_mut() } {
        (error.code, error.message) = (code, c_message(&failure.message));
    }
    code
}

/// Cuts between characters, and ends with a NUL.
fn c_message(text: &str) -> [c_char; sys::KVSAFE_MESSAGE_SIZE] {
    let mut message = [0; sys::KVSAFE_MESSAGE_SIZE];
    let size = (0..message.len()).rfind(|&size| text.is_char_boundary(size)).unwrap_or(0);
    message.iter_mut().zip(text.bytes()).take(size).for_each(|(to, byte)| *to = byte as c_char);
    message
}

unsafe extern "C" fn submit(context: *mut c_void, step: *const sys::kvsafe_step) {
    ffi::contain_panic(|| {
        // SAFETY: the library gives each step once, and none after `release`.
        let hosted = unsafe { Hosted::from_context(context) };
        let step = unsafe { hosted.steps.begin(*step) };
        if let Some(runner) = hosted.runner().as_mut() {
            runner.submit(step);
        }
    });
}

unsafe extern "C" fn release(context: *mut c_void) {
    // SAFETY: the library calls this inside kvsafe_node_release().
    let hosted = unsafe { Hosted::from_context(context) };
    // The runner goes first, since it may be what holds the step.
    let runner = hosted.runner().take();
    ffi::contain_panic(|| drop(runner));
    hosted.steps.wait_until_none_runs();
}
