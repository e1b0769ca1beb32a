"""Numeric addresses, and the operator's limit on those that a request may name."""

import ipaddress
import re
from typing import NamedTuple, Self

# No host names: what one resolves to could differ between the check and the connection.
_ADDRESS = re.compile(r"(?:([0-9.]{7,15})|\[([0-9a-fA-F:]{2,39})\]):([0-9]{1,5})")
_RANGE = re.compile(r"(?:([0-9./]+)|\[([0-9a-fA-F:/]+)\]):([0-9]{1,5})(?:-([0-9]{1,5}))?")
_LAST_PORT = 65535


class Address(NamedTuple):
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        match = _ADDRESS.fullmatch(text) if isinstance(text, str) else None
        if match is None or int(match[3]) > _LAST_PORT:
            raise ValueError("an address must be a numeric HOST:PORT or [HOST]:PORT")
        return cls(ipaddress.ip_address(match[1] or match[2]), int(match[3]))

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )


class AddressRange(NamedTuple):
    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    ports: range

    @classmethod
    def parse(cls, text: object) -> Self:
        match = _RANGE.fullmatch(text) if isinstance(text, str) else None
        if match is None or not 0 < int(match[3]) <= int(match[4] or match[3]) <= _LAST_PORT:
            raise ValueError(f"{text!r} is not a network with ports, as in 10.0.0.0/24:7000-7007")
        ports = range(int(match[3]), int(match[4] or match[3]) + 1)
        return cls(ipaddress.ip_network(match[1] or match[2]), ports)

    def holds(self, address: Address) -> bool:
        return address.host in self.network and address.port in self.ports
