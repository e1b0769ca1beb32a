"""What the prefix cache saves a conversation, and that it tells another tenant nothing."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import kvsafe
from kvtools import harness
from kvtools.bench import turns
from kvtools.bench.rows import Row, Target
from kvtools.bench.shape import Model

CONVERSATION_TOKENS = 2048
TURN_TOKENS = 16
CONTEXT_TOKENS = CONVERSATION_TOKENS + TURN_TOKENS
_PAIRS = 12


def chance_of(differences: Sequence[float]) -> float:
    """How often their sum would be as far from zero, if each one's sign were a coin's toss."""
    sums = [
        abs(math.fsum(sign * each for sign, each in zip(signs, differences, strict=True)))
        for signs in itertools.product((1, -1), repeat=len(differences))
    ]
    return sum(each >= sums[0] for each in sums) / len(sums)


def _first_token_ms(node: kvsafe.DecodeNode, prompt: list[int], tenant: str, cached: int) -> float:
    scope = kvsafe.Scope(tenant)
    request = turns.when_idle(partial(node.generate, prompt, scope=scope, max_tokens=1))
    if (found := request.result().cached_tokens) != cached:
        raise harness.HarnessError(f"{tenant} had {found} cached, not {cached}")
    return 1000 * request.reply[0].elapsed_s


def measure(model: Model, key_file: Path) -> Iterator[Row]:
    pool_tokens = 4 * CONTEXT_TOKENS
    times: dict[str, list[float]] = {"cached": [], "cold": [], "other": []}
    with (
        harness.PrefillProcess(
            model.folder, key_file, context=CONTEXT_TOKENS, pool_tokens=pool_tokens
        ) as prefill,
        kvsafe.DecodeNode(
            model.folder,
            kvsafe.Network(key_file),
            context_tokens=CONTEXT_TOKENS,
            pool_tokens=pool_tokens,
        ) as node,
    ):
        node.add_prefill(prefill.address)
        for number in range(_PAIRS):
            prompt = model.fresh_prompt(CONVERSATION_TOKENS - TURN_TOKENS)
            # A reply's last token has no KV yet, so it counts as the first of the next turn.
            first = node.generate(
                prompt, scope=kvsafe.Scope("own"), max_tokens=TURN_TOKENS + 1, ignore_eos=True
            )
            prompt += first.tokens + model.fresh_prompt(TURN_TOKENS - 1)
            times["cached"].append(_first_token_ms(node, prompt, "own", CONVERSATION_TOKENS))
            pair = [("cold", model.fresh_prompt(len(prompt))), ("other", prompt)]
            for name, tokens in pair[:: 1 if number % 2 else -1]:
                times[name].append(_first_token_ms(node, tokens, "other", 0))

    cached, cold, other = (statistics.median(each) for each in times.values())
    ratio = turns.paired_ratio(times["cold"], times["cached"])
    target = Target(f"40 times sooner; the median turn is {ratio:.1f}", ratio >= 40)
    yield Row(f"{model.label} second turn", "ms", cached, {"cold": cold}, True, target=target)
    chance = chance_of(
        [math.log(a / b) for a, b in zip(times["other"], times["cold"], strict=True)]
    )
    target = Target(f"no cached token, and no sign in the time: p = {chance:.2f}", chance > 0.05)
    yield Row(f"{model.label} another tenant", "ms", other, {"cold": cold}, True, target=target)
