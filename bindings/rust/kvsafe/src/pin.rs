//! Pins, which keep pages from reuse while kernels or a transport use them.

use std::ops::Range;
use std::os::raw::c_void;

use crate::ffi::{self, ErrorOut};
use crate::handle::Owned;
use crate::pool::SharedPool;
use crate::{sys, Lease, Region, Result, Stream, Verification};

/// A pin ends on its stream, which must exist until then.
pub(crate) type Pin = Owned<sys::kvsafe_pin, (SharedPool, Option<Stream>)>;

pub(crate) fn create(
    pool: &SharedPool,
    stream: Option<&Stream>,
    function: impl FnOnce(*mut c_void, *mut sys::kvsafe_pin, ErrorOut) -> sys::kvsafe_code,
) -> Result<Pin> {
    let kept = (pool.clone(), stream.cloned());
    Owned::create(kept, |pin, error| function(Stream::raw(stream), pin, error))
}

fn commit(pin: Pin) -> Result<()> {
    ffi::call(|error| unsafe { sys::kvsafe_pin_commit(pin.raw(), error) })?;
    pin.disown();
    Ok(())
}

impl Lease {
    /// Keeps its pages from reuse while something reads them.
    pub fn pin_read(&self, stream: Option<&Stream>) -> Result<ReadPin> {
        create(self.pool(), stream, |stream, pin, error| unsafe {
            sys::kvsafe_pin_read(self.raw(), stream, pin, error)
        })
        .map(|pin| ReadPin { _pin: pin })
    }

    /// Reserves unwritten slots for a kernel. The region starts a page, or follows a written slot.
    pub fn pin_write(&self, region: Region, stream: Option<&Stream>) -> Result<WritePin> {
        let region = region.to_raw()?;
        create(self.pool(), stream, |stream, pin, error| unsafe {
            sys::kvsafe_pin_write(self.raw(), &region, stream, pin, error)
        })
        .map(WritePin)
    }

    /// Reserves unwritten slots for KV from the host's own transport, or from several ranks. The
    /// region starts a block.
    pub fn pin_receive(&self, region: Region, stream: Option<&Stream>) -> Result<ReceivePin> {
        let region = region.to_raw()?;
        create(self.pool(), stream, |stream, pin, error| unsafe {
            sys::kvsafe_pin_receive(self.raw(), &region, stream, pin, error)
        })
        .map(ReceivePin)
    }
}

/// Lets the host read a lease's written slots, until it is dropped and its stream has got that far.
#[derive(Debug)]
#[must_use = "dropping a pin lets its pages be reused"]
pub struct ReadPin {
    _pin: Pin,
}

/// Lets the host's kernels write some slots. If it is dropped, they stay unreadable.
#[derive(Debug)]
#[must_use = "its slots stay unreadable unless it is committed"]
pub struct WritePin(pub(crate) Pin);

impl WritePin {
    /// Declares that these planes are written, or will be by the work now on the pin's stream. They
    /// can then be sealed, and move while later layers are computed.
    pub fn advance(&self, planes: Range<u32>) -> Result<()> {
        let (first, count) = (planes.start, planes.end.saturating_sub(planes.start));
        ffi::call(|error| unsafe { sys::kvsafe_pin_advance(self.0.raw(), first, count, error) })
    }

    /// Declares the same of every plane, which makes the slots readable and no longer writable.
    pub fn commit(self) -> Result<()> {
        commit(self.0)
    }
}

/// Lets KV from other nodes into some slots. If it is dropped, they stay unreadable.
///
/// Keep it until the host's transport reports completion or a fence. A timeout is neither.
#[derive(Debug)]
#[must_use = "its slots stay unreadable unless it is committed"]
pub struct ReceivePin(Pin);

impl ReceivePin {
    pub(crate) fn raw(&self) -> sys::kvsafe_pin {
        self.0.raw()
    }

    /// Checks what the host's own transport has written against a sender's
    /// [manifest](crate::Seal::manifest). Any failure spoils the pin.
    pub fn verify(&self, manifest: &[u8]) -> Result<Verification> {
        let (bytes, size) = (manifest.as_ptr().cast(), manifest.len());
        Verification::start(&self.0.kept().0, |queue, key, error| unsafe {
            sys::kvsafe_pin_verify(self.raw(), bytes, size, queue, key, error)
        })
    }

    /// Passes if every block has arrived exactly once, and been verified. Commit on all ranks if it
    /// passes on all, and otherwise drop the pin on all.
    pub fn verdict(&self) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_pin_get_verdict(self.raw(), error) })
    }

    /// Makes the slots readable, if the [`verdict`](Self::verdict) passes.
    pub fn commit(self) -> Result<()> {
        commit(self.0)
    }
}
