//! How an operation ended.

use std::fmt;
use std::time::Duration;

use crate::{ffi, sys, Code, Error, Result};

/// The one end of a request, a transfer or another operation.
///
/// Having ended is not having finished, so match all four. An end that a later library adds counts
/// as `Failed`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the operation may have been rejected, have failed or have been cancelled"]
pub enum Outcome {
    /// It is complete and verified.
    Finished(Report),
    /// The request was not admitted, and never held a page.
    Rejected(Error, Report),
    /// It went wrong. A request's tokens so far are exact, but there are no more.
    Failed(Error, Report),
    /// One side cancelled it.
    Cancelled(Error, Report),
}

impl Outcome {
    /// The report if it has finished, and otherwise the error.
    pub fn into_result(self) -> Result<Report> {
        match self {
            Self::Finished(report) => Ok(report),
            Self::Rejected(error, _) | Self::Failed(error, _) | Self::Cancelled(error, _) => {
                Err(error)
            }
        }
    }

    /// Its totals, however it ended.
    pub fn report(&self) -> &Report {
        match self {
            Self::Finished(report)
            | Self::Rejected(_, report)
            | Self::Failed(_, report)
            | Self::Cancelled(_, report) => report,
        }
    }

    /// Its state's name in lower case, such as `rejected`.
    pub fn name(&self) -> &'static str {
        let state = match self {
            Self::Finished(..) => sys::KVSAFE_STATE_FINISHED,
            Self::Rejected(..) => sys::KVSAFE_STATE_REJECTED,
            Self::Failed(..) => sys::KVSAFE_STATE_FAILED,
            Self::Cancelled(..) => sys::KVSAFE_STATE_CANCELLED,
        };
        // SAFETY: the string is static.
        unsafe { ffi::static_str(sys::kvsafe_state_name(state)) }
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.clone().into_result().err()
    }

    pub(crate) fn from_raw(event: &sys::kvsafe_event) -> Self {
        let report = Report::from_raw(event);
        let error = || ffi::failure(event.reason, event.retryable, &event.message);
        match event.state {
            sys::KVSAFE_STATE_FINISHED => Self::Finished(report),
            sys::KVSAFE_STATE_REJECTED => Self::Rejected(error(), report),
            sys::KVSAFE_STATE_CANCELLED => Self::Cancelled(error(), report),
            _ => Self::Failed(error(), report),
        }
    }

    pub(crate) fn from_error(error: Error) -> Self {
        let empty = Report::from_raw(&Default::default());
        let report = Report { reason: error.code, message: error.message.clone(), ..empty };
        Self::Failed(error, report)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.name(), self.report().message)
    }
}

/// The totals of an operation that has ended. Those that do not apply to it are zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Why it ended. For a request that has finished, [`Code::STOP`] or [`Code::LENGTH`].
    pub reason: Code,
    /// The same in words.
    pub message: String,
    /// Prompt tokens that neither node had to compute.
    pub cached_tokens: u64,
    /// KV bytes that arrived and matched their checksums.
    pub kv_bytes_verified: u64,
    /// What carried them, such as `shm` or `tcp`.
    pub transport: String,
    /// The stop string that finished the request, as an index into those given.
    pub stop_string_index: Option<usize>,
    /// The node's number for the request, as in its log and audit records.
    pub request_id: u64,
    /// As given in the request's options.
    pub trace_id: [u8; 16],
    /// How often it gave up its pages.
    pub preemption_count: u32,
    /// How often it lost its prefill node, and asked another.
    pub retry_count: u32,
    phase_ns: [u64; sys::KVSAFE_MAX_PHASES],
}

impl Report {
    /// How long the request spent in one phase.
    pub fn time_in(&self, phase: Phase) -> Duration {
        Duration::from_nanos(self.phase_ns[phase.0 as usize])
    }

    /// The phases that the request spent time in. They add up to its whole time.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Duration)> + '_ {
        (0..sys::KVSAFE_MAX_PHASES as u32)
            .map(|index| (Phase(index), self.time_in(Phase(index))))
            .filter(|(_, time)| !time.is_zero())
    }

    fn from_raw(event: &sys::kvsafe_event) -> Self {
        Self {
            reason: Code(event.reason),
            message: ffi::string(&event.message),
            cached_tokens: event.cached_tokens,
            kv_bytes_verified: event.kv_bytes_verified,
            transport: ffi::string(&event.transport),
            stop_string_index: (event.stop_string as usize).checked_sub(1),
            request_id: event.request_id,
            trace_id: event.trace_id,
            preemption_count: event.preemption_count,
            retry_count: event.retry_count,
            phase_ns: event.phase_ns,
        }
    }
}

/// Where a request's time went. A later library may give others, which still print by name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Phase(u32);

impl Phase {
    /// Waiting for a prefill node to agree.
    pub const ADMISSION: Self = Self(sys::KVSAFE_PHASE_ADMISSION);
    /// Waiting for its first pages.
    pub const QUEUE: Self = Self(sys::KVSAFE_PHASE_QUEUE);
    /// Its pages are coming back from the offload tier.
    pub const RESTORE: Self = Self(sys::KVSAFE_PHASE_RESTORE);
    /// A prefill node is queueing, computing or sending its prompt.
    pub const HANDOFF: Self = Self(sys::KVSAFE_PHASE_HANDOFF);
    /// This node is computing its prompt, or what it has lost.
    pub const PREFILL: Self = Self(sys::KVSAFE_PHASE_PREFILL);
    /// Making tokens.
    pub const DECODE: Self = Self(sys::KVSAFE_PHASE_DECODE);
    /// It has started, and waits for pages again.
    pub const PREEMPTED: Self = Self(sys::KVSAFE_PHASE_PREEMPTED);
    /// Its logits wait for the host's token mask.
    pub const MASK: Self = Self(sys::KVSAFE_PHASE_MASK);

    /// Its name in lower case, such as `queue`.
    pub fn name(self) -> &'static str {
        // SAFETY: the string is static.
        unsafe { ffi::static_str(sys::kvsafe_phase_name(self.0)) }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl fmt::Debug for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// How much is ready: bytes for loading and transfers, and otherwise prompt tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// So far.
    pub done: u64,
    /// In all, or zero until that is known.
    pub total: u64,
}

impl Progress {
    pub(crate) fn from_raw(event: &sys::kvsafe_event) -> Self {
        Self { done: event.progress, total: event.progress_total }
    }
}
