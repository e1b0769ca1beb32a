//! Passes a queue's events to a host's closure, on a thread where that may block.

use std::os::raw::{c_int, c_short, c_ulong};
use std::os::unix::io::AsRawFd;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::queue::{self, Buffer};
use crate::{ffi, sys, Error, Result};

/// Dropping it waits until the closure has had every event so far.
pub(crate) struct Watcher {
    queue: sys::kvsafe_queue,
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(crate) fn start(receive: impl Fn(&sys::kvsafe_event) + Send + 'static) -> Result<Self> {
        let owned = queue::create()?;
        let queue = owned.raw();
        let events = ffi::get(|fd, error| unsafe { sys::kvsafe_queue_get_fd(queue, fd, error) })?;
        let (stop, stopped) =
            UnixStream::pair().map_err(|cause| Error::io("make a socket pair", cause))?;
        let watch = move || {
            let mut buffer = Buffer::new();
            let mut is_last_round = false;
            while !is_last_round {
                is_last_round = wait_for_either([events, stopped.as_raw_fd()])[1];
                loop {
                    match buffer.poll(owned.raw(), Some(Duration::ZERO)) {
                        Ok([]) => break,
                        Ok(batch) => batch.iter().for_each(|event| {
                            ffi::contain_panic(|| receive(event));
                        }),
                        Err(_) => return,
                    }
                }
            }
        };
        let thread = thread::Builder::new().name("kvsafe-watcher".into()).spawn(watch);
        let thread = thread.map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Self { queue, stop, thread: Some(thread) })
    }

    pub(crate) fn queue(&self) -> sys::kvsafe_queue {
        self.queue
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        // The closure itself may have dropped the node.
        let is_another = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        if let Some(thread) = self.thread.take().filter(is_another) {
            let _ = thread.join();
        }
    }
}

/// Says which descriptors are readable. After a signal, neither may be.
fn wait_for_either(descriptors: [c_int; 2]) -> [bool; 2] {
    #[repr(C)]
    struct PollFd {
        fd: c_int,
        events: c_short,
        revents: c_short,
    }
    extern "C" {
        fn poll(entries: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
    }
    const POLLIN: c_short = 1;

    let mut entries = descriptors.map(|fd| PollFd { fd, events: POLLIN, revents: 0 });
    unsafe { poll(entries.as_mut_ptr(), 2, -1) };
    entries.map(|entry| entry.revents != 0)
}
