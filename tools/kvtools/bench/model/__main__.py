"""Measures a model beside llama.cpp, PyTorch and the machine's ceilings, with every check on."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator

from kvtools.bench import checkpoints, command
from kvtools.bench.model import checks, first_token, memory, scheduler, speed
from kvtools.bench.rows import Row
from kvtools.bench.shape import Model

FIRST_TOKEN_NAMES = [first_token.PLAIN, first_token.THROTTLED]
MODEL_NAMES = [*speed.NAMES, checks.NAME, *FIRST_TOKEN_NAMES, memory.NAME]
NAMES = [*MODEL_NAMES, scheduler.NAME]

Measurement = Callable[[], Iterable[Row]]


def measurements(
    model: Model, wanted: list[str], threads: int, runs: int | None
) -> Iterator[Measurement]:
    def among(names: list[str], tokens: int = 0) -> list[str]:
        names = [name for name in names if name in wanted]
        return [name for name in names if model.has_room_for(name, tokens)]

    if speeds := among(speed.NAMES):
        yield lambda: speed.measure(model, speeds, threads, runs)
    if among([checks.NAME], checks.PROMPT_TOKENS + checks.REPLY_TOKENS):
        yield lambda: [checks.measure(model, threads)]
    if links := among(FIRST_TOKEN_NAMES, first_token.PROMPT_TOKENS):
        yield lambda: first_token.measure(model, links, threads, runs)
    if among([memory.NAME]):
        yield lambda: [memory.measure(model, threads)]


def main() -> int:
    parser = command.parser("model", __doc__)
    parser.add_argument("--model", action="append", help=f"{checkpoints.HELP}; may be repeated")
    parser.add_argument("--row", action="append", choices=NAMES, help="may be repeated")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, help="timed runs of each side (default: 3 to 7)")
    options = parser.parse_args()
    if options.threads < 1 or (options.runs is not None and options.runs < 1):
        parser.error("--threads and --runs must be at least 1")

    wanted = options.row or NAMES
    names = options.model or [checkpoints.SMOLLM2, checkpoints.QWEN]
    try:
        models = [checkpoints.find(name) for name in names if set(wanted) & set(MODEL_NAMES)]
    except command.FAILURES as error:
        parser.error(str(error))
    work = [
        each
        for model in models
        for each in measurements(model, wanted, options.threads, options.runs)
    ]
    if scheduler.NAME in wanted:
        work.append(scheduler.measure)

    return max((command.report(each, as_json=options.json) for each in work), default=0)


if __name__ == "__main__":
    sys.exit(main())
