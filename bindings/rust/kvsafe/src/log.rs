//! A host's log sink.

// Clippy 1.63 mistakes a `const` thread-local for one.
#![allow(clippy::declare_interior_mutable_const)]

use std::cell::Cell;
use std::ffi::CStr;
use std::os::raw::{c_char, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

use crate::{ffi, sys};

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Something has stopped working.
    Error,
    /// Something went wrong, and was contained.
    Warning,
    /// All else.
    Info,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        })
    }
}

type Sink = Box<dyn Fn(Level, &str) + Send + Sync>;

/// Keep a clone until the node or endpoint has been released.
#[derive(Clone, Default)]
pub(crate) struct Log(Option<Arc<Sink>>);

impl Log {
    pub(crate) fn new(sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(Box::new(sink))))
    }

    pub(crate) fn as_raw(&self) -> (sys::kvsafe_log_sink, *mut c_void) {
        match &self.0 {
            Some(sink) => (Some(write_line), Arc::as_ptr(sink) as *mut c_void),
            None => (None, ptr::null_mut()),
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}

pub(crate) const CALLED_FROM_SINK: &str = "a log sink must not call kvsafe";

thread_local!(static IS_IN_SINK: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is running a sink, and so must not call the library.
pub(crate) fn is_in_sink() -> bool {
    IS_IN_SINK.with(Cell::get)
}

/// For a call that has no way to fail. The panic goes no further than the sink.
pub(crate) fn assert_not_in_sink() {
    assert!(!is_in_sink(), "{CALLED_FROM_SINK}");
}

unsafe extern "C" fn write_line(context: *mut c_void, level: u32, message: *const c_char) {
    // SAFETY: the context is from `as_raw`, whose `Log` outlives the node or endpoint.
    let (sink, message) = unsafe { (&*context.cast::<Sink>(), CStr::from_ptr(message)) };
    let level = match level {
        sys::KVSAFE_LOG_ERROR => Level::Error,
        sys::KVSAFE_LOG_WARNING => Level::Warning,
        _ => Level::Info,
    };
    IS_IN_SINK.with(|flag| flag.set(true));
    ffi::contain_panic(|| sink(level, &message.to_string_lossy()));
    IS_IN_SINK.with(|flag| flag.set(false));
}
