//! Devices and their streams.

use std::os::raw::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use crate::ffi::Argument;
use crate::Result;

/// Where a pool's pages are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// In the host's memory.
    #[default]
    Cpu,
    /// On the GPU with this ordinal.
    Cuda(u32),
}

impl Device {
    pub(crate) fn to_argument(self) -> Result<Argument> {
        Argument::new("device", self.to_string())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(ordinal) => write!(formatter, "cuda:{ordinal}"),
        }
    }
}

/// A CUDA stream. Pins and batches keep it alive. Clones are cheap.
///
/// Where one is asked for, `None` is the legacy default stream, and is what host memory takes.
#[derive(Clone)]
pub struct Stream {
    raw: *mut c_void,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: any thread may use a CUDA stream. The library refuses cudaStreamPerThread.
unsafe impl Send for Stream {}
unsafe impl Sync for Stream {}

impl Stream {
    /// Wraps a `cudaStream_t`.
    ///
    /// Drop no pin or batch while its stream is being captured. The library could not release it,
    /// so its pages and its pool's memory would never be freed.
    ///
    /// # Safety
    /// `raw` is a stream, and stays one until `owner` is dropped.
    pub unsafe fn from_raw(raw: *mut c_void, owner: impl Send + Sync + 'static) -> Self {
        Self { raw, _owner: Arc::new(owner) }
    }

    /// The `cudaStream_t`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    pub(crate) fn raw(stream: Option<&Self>) -> *mut c_void {
        stream.map_or(ptr::null_mut(), Self::as_raw)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stream").field(&self.raw).finish()
    }
}
