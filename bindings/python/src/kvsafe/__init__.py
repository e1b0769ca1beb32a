"""Safe disaggregated LLM inference.

The serving layer turns prompts into tokens: start at `DecodeNode`. The KV layer guards and moves
the pages of an engine's own cache: start at `Pool`, `Sender` and `Receiver`.

Arguments are named as in kvsafe.h, which is the reference for what each means. The names in
`__all__` are the interface, and every later 1.x keeps them. A class that comes "from" a method is
made only by that method.
"""

from kvsafe._abi import NO_PAGE, PREFILL_LOCAL, Code, DType, Phase, State
from kvsafe._about import check_feature, library_path, version, version_number
from kvsafe._batch import Batch
from kvsafe._errors import (
    CapacityError,
    Error,
    IntegrityError,
    InvalidArgumentError,
    OwnershipError,
    PeerError,
    StepError,
    UnsupportedError,
)
from kvsafe._handoff import Receiver, Sender, refuse_to_receive, refuse_to_send
from kvsafe._layout import Group, Layout, Plane
from kvsafe._lease import Lease
from kvsafe._memory import View
from kvsafe._network import Check, Network, generate_key, inspect_network
from kvsafe._node import DecodeNode, Node, PrefillNode, Preflight, plan_node
from kvsafe._notices import Audit, NodeEvent, NodeEvents, PageRemoved, PageStored
from kvsafe._operation import Operation
from kvsafe._options import NodeOptions, RequestOptions
from kvsafe._outcome import Outcome
from kvsafe._pins import Pin, ReceivePin, Seal, WritePin
from kvsafe._pool import Pool
from kvsafe._probe import receive_probe, send_probe
from kvsafe._ranks import Rank, Route, list_routes
from kvsafe._region import Region
from kvsafe._reports import EndpointInfo, Health, Load, NodeInfo, Plan, PoolInfo, Stats
from kvsafe._request import Request, Token
from kvsafe._runner import Runner, StepSequence
from kvsafe._scope import Scope
from kvsafe._step import Row, Tables
from kvsafe._ticket import create_ticket, derive_ticket
from kvsafe._tokenizer import Tokenizer
from kvsafe._transfer import Endpoint, Offer, Transfer

__all__ = [
    "NO_PAGE",
    "PREFILL_LOCAL",
    "Audit",
    "Batch",
    "CapacityError",
    "Check",
    "Code",
    "DType",
    "DecodeNode",
    "Endpoint",
    "EndpointInfo",
    "Error",
    "Group",
    "Health",
    "IntegrityError",
    "InvalidArgumentError",
    "Layout",
    "Lease",
    "Load",
    "Network",
    "Node",
    "NodeEvent",
    "NodeEvents",
    "NodeInfo",
    "NodeOptions",
    "Offer",
    "Operation",
    "Outcome",
    "OwnershipError",
    "PageRemoved",
    "PageStored",
    "PeerError",
    "Phase",
    "Pin",
    "Plan",
    "Plane",
    "Pool",
    "PoolInfo",
    "PrefillNode",
    "Preflight",
    "Rank",
    "ReceivePin",
    "Receiver",
    "Region",
    "Request",
    "RequestOptions",
    "Route",
    "Row",
    "Runner",
    "Scope",
    "Seal",
    "Sender",
    "State",
    "Stats",
    "StepError",
    "StepSequence",
    "Tables",
    "Token",
    "Tokenizer",
    "Transfer",
    "UnsupportedError",
    "View",
    "WritePin",
    "check_feature",
    "create_ticket",
    "derive_ticket",
    "generate_key",
    "inspect_network",
    "library_path",
    "list_routes",
    "plan_node",
    "receive_probe",
    "refuse_to_receive",
    "refuse_to_send",
    "send_probe",
    "version",
    "version_number",
]
