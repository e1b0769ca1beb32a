//! Guards a whole step of a host's engine with one call.

use std::marker::PhantomData;
use std::mem::size_of;
use std::{fmt, ptr};

use crate::{pin, sys, Code, Error, Lease, Pool, Result, Stream, WritePin};

/// One request in a step, or in a round of a [`Batch`](crate::Batch).
#[derive(Clone, Copy, Debug)]
#[must_use]
#[repr(transparent)]
pub struct Row<'a>(sys::kvsafe_row, PhantomData<&'a Lease>);

impl<'a> Row<'a> {
    /// The first `position_count` positions must be readable already, and the step writes
    /// `token_count` more.
    pub fn new(lease: &'a Lease, position_count: u64, token_count: u64) -> Self {
        let mut row = Self::padding(token_count);
        (row.0.lease, row.0.position_count) = (lease.raw(), position_count);
        row
    }

    /// Tokens of no request, which go to a negative slot or a reserved page. Only for a step.
    pub fn padding(token_count: u64) -> Self {
        let mut raw = sys::kvsafe_row::default();
        raw.token_count = token_count;
        Self(raw, PhantomData)
    }

    /// The entries of each table that a kernel may use, if more than hold the row's positions.
    pub fn page_count(mut self, page_count: u64) -> Self {
        self.0.page_count = page_count;
        self
    }
}

/// What a step's kernels are given for one group.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tables<'a> {
    pages: &'a [u32],
    row_entries: usize,
    slots: Option<&'a [i64]>,
}

impl<'a> Tables<'a> {
    /// A page table for each row, `row_entries` entries apart.
    pub fn new(pages: &'a [u32], row_entries: usize) -> Self {
        Self { pages, row_entries, slots: None }
    }

    /// The slot mapping, if the kernels have one: where each token is written, row after row, as
    /// its page times `page_tokens` plus its slot.
    pub fn slots(self, slots: &'a [i64]) -> Self {
        Self { slots: Some(slots), ..self }
    }

    fn to_raw(self, row_count: usize) -> Result<sys::kvsafe_step_tables> {
        let Self { pages, row_entries, slots } = self;
        if pages.len() < row_count.saturating_mul(row_entries) {
            return Err(Error::invalid(format!(
                "{} entries are too few for {row_count} page tables of {row_entries}",
                pages.len()
            )));
        }
        let mut raw = sys::kvsafe_step_tables::default();
        (raw.pages, raw.row_entries) = (pages.as_ptr(), row_entries);
        (raw.slots, raw.slot_count) =
            slots.map_or((ptr::null(), 0), |all| (all.as_ptr(), all.len()));
        Ok(raw)
    }
}

/// Why [`Pool::pin_step`] pinned nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepError {
    /// What is wrong with the first wrong row, or with the call.
    pub error: Error,
    /// A code for each row: end the requests whose code is not [`Code::OK`], and call again without
    /// them. Empty if no row is to blame.
    pub verdicts: Vec<Code>,
}

impl fmt::Display for StepError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl std::error::Error for StepError {}

impl From<StepError> for Error {
    fn from(step: StepError) -> Self {
        step.error
    }
}

impl Pool {
    /// Guards one step of 1 to 65,536 rows, with one [`Tables`] for each group. It checks every
    /// table, and that each token goes to its own lease's next slot. Then it pins the leases, and
    /// reserves the slots.
    pub fn pin_step(
        &self,
        rows: &[Row<'_>],
        tables: &[Tables<'_>],
        stream: Option<&Stream>,
    ) -> Result<WritePin, StepError> {
        let mut verdicts = vec![Code::OK; rows.len()];
        let tables: Result<Vec<_>> = tables.iter().map(|group| group.to_raw(rows.len())).collect();
        // SAFETY: `Row` and `Code` are transparent, and each group has a table for every row.
        let pinned = tables.and_then(|tables| {
            pin::create(&self.0, stream, |stream, pin, error| unsafe {
                sys::kvsafe_pin_step(
                    self.0.raw(),
                    rows.as_ptr().cast(),
                    rows.len(),
                    size_of::<Row<'_>>(),
                    tables.as_ptr(),
                    tables.len(),
                    size_of::<sys::kvsafe_step_tables>(),
                    stream,
                    verdicts.as_mut_ptr().cast(),
                    pin,
                    error,
                )
            })
        });
        pinned.map(WritePin).map_err(|error| {
            if verdicts.iter().all(|&verdict| verdict == Code::OK) {
                verdicts.clear();
            }
            StepError { error, verdicts }
        })
    }
}
