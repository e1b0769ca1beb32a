"""The operator's settings, from `kv_connector_extra_config`."""

from dataclasses import dataclass
from typing import Any

from kvsafe import Network
from kvsafe.vllm._addresses import Address, AddressRange

MAX_RANKS = 256

_NETWORK_TYPES = {
    "transport": str,
    "peer_timeout_ms": int,
    "transfer_timeout_ms": int,
    "trusted_fabric": bool,
    "transfer_threads": int,
    "rdma_devices": str,
    "rdma_traffic_class": int,
    "rdma_service_level": int,
}
_TYPES = _NETWORK_TYPES | {
    "key_file": str,
    "listen": str,
    "peers": list,
    "model_id": str,
    "decode_tensor_ranks": int,
    "handoff_timeout_ms": int,
    "max_offers": int,
}
_MOST = {"decode_tensor_ranks": MAX_RANKS, "handoff_timeout_ms": 600_000, "max_offers": 16_384}


@dataclass(frozen=True, slots=True)
class Settings:
    """A server offers KV only if it has `listen`, and takes it only if it has `peers`."""

    key_file: str | None
    listen: Address | None
    peers: tuple[AddressRange, ...]
    model_id: str | None
    decode_tensor_ranks: int
    handoff_timeout_ms: int
    max_offers: int
    network_options: dict[str, Any]

    def network(self, worker_index: int) -> Network | None:
        """None for a server that only guards its own blocks."""
        if self.listen is None and not self.peers:
            return None
        listen = self.listen
        if listen is not None and listen.port:
            listen = listen._replace(port=listen.port + worker_index)
        address = None if listen is None else str(listen)
        return Network(self.key_file, address, **self.network_options)


def read_settings(vllm_config: Any) -> Settings:
    transfer = vllm_config.kv_transfer_config
    given = transfer.kv_connector_extra_config
    for name, value in given.items():
        if name not in _TYPES:
            raise ValueError(f"kvsafe has no setting {name!r}; it has {', '.join(sorted(_TYPES))}")
        if type(value) is not _TYPES[name]:
            raise ValueError(f"kvsafe's {name} must be of type {_TYPES[name].__name__}: {value!r}")
        if name in _MOST and value not in range(1, _MOST[name] + 1):
            raise ValueError(f"kvsafe's {name} must be from 1 to {_MOST[name]}, not {value}")

    listen = Address.parse(given["listen"]) if "listen" in given else None
    peers = tuple(map(AddressRange.parse, given.get("peers", ())))
    if listen is not None and listen.host.is_unspecified:
        raise ValueError(f"decode servers are told to dial listen, so it cannot be {listen}")
    if transfer.kv_role != "kv_both":
        wanted = "listen" if transfer.kv_role == "kv_producer" else "peers"
        if (listen is not None, bool(peers)) != (wanted == "listen", wanted == "peers"):
            raise ValueError(f"of listen and peers, a {transfer.kv_role} needs {wanted} alone")
    if (listen is not None or peers) and "key_file" not in given:
        raise ValueError("kvsafe needs key_file to move KV; make one with `kvsafe keygen`")

    return Settings(
        key_file=given.get("key_file"),
        listen=listen,
        peers=peers,
        model_id=given.get("model_id"),
        decode_tensor_ranks=given.get(
            "decode_tensor_ranks", vllm_config.parallel_config.tensor_parallel_size
        ),
        handoff_timeout_ms=given.get("handoff_timeout_ms", 120_000),
        max_offers=given.get("max_offers", 1024),
        network_options={name: given[name] for name in _NETWORK_TYPES.keys() & given.keys()},
    )
