//! Offers and pulls.

use std::marker::PhantomData;
use std::time::Duration;

use crate::ffi::{self, Argument};
use crate::handle::Owned;
use crate::operation::{cancels, waits};
use crate::pool::SharedPool;
use crate::router::Tracker;
use crate::settings::{setters, Settings};
use crate::{sys, Endpoint, Lease, ReceivePin, Region, Result, Seal, Ticket};

/// How to run one side of a transfer.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransferOptions<'a> {
    settings: Settings<sys::kvsafe_transfer_options>,
    region: Region,
    pin: PhantomData<&'a ReceivePin>,
}

impl Default for TransferOptions<'_> {
    fn default() -> Self {
        Self { settings: Settings::default(), region: Region::ALL, pin: PhantomData }
    }
}

impl<'a> TransferOptions<'a> {
    /// The whole prompt, within 10 minutes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this part. It starts a block, and a pull's ends with a block or with the offer.
    pub fn region(self, region: Region) -> Self {
        Self { region, ..self }
    }

    /// For a pull: its slots become readable only when this pin, which covers them, is committed. A
    /// pull that does not finish spoils the pin.
    pub fn receive_pin(mut self, pin: &'a ReceivePin) -> Self {
        self.settings.raw.into = pin.raw();
        self
    }

    setters! {
        /// From the start to the end, waiting for seals included.
        duration timeout as timeout_ms: Duration,
    }
}

impl Endpoint {
    /// Offers a lease's KV under a ticket. It need not be written yet: only what
    /// [`Offer::add_seal`] adds can move.
    pub fn offer(
        &self,
        ticket: &Ticket,
        lease: &Lease,
        options: &TransferOptions<'_>,
    ) -> Result<Offer> {
        let (region, options) = (options.region.to_raw()?, options.settings.get()?);
        let (ticket, ticket_size) = ticket.raw();
        let (handle, tracker) = self.pool().kept().router.start(|queue, key| {
            Owned::create(self.pool().clone(), |transfer, error| unsafe {
                sys::kvsafe_transfer_offer(
                    self.raw(),
                    ticket,
                    ticket_size,
                    lease.raw(),
                    &region,
                    &options,
                    queue,
                    key,
                    transfer,
                    error,
                )
            })
        })?;
        Ok(Offer { tracker, handle })
    }

    /// Pulls the offer at `HOST:PORT` into a lease. The slots become readable, all at once, when it
    /// finishes.
    pub fn pull(
        &self,
        address: &str,
        ticket: &Ticket,
        lease: &Lease,
        options: &TransferOptions<'_>,
    ) -> Result<Pull> {
        let (region, options) = (options.region.to_raw()?, options.settings.get()?);
        let (address, (ticket, ticket_size)) =
            (Argument::new("the address", address)?, ticket.raw());
        let (handle, tracker) = self.pool().kept().router.start(|queue, key| {
            Owned::create(self.pool().clone(), |transfer, error| unsafe {
                sys::kvsafe_transfer_pull(
                    self.raw(),
                    address.as_ptr(),
                    ticket,
                    ticket_size,
                    lease.raw(),
                    &region,
                    &options,
                    queue,
                    key,
                    transfer,
                    error,
                )
            })
        })?;
        Ok(Pull { tracker, handle })
    }
}

/// The source's side of a transfer. It finishes when the other side has verified all that it asked
/// for. Dropping it cancels it on both sides.
#[derive(Debug)]
#[must_use = "dropping an offer cancels it"]
pub struct Offer {
    tracker: Tracker,
    handle: Owned<sys::kvsafe_transfer, SharedPool>,
}

impl Offer {
    /// Lets what a seal has of the offer move. Parts do not overlap, and each ends with a block or
    /// with the offer. Does nothing if the offer has ended.
    pub fn add_seal(&self, seal: &Seal) -> Result<()> {
        ffi::call(|error| unsafe {
            sys::kvsafe_transfer_add_seal(self.handle.raw(), seal.raw(), error)
        })
    }

    waits!();
    cancels!(Transfer);
}

/// The destination's side of a transfer. Dropping it cancels it on both sides.
#[derive(Debug)]
#[must_use = "dropping a pull cancels it"]
pub struct Pull {
    tracker: Tracker,
    handle: Owned<sys::kvsafe_transfer, SharedPool>,
}

impl Pull {
    waits!(and progress);
    cancels!(Transfer);
}
