//! What the library says of nodes, pools and endpoints.

use std::time::Duration;

use crate::{ffi, sys};

/// Defines a struct whose fields are all copies of one of the ABI's.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident from $raw:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            pub(crate) fn from_raw(raw: &sys::$raw) -> Self {
                Self { $($field: raw.$field,)* }
            }
        }
    };
}

counters! {
    /// Gauges and totals of a node, a pool or an endpoint. Those that do not apply are zero.
    Stats from kvsafe_stats {
        /// The pool's size.
        pages_total,
        /// Neither free nor merely cached; the quarantined ones too.
        pages_in_use,
        /// Their request has ended, but a pin still holds them.
        pages_quarantined,
        /// Only the prefix cache holds them, and they go when needed.
        pages_cached,
        /// In the offload tier.
        pages_offloaded,
        /// How often a page has been claimed.
        pages_allocated_total,
        /// KV that has left for peers.
        kv_bytes_sent_total,
        /// KV that has arrived and matched its checksums.
        kv_bytes_verified_total,
        /// Requests that have not ended.
        requests_active,
        /// Requests that have finished.
        requests_finished_total,
        /// Requests that were rejected.
        requests_rejected_total,
        /// Requests that have failed.
        requests_failed_total,
        /// Requests that were cancelled.
        requests_cancelled_total,
        /// Peers that are connected.
        peers_connected,
        /// Those whose arithmetic differs, so that output can differ from a local run's.
        peers_unlike,
        /// The sum of the ended requests' `cached_tokens`.
        cached_tokens_total,
        /// How often a request has given up its pages.
        preemptions_total,
    }
}

counters! {
    /// The memory that a node with the built-in runner needs.
    Plan from kvsafe_plan {
        /// The context that it is for.
        context_tokens,
        /// Requests of that context that hold pages at once.
        concurrency,
        /// What to give [`NodeOptions::pool_tokens`](crate::NodeOptions::pool_tokens).
        pool_tokens,
        /// The longest context that the model supports.
        model_context_tokens,
        /// The KV of one position.
        token_bytes,
        /// The pages, with their tags.
        pool_bytes,
        /// The weights.
        weight_bytes,
        /// Activations and logits.
        working_bytes,
        /// The sum of those three.
        total_bytes,
    }
}

counters! {
    /// What a pool enforces.
    PoolInfo from kvsafe_pool_info {
        /// The true limit on a request: lower than asked if the pool is short.
        context_tokens,
        /// The longest request that its pages could hold.
        pool_tokens,
    }
}

/// What an endpoint has settled on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointInfo {
    /// The `HOST:PORT` that it listens on. Empty if it only dials.
    pub address: String,
}

impl EndpointInfo {
    pub(crate) fn from_raw(raw: &sys::kvsafe_endpoint_info) -> Self {
        Self { address: ffi::string(&raw.address) }
    }
}

/// What a node enforces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The true limit on a prompt: lower than asked if the pool is short.
    pub context_tokens: u64,
    /// The pool's size.
    pub pool_tokens: u64,
    /// Slots in a page.
    pub page_tokens: u32,
    /// Token ids are below this.
    pub vocab_size: u32,
    /// The `HOST:PORT` that it listens on. Empty for a decode node.
    pub address: String,
}

impl NodeInfo {
    pub(crate) fn from_raw(raw: &sys::kvsafe_node_info) -> Self {
        Self {
            context_tokens: raw.context_tokens,
            pool_tokens: raw.pool_tokens,
            page_tokens: raw.page_tokens as u32,
            vocab_size: raw.vocab_size as u32,
            address: ffi::string(&raw.address),
        }
    }
}

/// How busy a node is, for a router.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// Whether it takes requests.
    pub ready: bool,
    /// The true limit on a prompt.
    pub context_tokens: u64,
    /// Slots in a page.
    pub page_tokens: u32,
    /// In each group, counting those that are merely cached.
    pub pages_free: u64,
    /// Admitted, and holding no pages.
    pub requests_waiting: u64,
    /// Holding pages.
    pub requests_running: u64,
    /// On a prefill node, of all those requests.
    pub prompt_tokens: u64,
    /// How long ago the node said so.
    pub age: Duration,
}

impl Load {
    pub(crate) fn from_raw(raw: &sys::kvsafe_load) -> Self {
        Self {
            ready: raw.ready != 0,
            context_tokens: raw.context_tokens,
            page_tokens: raw.page_tokens as u32,
            pages_free: raw.pages_free,
            requests_waiting: raw.requests_waiting,
            requests_running: raw.requests_running,
            prompt_tokens: raw.prompt_tokens,
            age: Duration::from_millis(raw.age_ms),
        }
    }
}

/// Whether to restart a node, and whether to send it requests.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// If not, it will not recover: drop it, and make another.
    pub live: bool,
    /// Whether it takes requests.
    pub ready: bool,
    /// Why it is not ready.
    pub message: String,
}

impl Health {
    pub(crate) fn from_raw(raw: &sys::kvsafe_health) -> Self {
        Self { live: raw.live != 0, ready: raw.ready != 0, message: ffi::string(&raw.message) }
    }
}
