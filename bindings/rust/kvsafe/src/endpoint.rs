//! A pool on the network.

use crate::ffi::{self, Argument};
use crate::handle::Owned;
use crate::log::Log;
use crate::pool::SharedPool;
use crate::{sys, Code, EndpointInfo, Level, Network, Pool, Result, Stats, Ticket};

/// How to make an endpoint.
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointConfig {
    network: Network,
    log: Log,
}

impl EndpointConfig {
    /// To make offers, the network must [listen](Network::listen).
    pub fn new(network: Network) -> Self {
        Self { network, log: Log::default() }
    }

    /// As [`NodeOptions::log`](crate::NodeOptions::log).
    pub fn log(self, sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self { log: Log::new(sink), ..self }
    }
}

/// A pool on the network. Dropping it ends its transfers with [`Code::SHUTTING_DOWN`], and blocks
/// until its threads are gone.
#[derive(Debug)]
pub struct Endpoint(Owned<sys::kvsafe_endpoint, (SharedPool, Log)>);

impl Endpoint {
    /// Puts a pool on the network.
    pub fn new(pool: &Pool, config: &EndpointConfig) -> Result<Self> {
        config.network.with_raw(|network| {
            let mut raw = sys::kvsafe_endpoint_config::default();
            raw.network = network;
            (raw.log, raw.log_context) = config.log.as_raw();
            // SAFETY: the handle keeps the sink.
            Owned::create((pool.0.clone(), config.log.clone()), |endpoint, error| unsafe {
                sys::kvsafe_endpoint_create(pool.0.raw(), &raw, endpoint, error)
            })
            .map(Self)
        })
    }

    pub(crate) fn raw(&self) -> sys::kvsafe_endpoint {
        self.0.raw()
    }

    pub(crate) fn pool(&self) -> &SharedPool {
        &self.0.kept().0
    }

    /// Its address.
    pub fn info(&self) -> Result<EndpointInfo> {
        ffi::get(|info, error| unsafe { sys::kvsafe_endpoint_get_info(self.raw(), info, error) })
            .map(|info| EndpointInfo::from_raw(&info))
    }

    /// The gauges and totals of the endpoint and its pool.
    pub fn stats(&self) -> Result<Stats> {
        ffi::get(|stats, error| unsafe { sys::kvsafe_endpoint_get_stats(self.raw(), stats, error) })
            .map(|stats| Stats::from_raw(&stats))
    }

    /// Reads the key file again, for later connections. Blocks to read.
    pub fn reload_keys(&self) -> Result<()> {
        ffi::call(|error| unsafe { sys::kvsafe_endpoint_reload_keys(self.raw(), error) })
    }

    /// As a source, makes no offer under `ticket`. The other side's pull ends with this reason.
    pub fn refuse_offer(&self, ticket: &Ticket, reason: Code, message: &str) -> Result<()> {
        self.refuse(None, ticket, reason, message)
    }

    /// As a destination, will not pull `ticket`. The offer at `address` ends with this reason.
    pub fn refuse_pull(
        &self,
        address: &str,
        ticket: &Ticket,
        reason: Code,
        message: &str,
    ) -> Result<()> {
        self.refuse(Some(address), ticket, reason, message)
    }

    fn refuse(
        &self,
        address: Option<&str>,
        ticket: &Ticket,
        reason: Code,
        message: &str,
    ) -> Result<()> {
        let address = Argument::optional("the address", address)?;
        let ((ticket, ticket_size), message) = (ticket.raw(), Argument::message(message));
        ffi::call(|error| unsafe {
            sys::kvsafe_transfer_refuse(
                self.raw(),
                address.as_ptr(),
                ticket,
                ticket_size,
                reason.0,
                message.as_ptr(),
                error,
            )
        })
    }
}
