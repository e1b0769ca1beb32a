//! What everything that ends later has in common.

use crate::ffi::{self, ErrorOut};
use crate::mailbox::Mailbox;
use crate::pool::SharedPool;
use crate::router::Tracker;
use crate::{log, sys, Outcome, Result};

pub(crate) fn outcome(mailbox: &mut Mailbox) -> Option<Outcome> {
    mailbox.outcome.as_deref().cloned()
}

/// Defines the ways to wait, for a type with a `tracker`.
macro_rules! waits {
    () => {
        /// Blocks until the end, and gives it, whatever it is.
        pub fn wait(&mut self) -> crate::Outcome {
            self.tracker.wait(crate::operation::outcome)
        }

        /// As [`wait`](Self::wait), but gives `None` after `timeout`, and the operation goes on.
        /// With a timeout of zero it never blocks.
        #[must_use = "the operation may have been rejected, have failed or have been cancelled"]
        pub fn wait_timeout(&mut self, timeout: std::time::Duration) -> Option<crate::Outcome> {
            self.tracker.wait_timeout(timeout, crate::operation::outcome)
        }

        /// As [`wait`](Self::wait), on any executor. Dropping the future loses nothing.
        pub async fn wait_async(&mut self) -> crate::Outcome {
            self.tracker.wait_async(crate::operation::outcome).await
        }
    };
    (and progress) => {
        waits!();

        /// How much is ready. It never blocks.
        pub fn progress(&self) -> crate::Progress {
            self.tracker.peek(|mailbox| mailbox.progress)
        }
    };
}

/// Defines the ways to cancel, for a type whose `handle` is this kind of [`Target`].
macro_rules! cancels {
    ($target:ident) => {
        /// Ends it on both sides. Does nothing if it has ended.
        pub fn cancel(&self) {
            self.canceller().cancel();
        }

        /// For cancelling it while another thread or task waits for it.
        pub fn canceller(&self) -> crate::Canceller {
            crate::Canceller(crate::operation::Target::$target(self.handle.raw()))
        }
    };
}

pub(crate) use {cancels, waits};

/// A check of KV or of tags that ends later. It goes on if this is dropped.
#[derive(Debug)]
#[must_use = "the check may fail"]
pub struct Verification {
    tracker: Tracker,
}

impl Verification {
    pub(crate) fn start(
        pool: &SharedPool,
        function: impl FnOnce(sys::kvsafe_queue, u64, ErrorOut) -> sys::kvsafe_code,
    ) -> Result<Self> {
        let router = &pool.kept().router;
        let ((), tracker) =
            router.start(|queue, key| ffi::call(|error| function(queue, key, error)))?;
        Ok(Self { tracker })
    }

    waits!();
}

/// Cancels a request or a transfer from another thread or task. It does not keep it alive.
#[derive(Clone, Debug)]
pub struct Canceller(pub(crate) Target);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Request(sys::kvsafe_request),
    Transfer(sys::kvsafe_transfer),
}

impl Canceller {
    /// Ends it on both sides. Does nothing if it has ended, or has been dropped.
    pub fn cancel(&self) {
        log::assert_not_in_sink();
        // It fails only for a handle that has been released, which cancels too.
        let _ = ffi::call(|error| match self.0 {
            Target::Request(request) => unsafe { sys::kvsafe_request_cancel(request, error) },
            Target::Transfer(transfer) => unsafe { sys::kvsafe_transfer_cancel(transfer, error) },
        });
    }
}
