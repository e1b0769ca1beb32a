"""What every benchmark shares: taking turns with the peer, and the rows that it prints."""

import dataclasses
import json
import statistics
import time
from collections.abc import Callable, Mapping

# Does the work once, and returns its rate: more is better.
Trial = Callable[[], float]

_SELECTION_ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float
    peer: float
    peer_name: str

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    def as_json(self) -> str:
        return json.dumps({**dataclasses.asdict(self), "ratio": self.ratio})

    def as_text(self) -> str:
        return (
            f"{self.name:36} {self.ours:8.1f} against {self.peer:7.1f} {self.unit}"
            f"  {self.ratio:5.2f}x  {self.peer_name}"
        )


def _when_idle(trial: Trial) -> float:
    """Runs a trial once this process is idle: thread pools spin for a while after their work."""
    window_s = 0.05
    for _ in range(200):
        start_s = time.process_time()
        time.sleep(window_s)
        if time.process_time() - start_s < window_s / 20:
            return trial()
    raise RuntimeError("a thread keeps spinning between runs, so no timing would be fair")


def _fastest(trials: Mapping[str, Trial]) -> str:
    """Races the peer's settings. Each round drops those under half the speed of the best."""
    rates = dict.fromkeys(trials, 0.0)
    for _ in range(_SELECTION_ROUNDS):
        rates = {name: max(rate, _when_idle(trials[name])) for name, rate in rates.items()}
        rates = {name: rate for name, rate in rates.items() if 2 * rate >= max(rates.values())}
    return max(rates, key=rates.__getitem__)


def compare(name: str, unit: str, ours: Trial, peers: Mapping[str, Trial], runs: int) -> Row:
    """Medians of alternating runs of ours and the fastest of `peers`, both warmed up."""
    peer_name = _fastest(peers)
    ours()
    pairs = [(_when_idle(ours), _when_idle(peers[peer_name])) for _ in range(runs)]
    our_rate, peer_rate = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    return Row(name, unit, our_rate, peer_rate, peer_name)
