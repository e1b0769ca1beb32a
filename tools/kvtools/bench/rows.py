"""The rows that a benchmark prints."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Ceiling:
    """What the machine can do, and how much of that we use."""

    value: float
    unit: str
    share: float


@dataclass(frozen=True)
class Target:
    text: str
    met: bool


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float
    # What ours is compared with: other engines, another deployment or a budget.
    peers: Mapping[str, float]
    less_is_better: bool = False
    ceiling: Ceiling | None = None
    target: Target | None = None
    # Why the figures should not be trusted.
    warning: str | None = None

    @property
    def peer_name(self) -> str:
        """The best of the peers."""
        return (min if self.less_is_better else max)(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float | None:
        """Above 1 is better for us. None if that would divide by zero."""
        peer = self.peers[self.peer_name]
        above, below = (peer, self.ours) if self.less_is_better else (self.ours, peer)
        return above / below if below else None

    def as_json(self) -> str:
        fields = {
            "name": self.name,
            "unit": self.unit,
            "ours": self.ours,
            "peer": self.peers[self.peer_name],
            "peer_name": self.peer_name,
            "ratio": self.ratio,
            "peers": self.peers,
            "ceiling": self.ceiling and vars(self.ceiling),
            "target": self.target and vars(self.target),
            "warning": self.warning,
        }
        return json.dumps(fields)

    def as_text(self) -> str:
        ratio = "" if self.ratio is None else f", {self.ratio:.2f}x"
        lines = [f"{self.name}: {_number(self.ours)} {self.unit}{ratio}"]
        lines += [f"{_number(value):>10}  {name}" for name, value in self.peers.items()]
        if ceiling := self.ceiling:
            lines.append(f"{ceiling.share:10.1%}  of {_number(ceiling.value)} {ceiling.unit}")
        if self.target:
            lines.append(f"{'met' if self.target.met else 'MISSED':>10}  {self.target.text}")
        if self.warning:
            lines.append(f"{'WARNING':>10}  {self.warning}")
        return "\n".join(lines)


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def progress(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)
