//! Checksummed slots.

use std::time::Duration;

use crate::handle::Owned;
use crate::operation::outcome;
use crate::pool::SharedPool;
use crate::router::Tracker;
use crate::{ffi, sys, Lease, Region, Result, Stream};

impl Lease {
    /// Checksums written slots of the prompt. The region starts a block.
    pub fn seal(&self, region: Region, stream: Option<&Stream>) -> Result<Sealing> {
        let (region, stream) = (region.to_raw()?, Stream::raw(stream));
        let (handle, tracker) = self.pool().kept().router.start(|queue, key| {
            Owned::create(self.pool().clone(), |seal, error| unsafe {
                sys::kvsafe_seal_create(self.raw(), &region, stream, queue, key, seal, error)
            })
        })?;
        Ok(Sealing { tracker, seal: Seal(handle) })
    }
}

/// A seal whose checksums may not be ready. For host memory they are.
#[derive(Debug)]
#[must_use = "wait for the seal"]
pub struct Sealing {
    tracker: Tracker,
    seal: Seal,
}

impl Sealing {
    /// Whether [`wait`](Self::wait) would return at once, with the seal or with an error.
    pub fn is_ready(&mut self) -> bool {
        self.tracker.wait_timeout(Duration::ZERO, outcome).is_some()
    }

    /// Blocks until the checksums are taken.
    pub fn wait(mut self) -> Result<Seal> {
        self.tracker.wait(outcome).into_result()?;
        Ok(self.seal)
    }

    /// As [`wait`](Self::wait), on any executor.
    pub async fn wait_async(mut self) -> Result<Seal> {
        self.tracker.wait_async(outcome).await.into_result()?;
        Ok(self.seal)
    }
}

/// Checksummed slots, which it pins. An offer that it was added to keeps them pinned.
#[derive(Debug)]
#[must_use = "dropping a seal lets its pages be reused"]
pub struct Seal(Owned<sys::kvsafe_seal, SharedPool>);

impl Seal {
    pub(crate) fn raw(&self) -> sys::kvsafe_seal {
        self.0.raw()
    }

    /// For [`ReceivePin::verify`](crate::ReceivePin::verify) on the other side. Keep the seal until
    /// the host's transport has stopped reading.
    pub fn manifest(&self) -> Result<Vec<u8>> {
        ffi::get_array(4096, |manifest: *mut u8, capacity, size, error| unsafe {
            sys::kvsafe_seal_get_manifest(self.raw(), manifest.cast(), capacity, size, error)
        })
    }
}
