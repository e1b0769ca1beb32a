//! One request's pages.

use std::ops::RangeBounds;

use crate::handle::Owned;
use crate::pool::SharedPool;
use crate::region::Span;
use crate::{ffi, settings, sys, Pool, Result, Scope, Stream};

/// A table's entry for a page behind a window, which the lease does not hold.
pub const NO_PAGE: u32 = sys::KVSAFE_NO_PAGE;

/// One request's pages. When it is dropped they come back, once no pin, seal or pull holds them.
#[derive(Debug)]
#[must_use = "dropping a lease gives up its pages"]
pub struct Lease(Owned<sys::kvsafe_lease, SharedPool>);

impl Pool {
    /// Admits a prompt, and claims pages for all of it or for none. Where the host picks the pages,
    /// it starts with none. KV verifies only in a lease with the same scope and tokens.
    pub fn claim(&self, prompt: &[u32], scope: Option<&Scope>) -> Result<Lease> {
        let (pool, scope) = (self.0.raw(), Scope::raw(scope));
        Owned::create(self.0.clone(), |lease, error| unsafe {
            sys::kvsafe_lease_claim(pool, scope, prompt.as_ptr(), prompt.len(), lease, error)
        })
        .map(Lease)
    }

    /// For a preflight's source: claims a made-up prompt, by default of the whole context, and
    /// fills it with a pattern. Move it as a request's KV would be moved.
    pub fn claim_source_probe(
        &self,
        token_count: Option<u64>,
        stream: Option<&Stream>,
    ) -> Result<Lease> {
        self.claim_probe(token_count, sys::KVSAFE_PROBE_FILL, stream)
    }

    /// For a preflight's destination: claims the same made-up prompt, unwritten.
    pub fn claim_destination_probe(&self, token_count: Option<u64>) -> Result<Lease> {
        self.claim_probe(token_count, 0, None)
    }

    fn claim_probe(
        &self,
        count: Option<u64>,
        flags: u32,
        stream: Option<&Stream>,
    ) -> Result<Lease> {
        let (count, stream) = (settings::optional("token_count", count)?, Stream::raw(stream));
        Owned::create(self.0.clone(), |lease, error| unsafe {
            sys::kvsafe_lease_claim_probe(self.0.raw(), count, flags, stream, lease, error)
        })
        .map(Lease)
    }
}

impl Lease {
    pub(crate) fn raw(&self) -> sys::kvsafe_lease {
        self.0.raw()
    }

    pub(crate) fn pool(&self) -> &SharedPool {
        self.0.kept()
    }

    /// A group's page table.
    pub fn pages(&self, group: u32) -> Result<Vec<u32>> {
        ffi::get_array(256, |pages, capacity, count, error| unsafe {
            sys::kvsafe_lease_get_pages(self.raw(), group, pages, capacity, count, error)
        })
    }

    /// Checks the page table that a kernel is about to use: that every page is this lease's, at
    /// that place, and that the first `position_count` positions are readable.
    pub fn check(&self, group: u32, pages: &[u32], position_count: u64) -> Result<()> {
        let (first, count) = (pages.as_ptr(), pages.len());
        ffi::call(|error| unsafe {
            sys::kvsafe_lease_check(self.raw(), group, first, count, position_count, error)
        })
    }

    /// Claims pages until it holds `position_count` positions. Not if the host picks the pages.
    pub fn grow(&self, position_count: u64) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_lease_grow(self.raw(), position_count, error) })
    }

    /// Makes the positions from `position_count` on unwritten again. Their pages stay. It cannot
    /// cut one whose token was named by [`add_tokens`](Self::add_tokens).
    pub fn truncate(&self, position_count: u64) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_lease_truncate(self.raw(), position_count, error) })
    }

    /// Counts what can still touch its pages. At zero, dropping it frees them at once.
    pub fn pin_count(&self) -> Result<u64> {
        ffi::get(|count, error| unsafe {
            sys::kvsafe_lease_get_pin_count(self.raw(), count, error)
        })
    }
}

/// For a pool whose [host picks the pages](crate::PoolConfig::host_picks_pages). Each of these
/// changes one group's table, wholly or not at all.
impl Lease {
    /// Appends free pages to a table, and on `stream` zeroes those that last served another scope.
    pub fn add_pages(&self, group: u32, pages: &[u32], stream: Option<&Stream>) -> Result<()> {
        self.add(group, pages, 0, stream)
    }

    /// As [`add_pages`](Self::add_pages), for pages that a transfer is about to fill. They are
    /// zeroed only if it fails, or if a kernel is the first to write them.
    pub fn add_incoming_pages(
        &self,
        group: u32,
        pages: &[u32],
        stream: Option<&Stream>,
    ) -> Result<()> {
        self.add(group, pages, sys::KVSAFE_PAGES_INCOMING, stream)
    }

    fn add(&self, group: u32, pages: &[u32], flags: u32, stream: Option<&Stream>) -> Result<()> {
        let (first, count, stream) = (pages.as_ptr(), pages.len(), Stream::raw(stream));
        ffi::call(|error| unsafe {
            sys::kvsafe_lease_add_pages(self.raw(), group, first, count, flags, stream, error)
        })
    }

    /// For a prefix-cache hit: makes these full pages the first of a table, to be read only. Each
    /// must have been claimed for that place, in the same scope, with the same tokens so far.
    pub fn share_pages(&self, group: u32, pages: &[u32]) -> Result<()> {
        ffi::call(|error| unsafe {
            sys::kvsafe_lease_share_pages(self.raw(), group, pages.as_ptr(), pages.len(), error)
        })
    }

    /// Gives up a table's entries outside `keep`. Those before it must be behind the group's
    /// window, and those after it unwritten and not shared.
    pub fn trim_pages(&self, group: u32, keep: impl RangeBounds<usize>) -> Result<()> {
        let keep = Span::new(&keep, |index| index as u128);
        let narrow = |index: u128| index.try_into().unwrap_or(usize::MAX);
        let (first, end) = (narrow(keep.start), keep.end.map_or(usize::MAX, narrow));
        ffi::call(|error| unsafe {
            sys::kvsafe_lease_trim_pages(self.raw(), group, first, end, error)
        })
    }

    /// Appends tokens of the reply, once they are final and rejected drafts have been truncated, so
    /// that their pages can be shared later.
    pub fn add_tokens(&self, tokens: &[u32]) -> Result<()> {
        ffi::call(|error| unsafe {
            sys::kvsafe_lease_add_tokens(self.raw(), tokens.as_ptr(), tokens.len(), error)
        })
    }
}
