//! How nodes and endpoints reach their peers.

use std::mem::size_of;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::ffi::{self, Argument};
use crate::settings::{setters, Settings};
use crate::{sys, Check, Result};

/// Writes a new random cluster key to `path`, readable by its owner alone. Never overwrites.
pub fn generate_key(path: impl AsRef<Path>) -> Result<()> {
    let path = Argument::new("the key's path", path.as_ref())?;
    ffi::call(|error| unsafe { sys::kvsafe_key_generate(path.as_ptr(), error) })
}

/// How KV moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// The best of shared memory, RDMA and TCP that works between each pair of peers.
    #[default]
    Auto,
    /// TCP.
    Tcp,
    /// Shared memory, or CUDA IPC between GPUs.
    Shm,
    /// RDMA.
    Verbs,
    /// NCCL.
    Nccl,
}

impl Transport {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Tcp => "tcp",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Nccl => "nccl",
        }
    }
}

/// How a node or an endpoint reaches its peers. The default has no key, and is only good for
/// [`inspect`](Self::inspect).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Network {
    settings: Settings<sys::kvsafe_network_config>,
    key_file: Option<PathBuf>,
    listen_address: Option<String>,
    transport: Transport,
    rdma_devices: Option<String>,
}

impl Network {
    /// `key_file` holds the cluster key, from [`generate_key`].
    pub fn new(key_file: impl Into<PathBuf>) -> Self {
        Self { key_file: Some(key_file.into()), ..Self::default() }
    }

    /// Listens on `HOST:PORT` or `[IPv6]:PORT`; port 0 picks one. By default it only dials.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen_address: Some(address.into()), ..self }
    }

    /// A peer that cannot use it is refused.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// The RDMA ports to use, such as `mlx5_0,mlx5_1:1:3`. Default: every active port.
    pub fn rdma_devices(self, devices: impl Into<String>) -> Self {
        Self { rdma_devices: Some(devices.into()), ..self }
    }

    setters! {
        /// A peer that is silent for this long is dead. Default 5 s; at least 100 ms.
        duration peer_timeout as peer_timeout_ms: Duration,
        /// A transfer that could move, and does not for this long, fails. Default 30 s.
        duration transfer_timeout as transfer_timeout_ms: Duration,
        /// Declares that no stranger can read or inject traffic. If a peer says so too, KV may
        /// cross unencrypted.
        any trusted_fabric: bool,
        /// Threads that move and hash KV. Default: one for each processor, up to 4; at most 64.
        nonzero transfer_threads: u32,
        /// For RoCE, the IP header's DSCP and ECN byte.
        any rdma_traffic_class: u8,
        /// For InfiniBand, or a VLAN's priority; up to 15.
        any rdma_service_level: u8,
    }

    /// Lists what this machine offers for moving KV. Blocks while it opens the devices.
    pub fn inspect(&self) -> Result<Vec<Check>> {
        let checks = self.with_raw(|config| {
            ffi::get_array(32, |checks, capacity, count, error| unsafe {
                let stride = size_of::<sys::kvsafe_check>();
                sys::kvsafe_network_inspect(config, checks, capacity, stride, count, error)
            })
        })?;
        Ok(checks.iter().map(Check::from_raw).collect())
    }

    pub(crate) fn with_raw<T>(
        &self,
        body: impl FnOnce(&sys::kvsafe_network_config) -> Result<T>,
    ) -> Result<T> {
        let key_file = Argument::optional("key_file", self.key_file.as_ref())?;
        let address = Argument::optional("the address", self.listen_address.as_ref())?;
        let transport = Argument::new("transport", self.transport.name())?;
        let rdma_devices = Argument::optional("rdma_devices", self.rdma_devices.as_ref())?;
        let mut raw = self.settings.get()?;
        raw.key_file = key_file.as_ptr();
        raw.listen_address = address.as_ptr();
        raw.transport = transport.as_ptr();
        raw.rdma_devices = rdma_devices.as_ptr();
        body(&raw)
    }
}
