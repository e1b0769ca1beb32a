//! Ownership of the library's handles.

use std::mem::ManuallyDrop;
use std::{fmt, ptr, thread};

use crate::ffi::{self, ErrorOut};
use crate::{log, sys, Result};

pub(crate) trait Handle: Copy + Default + fmt::Debug + Send + 'static {
    const RELEASE: unsafe extern "C" fn(Self, ErrorOut) -> sys::kvsafe_code;
}

macro_rules! handles {
    ($($handle:ident => $release:ident,)*) => {$(
        impl Handle for sys::$handle {
            const RELEASE: unsafe extern "C" fn(Self, ErrorOut) -> sys::kvsafe_code = sys::$release;
        }
    )*};
}

handles! {
    kvsafe_queue => kvsafe_queue_release,
    kvsafe_scope => kvsafe_scope_release,
    kvsafe_tokenizer => kvsafe_tokenizer_release,
    kvsafe_node => kvsafe_node_release,
    kvsafe_bias => kvsafe_bias_release,
    kvsafe_stops => kvsafe_stops_release,
    kvsafe_request => kvsafe_request_release,
    kvsafe_preflight => kvsafe_preflight_release,
    kvsafe_pool => kvsafe_pool_release,
    kvsafe_lease => kvsafe_lease_release,
    kvsafe_pin => kvsafe_pin_release,
    kvsafe_seal => kvsafe_seal_release,
    kvsafe_batch => kvsafe_batch_release,
    kvsafe_endpoint => kvsafe_endpoint_release,
    kvsafe_transfer => kvsafe_transfer_release,
}

/// A handle, and what the library may use while it lives.
///
/// `K` is dropped only after the library has confirmed the release. It is owned, never borrowed,
/// so forgetting a handle leaks it too, and cannot leave the library with a dangling pointer.
pub(crate) struct Owned<H: Handle, K: Send + 'static = ()> {
    raw: H,
    kept: ManuallyDrop<K>,
}

impl<H: Handle, K: Send + 'static> Owned<H, K> {
    pub(crate) fn create(
        kept: K,
        function: impl FnOnce(*mut H, ErrorOut) -> sys::kvsafe_code,
    ) -> Result<Self> {
        Ok(Self { raw: ffi::get(function)?, kept: ManuallyDrop::new(kept) })
    }

    pub(crate) fn raw(&self) -> H {
        self.raw
    }

    pub(crate) fn kept(&self) -> &K {
        &self.kept
    }

    pub(crate) fn kept_mut(&mut self) -> &mut K {
        &mut self.kept
    }

    /// For a handle that another call has released.
    pub(crate) fn disown(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is not used again, and is not dropped.
        unsafe { ManuallyDrop::drop(&mut this.kept) }
    }
}

impl<H: Handle, K: Send + 'static> Drop for Owned<H, K> {
    fn drop(&mut self) {
        let raw = self.raw;
        let release = move || unsafe { H::RELEASE(raw, ptr::null_mut()) } == sys::KVSAFE_OK;
        // SAFETY: the field is not used again.
        let kept = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.kept) });
        if !log::is_in_sink() && release() {
            return drop(ManuallyDrop::into_inner(kept));
        }
        // A log sink can release nothing, and a runner cannot release its node.
        on_another_thread(move || {
            if release() {
                drop(ManuallyDrop::into_inner(kept));
            }
        });
    }
}

impl<H: Handle, K: Send + 'static> fmt::Debug for Owned<H, K> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(formatter)
    }
}

/// For a release that this thread may not make. If no thread can be started, the thing leaks.
pub(crate) fn on_another_thread(release: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().name("kvsafe-release".into()).spawn(release);
}
