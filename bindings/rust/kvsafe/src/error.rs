//! Codes and errors.

use std::fmt;

use crate::{ffi, sys};

/// The result of a call into the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, or why an operation ended.
///
/// Match it against its constants. A later library may give others, which still print by name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Code(pub(crate) sys::kvsafe_code);

impl Code {
    /// Nothing is wrong.
    pub const OK: Self = Self(sys::KVSAFE_OK);
    /// A request finished on a stop token or a stop string.
    pub const STOP: Self = Self(sys::KVSAFE_STOP);
    /// A request finished at `max_tokens`, or with its context full.
    pub const LENGTH: Self = Self(sys::KVSAFE_LENGTH);

    /// An argument or an option is out of range.
    pub const INVALID_ARGUMENT: Self = Self(sys::KVSAFE_E_INVALID_ARGUMENT);
    /// An object belongs to another pool, or to the parent of a `fork`.
    pub const INVALID_HANDLE: Self = Self(sys::KVSAFE_E_INVALID_HANDLE);
    /// The call is valid, but not now.
    pub const INVALID_STATE: Self = Self(sys::KVSAFE_E_INVALID_STATE);
    /// A result does not fit its buffer.
    pub const BUFFER_TOO_SMALL: Self = Self(sys::KVSAFE_E_BUFFER_TOO_SMALL);
    /// This library or this machine cannot do it.
    pub const UNSUPPORTED: Self = Self(sys::KVSAFE_E_UNSUPPORTED);
    /// The host or the device has run out of memory.
    pub const OUT_OF_MEMORY: Self = Self(sys::KVSAFE_E_OUT_OF_MEMORY);
    /// The system refused: a missing file, a port in use.
    pub const IO: Self = Self(sys::KVSAFE_E_IO);
    /// A checkpoint's file is damaged or inconsistent.
    pub const CHECKPOINT: Self = Self(sys::KVSAFE_E_CHECKPOINT);
    /// A bug, or a node or endpoint that has stopped for good.
    pub const INTERNAL: Self = Self(sys::KVSAFE_E_INTERNAL);

    /// The prompt is empty, or has a token id out of range.
    pub const INVALID_PROMPT: Self = Self(sys::KVSAFE_E_INVALID_PROMPT);
    /// The prompt is longer than a node's context.
    pub const CONTEXT_EXCEEDED: Self = Self(sys::KVSAFE_E_CONTEXT_EXCEEDED);
    /// The pool could not hold it, even when empty.
    pub const POOL_TOO_SMALL: Self = Self(sys::KVSAFE_E_POOL_TOO_SMALL);
    /// The pool cannot hold it now.
    pub const POOL_FULL: Self = Self(sys::KVSAFE_E_POOL_FULL);
    /// A queue is at its limit.
    pub const OVERLOADED: Self = Self(sys::KVSAFE_E_OVERLOADED);
    /// The node or endpoint is draining, or has been dropped.
    pub const SHUTTING_DOWN: Self = Self(sys::KVSAFE_E_SHUTTING_DOWN);
    /// The prompt is longer than its tenant may hold.
    pub const QUOTA_EXCEEDED: Self = Self(sys::KVSAFE_E_QUOTA_EXCEEDED);

    /// One side cancelled it.
    pub const CANCELLED: Self = Self(sys::KVSAFE_E_CANCELLED);
    /// Its time ran out.
    pub const DEADLINE: Self = Self(sys::KVSAFE_E_DEADLINE);
    /// A page's tag does not match the request that would read it.
    pub const OWNERSHIP: Self = Self(sys::KVSAFE_E_OWNERSHIP);
    /// KV is missing, or does not match its checksum.
    pub const INTEGRITY: Self = Self(sys::KVSAFE_E_INTEGRITY);
    /// The runner has failed, or the device that the pool is on.
    pub const RUNNER: Self = Self(sys::KVSAFE_E_RUNNER);
    /// The ticket is used, expired, or for another request.
    pub const TICKET: Self = Self(sys::KVSAFE_E_TICKET);
    /// A token mask allowed nothing, did not come, or could not be made.
    pub const GRAMMAR: Self = Self(sys::KVSAFE_E_GRAMMAR);

    /// The peer cannot be reached, died or fell silent.
    pub const PEER_UNAVAILABLE: Self = Self(sys::KVSAFE_E_PEER_UNAVAILABLE);
    /// The peer does not hold the cluster key.
    pub const AUTHENTICATION: Self = Self(sys::KVSAFE_E_AUTHENTICATION);
    /// The peer has another model, KV format or protocol.
    pub const MISMATCH: Self = Self(sys::KVSAFE_E_MISMATCH);
    /// The peer sent something that makes no sense.
    pub const PROTOCOL: Self = Self(sys::KVSAFE_E_PROTOCOL);

    /// Its name in lower case, such as `context_exceeded`.
    pub fn name(self) -> &'static str {
        // SAFETY: the string is static.
        unsafe { ffi::static_str(sys::kvsafe_code_name(self.0)) }
    }

    /// Its number in the C ABI.
    pub fn as_raw(self) -> i32 {
        self.0
    }

    /// For a runner's failure, which must not pass for success whatever code it was given.
    pub(crate) fn as_runner_failure(self) -> sys::kvsafe_code {
        if self.0 < sys::KVSAFE_E_INVALID_ARGUMENT {
            sys::KVSAFE_E_RUNNER
        } else {
            self.0
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self}({})", self.0)
    }
}

/// A call that failed, or an operation that did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) code: Code,
    pub(crate) retryable: bool,
    pub(crate) message: String,
}

impl Error {
    /// Makes an error that is not retryable, as for [`Runner::attach`](crate::Runner::attach).
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, retryable: false, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::INVALID_ARGUMENT, message)
    }

    pub(crate) fn io(action: &str, cause: std::io::Error) -> Self {
        Self::new(Code::IO, format!("cannot {action}: {cause}"))
    }

    /// What kind of failure it is.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Whether starting afresh may succeed.
    pub fn is_retryable(&self) -> bool {
        self.retryable
    }

    /// What happened, with the numbers.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.message.is_empty() { self.code.name() } else { &self.message })
    }
}

impl std::error::Error for Error {}
