"""Safe disaggregated LLM inference.

The serving layer turns prompts into tokens: start at `DecodeNode`. The KV layer guards and moves
the pages of an engine's own cache: start at `Pool`, `Sender` and `Receiver`.

Arguments are named as in kvsafe.h, which is the reference for what each means.
"""

from kvsafe._abi import NO_PAGE, PREFILL_LOCAL, Code, DType, Phase, State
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
from kvsafe._node import DecodeNode, Node, PrefillNode, Preflight, plan
from kvsafe._notices import Audit, BlockRemoved, BlockStored, NodeEvent, NodeEvents
from kvsafe._operation import Operation
from kvsafe._options import NodeOptions, RequestOptions
from kvsafe._outcome import Outcome
from kvsafe._pins import Pin, ReceivePin, Seal, WritePin
from kvsafe._pool import Pool
from kvsafe._probe import receive_probe, send_probe
from kvsafe._ranks import Rank
from kvsafe._reports import Health, Load, NodeInfo, Plan
from kvsafe._request import Request, Token
from kvsafe._runner import Chunk, Runner
from kvsafe._scope import Scope
from kvsafe._stats import Stats
from kvsafe._step import Row, Tables
from kvsafe._tokenizer import Tokenizer
from kvsafe._transfer import Endpoint, Offer, Route, Transfer, derive_ticket, new_ticket, routes

__all__ = [
    "NO_PAGE",
    "PREFILL_LOCAL",
    "Audit",
    "Batch",
    "BlockRemoved",
    "BlockStored",
    "CapacityError",
    "Check",
    "Chunk",
    "Code",
    "DType",
    "DecodeNode",
    "Endpoint",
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
    "PeerError",
    "Phase",
    "Pin",
    "Plan",
    "Plane",
    "Pool",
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
    "Tables",
    "Token",
    "Tokenizer",
    "Transfer",
    "View",
    "WritePin",
    "derive_ticket",
    "generate_key",
    "inspect_network",
    "library_path",
    "new_ticket",
    "plan",
    "receive_probe",
    "refuse_to_receive",
    "refuse_to_send",
    "routes",
    "send_probe",
    "version",
]
