//! Nodes, which turn prompts into tokens.

use std::ops::Deref;
use std::path::Path;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use crate::ffi::{self, Argument};
use crate::handle::Owned;
use crate::log::Log;
use crate::node_options::Listener;
use crate::router::Router;
use crate::runner::Hosted;
use crate::watcher::Watcher;
use crate::{settings, sys, Health, Load, NodeEvent, NodeInfo, NodeOptions, Preflight};
use crate::{PreflightOptions, Progress, Quota, Request, RequestOptions, Result};
use crate::{Runner, RunnerConfig, Stats};

/// What [`DecodeNode`] and [`PrefillNode`] have in common. Each dereferences to it.
///
/// Dropping a node ends its requests with [`Code::SHUTTING_DOWN`](crate::Code::SHUTTING_DOWN), and
/// blocks until its step has ended and its threads are gone.
#[derive(Debug)]
pub struct Node(Owned<sys::kvsafe_node, Callbacks>);

struct Callbacks {
    _runner: Option<Arc<Hosted>>,
    _log: Log,
    _events: Option<Watcher>,
}

impl Node {
    fn open(role: u32, model: &Path, options: &NodeOptions) -> Result<Self> {
        let path = Argument::new("the model's path", model)?;
        let progress = watch(&options.on_progress, |event| Some(Progress::from_raw(event)))?;
        options.with_raw(|mut config| {
            (config.role, config.model_path) = (role, path.as_ptr());
            config.progress_queue = progress.as_ref().map(Watcher::queue).unwrap_or_default();
            Self::create(config, options, None)
        })
    }

    fn with_runner(
        role: u32,
        runner: Box<dyn Runner>,
        model: &RunnerConfig,
        options: &NodeOptions,
    ) -> Result<Self> {
        model.with_raw(runner, options.device, |runner, hosted| {
            options.with_raw(|mut config| {
                (config.role, config.runner) = (role, runner);
                Self::create(config, options, Some(hosted))
            })
        })
    }

    fn create(
        mut config: sys::kvsafe_node_config,
        options: &NodeOptions,
        runner: Option<Arc<Hosted>>,
    ) -> Result<Self> {
        let events = watch(&options.on_event, NodeEvent::from_raw)?;
        config.event_queue = events.as_ref().map(Watcher::queue).unwrap_or_default();
        (config.log, config.log_context) = options.log.as_raw();
        let callbacks = Callbacks { _runner: runner, _log: options.log.clone(), _events: events };
        // SAFETY: the handle keeps the runner, its memory and the sink.
        Owned::create(callbacks, |node, error| unsafe {
            sys::kvsafe_node_create(&config, node, error)
        })
        .map(Self)
    }

    pub(crate) fn raw(&self) -> sys::kvsafe_node {
        self.0.raw()
    }

    /// Its limits and its address.
    pub fn info(&self) -> Result<NodeInfo> {
        ffi::get(|info, error| unsafe { sys::kvsafe_node_get_info(self.raw(), info, error) })
            .map(|info| NodeInfo::from_raw(&info))
    }

    /// Its gauges and totals.
    pub fn stats(&self) -> Result<Stats> {
        ffi::get(|stats, error| unsafe { sys::kvsafe_node_get_stats(self.raw(), stats, error) })
            .map(|stats| Stats::from_raw(&stats))
    }

    /// Its metrics, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String> {
        ffi::get_text(64 << 10, |text, capacity, size, error| unsafe {
            sys::kvsafe_node_get_metrics(self.raw(), text, capacity, size, error)
        })
    }

    /// Whether it is live, and whether it is ready.
    pub fn health(&self) -> Result<Health> {
        ffi::get(|health, error| unsafe { sys::kvsafe_node_get_health(self.raw(), health, error) })
            .map(|health| Health::from_raw(&health))
    }

    /// How busy it is now.
    pub fn load(&self) -> Result<Load> {
        self.load_of(PrefillId::LOCAL).map(|load| Load::from_raw(&load))
    }

    fn load_of(&self, prefill: PrefillId) -> Result<sys::kvsafe_load> {
        ffi::get(|load, error| unsafe {
            sys::kvsafe_node_get_load(self.raw(), prefill.0, load, error)
        })
    }

    /// Gives a tenant a quota of its own, or with `None` takes that away.
    pub fn set_quota(&self, tenant: impl AsRef<[u8]>, quota: Option<&Quota>) -> Result<()> {
        let tenant = tenant.as_ref();
        let quota = quota.map(|quota| quota.settings.get()).transpose()?;
        let quota = quota.as_ref().map_or(ptr::null(), |quota| quota as *const _);
        ffi::call(|error| unsafe {
            sys::kvsafe_node_set_quota(
                self.raw(),
                tenant.as_ptr().cast(),
                tenant.len(),
                quota,
                error,
            )
        })
    }

    /// Takes a tenant's pages out of the cache and the offload tier, here and on this node's
    /// prefill nodes. Blocks until they are zeroed. Gives how many of those did not confirm it.
    pub fn purge(&self, tenant: impl AsRef<[u8]>) -> Result<u32> {
        let tenant = tenant.as_ref();
        ffi::get(|unreached, error| unsafe {
            sys::kvsafe_node_purge(
                self.raw(),
                tenant.as_ptr().cast(),
                tenant.len(),
                unreached,
                error,
            )
        })
    }

    /// Reads the key file again, for later connections. Blocks to read.
    pub fn reload_keys(&self) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_node_reload_keys(self.raw(), error) })
    }

    /// Rejects new requests, for good. Blocks until the others have ended and every page is back.
    /// After `timeout` it fails those that are left, and gives an error.
    pub fn drain(&self, timeout: Duration) -> Result<()> {
        let timeout_ms = settings::milliseconds(timeout);
        ffi::call(|error| unsafe { sys::kvsafe_node_drain(self.raw(), timeout_ms, error) })
    }
}

fn watch<T: 'static>(
    listener: &Listener<T>,
    convert: fn(&sys::kvsafe_event) -> Option<T>,
) -> Result<Option<Watcher>> {
    let start = |listener: Arc<dyn Fn(T) + Send + Sync>| {
        Watcher::start(move |event| convert(event).into_iter().for_each(&*listener))
    };
    listener.clone().map(start).transpose()
}

/// One of a decode node's prefill nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrefillId(pub(crate) u32);

impl PrefillId {
    /// The decode node itself.
    pub const LOCAL: Self = Self(sys::KVSAFE_PREFILL_LOCAL);
}

/// A node that takes requests. It computes their prompts itself, or asks a prefill node.
#[derive(Debug)]
pub struct DecodeNode {
    node: Node,
    router: Arc<Router>,
}

impl DecodeNode {
    /// Starts a node on a Hugging Face checkpoint folder. Blocks while the model loads.
    pub fn open(model: impl AsRef<Path>, options: &NodeOptions) -> Result<Self> {
        let router = Router::new()?;
        Ok(Self { node: Node::open(sys::KVSAFE_ROLE_DECODE, model.as_ref(), options)?, router })
    }

    /// Starts a node on the host's own kernels.
    pub fn with_runner(
        runner: impl Runner,
        model: &RunnerConfig,
        options: &NodeOptions,
    ) -> Result<Self> {
        let router = Router::new()?;
        let node = Node::with_runner(sys::KVSAFE_ROLE_DECODE, Box::new(runner), model, options)?;
        Ok(Self { node, router })
    }

    /// Submits a prompt. One that cannot be served is not an error here: its request is rejected.
    pub fn submit(&self, prompt: &[u32], options: &RequestOptions) -> Result<Request> {
        let (node, tokens, count) = (self.raw(), prompt.as_ptr(), prompt.len());
        Request::start(&self.router, options, |options, queue, key, request, error| unsafe {
            sys::kvsafe_request_submit(node, tokens, count, options, queue, key, request, error)
        })
    }

    /// Encodes text with the node's [tokenizer](NodeOptions::tokenizer), and submits that. A
    /// special token's spelling is ordinary text here, so it may come from an end user. Blocks
    /// while it encodes.
    pub fn submit_text(&self, prompt: &str, options: &RequestOptions) -> Result<Request> {
        let (node, text, size) = (self.raw(), prompt.as_ptr().cast(), prompt.len());
        Request::start(&self.router, options, |options, queue, key, request, error| unsafe {
            sys::kvsafe_request_submit_text(node, text, size, options, queue, key, request, error)
        })
    }

    /// Adds the prefill node at `HOST:PORT`. It connects in the background.
    pub fn add_prefill(&self, address: &str) -> Result<PrefillId> {
        let address = Argument::new("the address", address)?;
        ffi::get(|prefill, error| unsafe {
            sys::kvsafe_node_add_prefill(self.raw(), address.as_ptr(), prefill, error)
        })
        .map(PrefillId)
    }

    /// Gives a prefill node no more requests. Those that it has go on.
    pub fn remove_prefill(&self, prefill: PrefillId) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_node_remove_prefill(self.raw(), prefill.0, error) })
    }

    /// A prefill node's load as of its last heartbeat, or `None` if it is not connected.
    pub fn prefill_load(&self, prefill: PrefillId) -> Result<Option<Load>> {
        self.load_of(prefill).map(|load| (load.connected != 0).then(|| Load::from_raw(&load)))
    }

    /// Checks this node and its prefill nodes, through the path that requests take. By default it
    /// occupies a whole context on both, so run it before they take traffic.
    pub fn preflight(&self, options: &PreflightOptions) -> Result<Preflight> {
        Preflight::start(self, &self.router, options)
    }
}

impl Deref for DecodeNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// A node that computes prompts for decode nodes. Its options need a network that listens.
#[derive(Debug)]
pub struct PrefillNode(Node);

impl PrefillNode {
    /// Starts a node on a Hugging Face checkpoint folder. Blocks while the model loads.
    pub fn open(model: impl AsRef<Path>, options: &NodeOptions) -> Result<Self> {
        Node::open(sys::KVSAFE_ROLE_PREFILL, model.as_ref(), options).map(Self)
    }

    /// Starts a node on the host's own kernels.
    pub fn with_runner(
        runner: impl Runner,
        model: &RunnerConfig,
        options: &NodeOptions,
    ) -> Result<Self> {
        Node::with_runner(sys::KVSAFE_ROLE_PREFILL, Box::new(runner), model, options).map(Self)
    }
}

impl Deref for PrefillNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}
