//! What a node reports of itself.

use crate::{ffi, sys, Code};

/// Something that happened on a node; see [`NodeOptions::on_event`](crate::NodeOptions::on_event).
///
/// `sequence` counts a node's events from 1, so a gap means that some were lost, or are of a kind
/// that is newer than this crate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeEvent {
    /// The cache now has a page.
    #[non_exhaustive]
    PageStored {
        /// Its number among the node's events.
        sequence: u64,
        /// As from [`Scope::hash_pages`](crate::Scope::hash_pages).
        page_hash: u64,
        /// That of the page before it, unless it is a prompt's first.
        parent_hash: Option<u64>,
    },
    /// The cache no longer has a page.
    #[non_exhaustive]
    PageRemoved {
        /// Its number among the node's events.
        sequence: u64,
        /// As when it was stored.
        page_hash: u64,
    },
    /// A guard has tripped.
    #[non_exhaustive]
    Audit {
        /// Its number among the node's events.
        sequence: u64,
        /// Which guard.
        reason: Code,
        /// What it saw. Never any content.
        message: String,
        /// As in the request's [`Report`](crate::Report).
        request_id: u64,
        /// As given in the request's options.
        trace_id: [u8; 16],
    },
}

impl NodeEvent {
    pub(crate) fn from_raw(event: &sys::kvsafe_event) -> Option<Self> {
        let sys::kvsafe_event { sequence, page_hash, request_id, trace_id, .. } = *event;
        Some(match event.kind {
            sys::KVSAFE_EVENT_PAGE_STORED => {
                let parent_hash = Some(event.parent_hash).filter(|&hash| hash != 0);
                Self::PageStored { sequence, page_hash, parent_hash }
            }
            sys::KVSAFE_EVENT_PAGE_REMOVED => Self::PageRemoved { sequence, page_hash },
            sys::KVSAFE_EVENT_AUDIT => {
                let (reason, message) = (Code(event.reason), ffi::string(&event.message));
                Self::Audit { sequence, reason, message, request_id, trace_id }
            }
            _ => return None,
        })
    }
}
