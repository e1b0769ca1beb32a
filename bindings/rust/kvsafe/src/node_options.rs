//! How to make a node.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::ffi::{self, Argument};
use crate::log::Log;
use crate::settings::{self, setters, Settings};
use crate::{sys, Device, Dtype, Level, Network, NodeEvent, Plan, Progress, Result, Tokenizer};

pub(crate) type Listener<T> = Option<Arc<dyn Fn(T) + Send + Sync>>;

/// How to make a node.
#[derive(Clone, Default)]
#[must_use]
pub struct NodeOptions {
    settings: Settings<sys::kvsafe_node_config>,
    tokenizer: Option<Tokenizer>,
    network: Option<Network>,
    pub(crate) device: Device,
    pub(crate) log: Log,
    pub(crate) on_progress: Listener<Progress>,
    pub(crate) on_event: Listener<NodeEvent>,
}

impl NodeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives tokens their text, and makes prompts of text and stop strings possible.
    pub fn tokenizer(self, tokenizer: &Tokenizer) -> Self {
        Self { tokenizer: Some(tokenizer.clone()), ..self }
    }

    /// A prefill node needs one that listens. A decode node needs one only to use prefill nodes.
    pub fn network(self, network: Network) -> Self {
        Self { network: Some(network), ..self }
    }

    /// Where the pool is, and where the built-in runner runs.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Receives the log, which never holds prompt text, tokens or keys, on the library's threads.
    ///
    /// It must return quickly. A call to this crate from inside it fails, and a panic is contained.
    pub fn log(self, sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self { log: Log::new(sink), ..self }
    }

    /// Hears, on another thread, how many bytes of weights have been loaded.
    pub fn on_progress(self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(listener)), ..self }
    }

    /// Hears of the node's cache and of its guards, in order, on a thread of its own.
    ///
    /// It may block, but events are lost while 1,048,576 wait. Dropping the node waits until it has
    /// had the last one.
    pub fn on_event(self, listener: impl Fn(NodeEvent) + Send + Sync + 'static) -> Self {
        Self { on_event: Some(Arc::new(listener)), ..self }
    }

    setters! {
        /// The advertised context. Default: the model's.
        nonzero context_tokens: u64,
        /// Default: all of the adopted memory, or else the context but at least 16,384.
        nonzero pool_tokens: u64,
        /// Starts even if the pool is smaller than the context, and enforces the smaller limit.
        any allow_short_pool: bool,
        /// Prompt tokens in one step. Default 512; at most 65,536.
        nonzero chunk_tokens: u32,
        /// Requests that hold pages. Default 256; at most 4,096.
        nonzero max_running: u32,
        /// Requests running and waiting together. Default 4,096; at most 65,536.
        nonzero max_requests: u32,
        /// While a step has run for longer than this, requests fail. Default 10 minutes.
        duration step_timeout as step_timeout_ms: Duration,
        /// Host memory, in tokens, for pages that are evicted or preempted. Default: none.
        any offload_tokens: u64,
        /// Each tenant's [`Quota::pool_tokens`].
        nonzero tenant_pool_tokens: u64,
        /// Each tenant's [`Quota::max_requests`].
        nonzero tenant_max_requests: u64,
        /// The built-in runner's threads. Default: the processors that this process may use.
        nonzero threads: u32,
        /// Slots in each of the built-in runner's pages. Default 16.
        nonzero page_tokens: u32,
    }

    /// Whether requests in one scope may reuse each other's pages, as they do by default.
    pub fn prefix_cache(mut self, prefix_cache: bool) -> Self {
        self.settings.raw.no_prefix_cache = (!prefix_cache).into();
        self
    }

    /// How the built-in runner stores KV: F16, the default, or Bf16; on the CPU, F32 too.
    pub fn kv_dtype(mut self, dtype: Dtype) -> Self {
        self.settings.raw.kv_dtype = dtype as u32;
        self
    }

    /// What the built-in runner's linear layers round their inputs to: F32, the default, or Bf16.
    pub fn activation_dtype(mut self, dtype: Dtype) -> Self {
        self.settings.raw.activation_dtype = dtype as u32;
        self
    }

    /// Sizes a node from its checkpoint's `config.json` alone. Blocks while it reads.
    ///
    /// Without `memory_bytes`, it gives the memory for `concurrency` requests of the context (by
    /// default one). With it, it gives what fits: the most requests of the context, or the longest
    /// context for `concurrency` requests.
    pub fn plan(
        &self,
        model: impl AsRef<Path>,
        concurrency: Option<u64>,
        memory_bytes: Option<u64>,
    ) -> Result<Plan> {
        let concurrency = settings::optional("concurrency", concurrency)?;
        let memory_bytes = settings::optional("memory_bytes", memory_bytes)?;
        let path = Argument::new("the model's path", model.as_ref())?;
        let plan = self.with_raw(|mut config| {
            config.model_path = path.as_ptr();
            ffi::get(|plan, error| unsafe {
                sys::kvsafe_node_plan(&config, concurrency, memory_bytes, plan, error)
            })
        })?;
        Ok(Plan::from_raw(&plan))
    }

    /// Leaves out the role, the model, and all that the node must keep.
    pub(crate) fn with_raw<T>(
        &self,
        body: impl FnOnce(sys::kvsafe_node_config) -> Result<T>,
    ) -> Result<T> {
        let device = self.device.to_argument()?;
        let mut raw = self.settings.get()?;
        raw.device = device.as_ptr();
        raw.tokenizer = self.tokenizer.as_ref().map(Tokenizer::raw).unwrap_or_default();
        match &self.network {
            Some(network) => network.with_raw(|network| {
                raw.network = network;
                body(raw)
            }),
            None => body(raw),
        }
    }
}

impl fmt::Debug for NodeOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("NodeOptions")
            .field("settings", &self.settings)
            .field("network", &self.network)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}

/// What one tenant may take of a node.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Quota {
    pub(crate) settings: Settings<sys::kvsafe_quota>,
}

impl Quota {
    /// The whole node.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The pages that its requests hold at once, in tokens. A longer prompt is rejected.
        nonzero pool_tokens: u64,
        /// Its requests, running and waiting together.
        nonzero max_requests: u64,
    }
}
