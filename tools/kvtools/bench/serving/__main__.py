"""Compares a prefill node and a decode node with colocated serving on the same cores."""

import argparse
import itertools
import os
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import kvsafe
from kvtools.bench import checkpoints, command, turns
from kvtools.bench.rows import Row, progress
from kvtools.bench.serving import deployments, traffic
from kvtools.bench.serving.deployments import DISAGGREGATED, serve
from kvtools.bench.serving.traffic import PROMPT_TOKENS, Arrival, Objectives, Scores
from kvtools.bench.shape import Model

# Rates of arrival, as shares of what the prefill node can take. The last overloads it.
LOADS = (0.4, 0.7, 1.0, 1.3)
# The objectives, as multiples of what the longest prompt sees on idle disaggregated nodes.
FIRST_TOKEN_SLACK = 1.5
GAP_SLACK = 10
# How long all the arrivals together last, unless their number is given.
ARRIVALS_S = 240


def calibrate(nodes: Mapping[str, kvsafe.DecodeNode], model: Model) -> tuple[float, Objectives]:
    """Warms every node up. Returns the prefill node's requests a second, and the objectives."""
    for node in nodes.values():
        serve(node, model, [Arrival(0, max(PROMPT_TOKENS))])

    def alone(length: int) -> list[float]:
        """The token times of the middle one of three requests."""
        trial = partial(serve, nodes[DISAGGREGATED], model, [Arrival(0, length)])
        return sorted(turns.when_idle(trial)[0][0] for _ in range(3))[1]

    times = {length: alone(length) for length in set(PROMPT_TOKENS)}
    longest = times[max(PROMPT_TOKENS)]
    step_s = statistics.median(after - before for before, after in itertools.pairwise(longest))
    capacity = 1 / statistics.mean(times[length][0] for length in PROMPT_TOKENS)
    return capacity, Objectives(FIRST_TOKEN_SLACK * longest[0], GAP_SLACK * step_s)


def affordable_requests(rates: Sequence[float], deployment_count: int) -> int:
    """For each rate and deployment: as many whole mixes of prompts as fit in the time, or one."""
    mix_s = deployment_count * sum(len(PROMPT_TOKENS) / rate for rate in rates)
    return len(PROMPT_TOKENS) * max(1, int(ARRIVALS_S / mix_s))


def rows_of(prefix: str, scores: Mapping[str, Scores]) -> Iterator[Row]:
    for metric, ours in scores[DISAGGREGATED].items():
        peers = {name: theirs[metric] for name, theirs in scores.items() if name != DISAGGREGATED}
        yield Row(f"{prefix}, {metric.name}", metric.unit, ours, peers, metric.less_is_better)


def measure(options: argparse.Namespace, cores: list[int]) -> Iterator[Row]:
    model = checkpoints.find(options.model)
    results: dict[float, dict[str, Scores]] = {}
    with deployments.start_all(model, cores) as nodes:
        progress(f"{model.label}: calibrating")
        capacity, objectives = calibrate(nodes, model)
        rates = [load * capacity for load in LOADS]
        count = options.requests or affordable_requests(rates, len(nodes))
        title = (
            f"{model.label} on {len(cores)} cores, {count} requests a point. "
            f"Goodput counts replies with {objectives}."
        )
        progress(f"{title} The prefill node can take {capacity:.2f} requests/s.")
        for rate in rates:
            arrivals = traffic.arrivals(count, rate, options.seed)
            results[rate] = {}
            for name, node in nodes.items():
                progress(f"{rate:.2f} requests/s: {name}")
                replies, duration_s = serve(node, model, arrivals)
                duration_s = max(duration_s, len(arrivals) / rate)
                results[rate][name] = traffic.score(replies, duration_s, objectives)
            yield from rows_of(f"{model.label} at {rate:.2f} requests/s", results[rate])
    if options.plot:
        # matplotlib takes a while to import.
        from kvtools.bench.serving import plot

        plot.draw(results, title, options.plot)


def main() -> int:
    parser = command.parser("serving", __doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw them in an .svg or a .png")
    parser.add_argument("--model", default=checkpoints.SMOLLM2, help=checkpoints.HELP)
    parser.add_argument(
        "--requests", type=int, help="for each rate and deployment (default: five minutes' worth)"
    )
    parser.add_argument("--seed", type=int, default=0, help="decides the arrivals")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("it takes two cores, one for each node")
    if (count := options.requests) is not None and (count < 1 or count % len(PROMPT_TOKENS)):
        parser.error(f"--requests must be a positive multiple of {len(PROMPT_TOKENS)}")
    if (plot := options.plot) and not (plot.suffix in (".svg", ".png") and plot.parent.is_dir()):
        parser.error("--plot must name an .svg or a .png file in a folder that exists")
    return command.report(lambda: measure(options, cores), as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
