"""Our engine, timed from outside the C ABI, so scheduling, page checks and sampling all count."""

from collections.abc import Sequence

import kvsafe
from kvtools.bench.model.work import Work
from kvtools.bench.shape import Model
from kvtools.harness import HarnessError

_TIMEOUT_S = 3600


def steady_rate(token_times: Sequence[Sequence[float]]) -> float:
    """Tokens a second, while every request is past its prompt and none has ended.

    The window runs between two tokens of one request, so that it holds whole steps.
    """
    latest = max(token_times, key=lambda times: times[0])
    first_end = min(times[-1] for times in token_times)
    marks = [time for time in latest if time <= first_end]
    if len(marks) < 2:
        raise HarnessError("the requests never decoded together")
    count = sum(marks[0] < time <= marks[-1] for times in token_times for time in times)
    return count / (marks[-1] - marks[0])


class Ours:
    def __init__(self, node: kvsafe.DecodeNode, model: Model) -> None:
        self._node = node
        self._model = model

    def run(self, works: Sequence[Work]) -> dict[Work, float]:
        """Tokens a second for a prefill, a decode, or a prefill and the decode that follows it."""
        decode = next((work for work in works if not work.is_prefill), None)
        decode = decode or Work(depth=works[0].tokens, steps=0)
        requests = self._generate(decode)
        times = [[each.submitted_at + it.elapsed_s for it in each.reply] for each in requests]
        return {
            work: work.tokens / requests[0].reply[0].elapsed_s
            if work.is_prefill
            else steady_rate(times)
            for work in works
        }

    def logits(self, prompt: Sequence[int]) -> Sequence[float]:
        return self._node.generate(prompt, max_tokens=1, keep_logits=1).logits(0)

    def _generate(self, decode: Work) -> list[kvsafe.Request]:
        prompts = [self._model.fresh_prompt(decode.depth) for _ in range(decode.requests)]
        count = 1 + decode.steps
        requests = [self._node.submit(each, max_tokens=count, ignore_eos=True) for each in prompts]
        for request in requests:
            end = request.wait(_TIMEOUT_S)
            if len(request.tokens) != count:
                raise HarnessError(f"a request ended early, {end.state}: {end.message}")
        return requests
