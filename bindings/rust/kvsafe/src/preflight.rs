//! Checks of a deployment.

use std::mem::size_of;
use std::sync::Arc;
use std::time::Duration;

use crate::handle::Owned;
use crate::operation::waits;
use crate::router::{Router, Tracker};
use crate::settings::set_flag;
use crate::{ffi, sys, Code, Node, PrefillId, Result};

/// What a preflight checks.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PreflightOptions(sys::kvsafe_preflight_options);

impl PreflightOptions {
    /// Everything, with each prefill node in turn.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only with this prefill node.
    pub fn prefill(mut self, prefill: PrefillId) -> Self {
        self.0.prefill = prefill.0;
        self
    }

    /// Only that the nodes match, and how fast their link is. This is safe beside traffic.
    pub fn link_only(mut self, link_only: bool) -> Self {
        set_flag(&mut self.0.flags, sys::KVSAFE_PREFLIGHT_LINK, link_only);
        self
    }
}

/// One result of a preflight, or of [`Network::inspect`](crate::Network::inspect).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// Such as `match` or `full_context`; `kvsafe.h` lists them.
    pub name: String,
    /// [`Code::OK`] if it passed.
    pub result: Code,
    /// What was seen, with the numbers.
    pub message: String,
    /// The node that it is about.
    pub prefill: PrefillId,
    /// How long it took.
    pub duration: Duration,
    /// For `link`: what carried the KV.
    pub transport: String,
    /// For `link`: from starting to pull one page until it is verified.
    pub round_trip: Duration,
    /// For `link`: of verified KV.
    pub bytes_per_second: u64,
}

impl Check {
    pub(crate) fn from_raw(raw: &sys::kvsafe_check) -> Self {
        Self {
            name: ffi::string(&raw.name),
            result: Code(raw.result),
            message: ffi::string(&raw.message),
            prefill: PrefillId(raw.prefill),
            duration: Duration::from_millis(raw.duration_ms),
            transport: ffi::string(&raw.transport),
            round_trip: Duration::from_nanos(raw.round_trip_ns),
            bytes_per_second: raw.bytes_per_second,
        }
    }
}

/// A check of a deployment, which finishes if every part passes. Dropping it cancels it.
#[derive(Debug)]
#[must_use = "dropping a preflight cancels it"]
pub struct Preflight {
    tracker: Tracker,
    handle: Owned<sys::kvsafe_preflight>,
}

impl Preflight {
    pub(crate) fn start(
        node: &Node,
        router: &Arc<Router>,
        options: &PreflightOptions,
    ) -> Result<Self> {
        let (handle, tracker) = router.start(|queue, key| {
            Owned::create((), |preflight, error| unsafe {
                sys::kvsafe_preflight_start(node.raw(), &options.0, queue, key, preflight, error)
            })
        })?;
        Ok(Self { tracker, handle })
    }

    waits!(and progress);

    /// The checks that have ended so far.
    pub fn checks(&self) -> Result<Vec<Check>> {
        let (preflight, stride) = (self.handle.raw(), size_of::<sys::kvsafe_check>());
        let checks = ffi::get_array(16, |checks, capacity, count, error| unsafe {
            sys::kvsafe_preflight_get_checks(preflight, checks, capacity, stride, count, error)
        })?;
        Ok(checks.iter().map(Check::from_raw).collect())
    }
}
