//! The library's event queue.

use std::mem::size_of;
use std::time::Duration;

use crate::handle::Owned;
use crate::{ffi, settings, sys, Result};

pub(crate) type Queue = Owned<sys::kvsafe_queue>;

pub(crate) fn create() -> Result<Queue> {
    Owned::create((), |queue, error| unsafe { sys::kvsafe_queue_create(queue, error) })
}

/// Room for the events of one poll.
pub(crate) struct Buffer(Vec<sys::kvsafe_event>);

impl Buffer {
    pub(crate) const CAPACITY: usize = 64;

    pub(crate) fn new() -> Self {
        Self(vec![Default::default(); Self::CAPACITY])
    }

    /// May return before a very long `timeout`.
    pub(crate) fn poll(
        &mut self,
        queue: sys::kvsafe_queue,
        timeout: Option<Duration>,
    ) -> Result<&[sys::kvsafe_event]> {
        let timeout_ms =
            timeout.map_or(-1, |time| settings::milliseconds(time).try_into().unwrap_or(i32::MAX));
        let (events, stride) = (self.0.as_mut_ptr(), size_of::<sys::kvsafe_event>());
        let count = ffi::get(|count, error| unsafe {
            sys::kvsafe_queue_poll(queue, events, Self::CAPACITY, stride, count, timeout_ms, error)
        })?;
        Ok(&self.0[..count])
    }
}
