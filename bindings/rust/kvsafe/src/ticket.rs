//! What names a transfer.

use std::fmt;
use std::os::raw::c_void;
use std::time::Duration;

use crate::ffi::{self, ErrorOut};
use crate::{settings, sys, Error, Result};

/// Names one transfer: give it to both sides. It is a secret, and `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Ticket(Vec<u8>);

impl Ticket {
    /// A new ticket. The two sides must meet within 30 seconds.
    pub fn new() -> Result<Self> {
        Self::create(0)
    }

    /// A new ticket. The two sides must meet within `lifetime`, which is at most 10 minutes.
    pub fn with_lifetime(lifetime: Duration) -> Result<Self> {
        Self::create(settings::milliseconds(lifetime).max(1))
    }

    fn create(lifetime_ms: u64) -> Result<Self> {
        Self::read(|ticket, capacity, size, error| unsafe {
            sys::kvsafe_ticket_create(lifetime_ms, ticket, capacity, size, error)
        })
    }

    /// Ticket number `index` of this one's family, so that one can name all a request's transfers.
    pub fn derive(&self, index: u64) -> Result<Self> {
        let (ticket, ticket_size) = self.raw();
        Self::read(|derived, capacity, size, error| unsafe {
            sys::kvsafe_ticket_derive(ticket, ticket_size, index, derived, capacity, size, error)
        })
    }

    /// From another process's [`as_bytes`](Self::as_bytes). Its contents are checked on use.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (size, limit) = (bytes.len(), sys::KVSAFE_TICKET_SIZE);
        if size > limit {
            return Err(Error::invalid(format!("a ticket has at most {limit} bytes, not {size}")));
        }
        Ok(Self(bytes.to_vec()))
    }

    /// At most 64 bytes, to send to the other side.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn raw(&self) -> (*const c_void, usize) {
        (self.0.as_ptr().cast(), self.0.len())
    }

    fn read(
        function: impl Fn(*mut c_void, usize, *mut usize, ErrorOut) -> sys::kvsafe_code,
    ) -> Result<Self> {
        ffi::get_array(sys::KVSAFE_TICKET_SIZE, |bytes: *mut u8, capacity, size, error| {
            function(bytes.cast(), capacity, size, error)
        })
        .map(Self)
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Ticket(..)")
    }
}
