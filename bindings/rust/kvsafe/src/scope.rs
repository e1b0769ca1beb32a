//! Who may share KV.

use std::sync::Arc;

use crate::handle::Owned;
use crate::{ffi, sys, Result};

/// Who may share KV. Requests share cached pages only if their tenant, adapter and salt are the
/// same. One with no scope, or an empty tenant, shares with nobody. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Scope(Arc<Owned<sys::kvsafe_scope>>);

impl Scope {
    /// A tenant's scope, with no adapter or salt.
    pub fn new(tenant: impl AsRef<[u8]>) -> Result<Self> {
        Self::from_parts(tenant, "", "")
    }

    /// Each part is at most 1,024 bytes, and may be empty.
    pub fn from_parts(
        tenant: impl AsRef<[u8]>,
        adapter: impl AsRef<[u8]>,
        salt: impl AsRef<[u8]>,
    ) -> Result<Self> {
        let (tenant, adapter, salt) = (tenant.as_ref(), adapter.as_ref(), salt.as_ref());
        let handle = Owned::create((), |scope, error| unsafe {
            sys::kvsafe_scope_create(
                tenant.as_ptr().cast(),
                tenant.len(),
                adapter.as_ptr().cast(),
                adapter.len(),
                salt.as_ptr().cast(),
                salt.len(),
                scope,
                error,
            )
        })?;
        Ok(Self(Arc::new(handle)))
    }

    /// A copy that shares cached KV with every tenant in `group` that has the same adapter and
    /// salt. Each of them can then tell which prompts the others have sent.
    pub fn shared_with(&self, group: impl AsRef<[u8]>) -> Result<Self> {
        let (base, group) = (self.0.raw(), group.as_ref());
        let handle = Owned::create((), |scope, error| unsafe {
            sys::kvsafe_scope_create_shared(base, group.as_ptr().cast(), group.len(), scope, error)
        })?;
        Ok(Self(Arc::new(handle)))
    }

    /// For a router: the hash of each full page of a prompt, as in
    /// [`NodeEvent::PageStored`](crate::NodeEvent::PageStored).
    pub fn hash_pages(&self, tokens: &[u32], page_tokens: u32) -> Result<Vec<u64>> {
        let likely_count = tokens.len() / page_tokens.max(1) as usize;
        ffi::get_array(likely_count, |hashes, capacity, count, error| unsafe {
            sys::kvsafe_scope_hash_pages(
                self.0.raw(),
                tokens.as_ptr(),
                tokens.len(),
                page_tokens,
                hashes,
                capacity,
                count,
                error,
            )
        })
    }

    pub(crate) fn raw(scope: Option<&Self>) -> sys::kvsafe_scope {
        scope.map(|scope| scope.0.raw()).unwrap_or_default()
    }
}
