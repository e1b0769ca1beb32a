//! Tag checks on a GPU, for the very tables that a kernel will read.

use std::mem::size_of;

use crate::handle::Owned;
use crate::pool::SharedPool;
use crate::{ffi, sys, Code, Pool, Result, Row, Stream, Verification};

/// Does on a GPU what [`Lease::check`](crate::Lease::check) does on the host.
///
/// Each step is a round: begin it, check the tables, enqueue attention, and end it. Emit no token
/// of the step until its verdicts are known.
#[derive(Debug)]
pub struct Batch {
    handle: Owned<sys::kvsafe_batch, (SharedPool, Option<Stream>)>,
    max_rows: usize,
}

impl Batch {
    /// Makes a batch of 1 to 65,536 rows, for a pool on a GPU. Blocks while it sets up. The pool
    /// needs a page beyond its context, for zeros.
    pub fn new(pool: &Pool, max_rows: usize) -> Result<Self> {
        let handle = Owned::create((pool.0.clone(), None), |batch, error| unsafe {
            sys::kvsafe_batch_create(pool.0.raw(), max_rows, batch, error)
        })?;
        Ok(Self { handle, max_rows })
    }

    /// Begins a round: pins the leases, and tells the device what each expects. At most 16 earlier
    /// rounds may have verdicts that are not yet taken.
    pub fn begin(&mut self, rows: &[Row<'_>], stream: Option<&Stream>) -> Result<()> {
        let (batch, stride) = (self.handle.raw(), size_of::<Row<'_>>());
        let (first, count) = (rows.as_ptr().cast(), rows.len());
        // SAFETY: `Row` is transparent, and the stream is kept until another round has begun.
        ffi::call(|error| unsafe {
            sys::kvsafe_batch_begin(batch, first, count, stride, Stream::raw(stream), error)
        })?;
        self.handle.kept_mut().1 = stream.cloned();
        Ok(())
    }

    /// Enqueues a kernel that checks a group's tables against the round that is current when it
    /// runs, so it may be captured in a graph. Each row that fails is pointed at the page of zeros.
    ///
    /// # Safety
    /// Whenever the kernel runs, `tables` is `max_rows` rows of `row_entries` each on the device,
    /// which it may read and write. A graph runs it only during a round of this batch.
    pub unsafe fn check(
        &self,
        group: u32,
        tables: *mut u32,
        row_entries: usize,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let (batch, stream) = (self.handle.raw(), Stream::raw(stream));
        ffi::call(|error| unsafe {
            sys::kvsafe_batch_check(batch, group, tables, row_entries, stream, error)
        })
    }

    /// Ends the round once its stream's work so far is done. It finishes if every row has passed in
    /// every group. One that was not checked has failed.
    pub fn end(&mut self) -> Result<Verification> {
        Verification::start(&self.handle.kept().0, |queue, key, error| unsafe {
            sys::kvsafe_batch_end(self.handle.raw(), queue, key, error)
        })
    }

    /// A code for each row of the oldest round that has ended. Call it once for each round.
    pub fn take_verdicts(&mut self) -> Result<Vec<Code>> {
        let verdicts = ffi::get_array(self.max_rows, |verdicts, capacity, count, error| unsafe {
            sys::kvsafe_batch_take_verdicts(self.handle.raw(), verdicts, capacity, count, error)
        })?;
        Ok(verdicts.into_iter().map(Code).collect())
    }
}
