"""Safe disaggregated LLM inference.

The KV layer guards and moves the pages of an engine's own cache: start at `Pool`, `Sender` and
`Receiver`. Arguments are named as in kvsafe.h, which is the reference for what each means.
"""

from kvsafe._abi import NO_PAGE, Code, DType, State
from kvsafe._batch import Batch
from kvsafe._errors import (
    CapacityError,
    Error,
    IntegrityError,
    InvalidArgumentError,
    OwnershipError,
    PeerError,
    StepError,
)
from kvsafe._handoff import Receiver, Sender, refuse_to_receive, refuse_to_send
from kvsafe._layout import Group, Layout, Plane, Region
from kvsafe._lease import Lease
from kvsafe._loader import library_path
from kvsafe._memory import View
from kvsafe._native import version
from kvsafe._network import Check, Network, generate_key, inspect_network
from kvsafe._operation import Operation
from kvsafe._outcome import Outcome
from kvsafe._pins import Pin, ReceivePin, Seal, WritePin
from kvsafe._pool import Pool
from kvsafe._probe import receive_probe, send_probe
from kvsafe._ranks import Rank
from kvsafe._scope import Scope
from kvsafe._stats import Stats
from kvsafe._step import Row, Tables
from kvsafe._transfer import Endpoint, Offer, Route, Transfer, derive_ticket, new_ticket, routes

__all__ = [
    "NO_PAGE",
    "Batch",
    "CapacityError",
    "Check",
    "Code",
    "DType",
    "Endpoint",
    "Error",
    "Group",
    "IntegrityError",
    "InvalidArgumentError",
    "Layout",
    "Lease",
    "Network",
    "Offer",
    "Operation",
    "Outcome",
    "OwnershipError",
    "PeerError",
    "Pin",
    "Plane",
    "Pool",
    "Rank",
    "ReceivePin",
    "Receiver",
    "Region",
    "Route",
    "Row",
    "Scope",
    "Seal",
    "Sender",
    "State",
    "Stats",
    "StepError",
    "Tables",
    "Transfer",
    "View",
    "WritePin",
    "derive_ticket",
    "generate_key",
    "inspect_network",
    "library_path",
    "new_ticket",
    "receive_probe",
    "refuse_to_receive",
    "refuse_to_send",
    "routes",
    "send_probe",
    "version",
]
