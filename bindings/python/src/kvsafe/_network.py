"""How nodes and endpoints reach their peers."""

from dataclasses import KW_ONLY, dataclass, fields

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._native import StrPath, call, read_structs, record, string, struct


@dataclass(frozen=True, slots=True)
class Network:
    """The fields of kvsafe_network_config. Zero or None is the default.

    Attributes:
        key_file: The cluster key, from `generate_key`.
        listen_address: HOST:PORT, where port 0 picks one. None only dials.
        transport: "auto", "tcp", "shm", "verbs" or "nccl".
    """

    key_file: StrPath | None
    listen_address: str | None = None
    _: KW_ONLY
    transport: str | None = None
    peer_timeout_ms: int = 0
    transfer_timeout_ms: int = 0
    trusted_fabric: bool = False
    transfer_threads: int = 0
    rdma_devices: str | None = None
    rdma_traffic_class: int = 0
    rdma_service_level: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """One result of a node's preflight, or of `inspect_network`, as in kvsafe_check."""

    name: str
    result: Code
    message: str
    prefill: int
    duration_ms: int
    transport: str
    round_trip_ns: int
    bytes_per_second: int

    @property
    def passed(self) -> bool:
        return self.result is Code.OK


def generate_key(path: StrPath) -> None:
    """Writes a new cluster key, readable by its owner alone. It never overwrites a file."""
    call("key_generate", string(path))


def inspect_network(network: Network | None = None) -> list[Check]:
    """Lists what this machine offers for moving KV. A check that fails says how to mend it."""
    checks = read_structs(_abi.Check, "network_inspect", network_struct(network))
    return [record(Check, check) for check in checks]


def network_struct(network: Network | None) -> _abi.NetworkConfig | None:
    if network is None:
        return None
    values = {field.name: getattr(network, field.name) for field in fields(network)}
    return struct(_abi.NetworkConfig, **values)
