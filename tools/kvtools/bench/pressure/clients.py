"""Clients that keep a node busy, change their minds, and check every token."""

import heapq
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass

import kvsafe
from kvtools.bench.shape import Model
from kvtools.harness import HarnessError

CONTEXT_TOKENS = 96
_TENANTS = ("", *(f"tenant {number}" for number in range(15)))
_CANCELLED_SHARE = 0.2
_URGENT_SHARE = 0.05
_POLL_S = 0.05


@dataclass(frozen=True)
class Job:
    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]


def make_jobs(model: Model, count: int) -> list[Job]:
    """Each starts with one of a few preambles. Its reply is from a run alone, with no cache."""
    chance = random.Random(0)

    def text(least: int, most: int) -> list[int]:
        return chance.choices(range(model.shape.vocab_size), k=chance.randint(least, most))

    preambles = [text(16, 32) for _ in range(4)]
    prompts = [chance.choice(preambles) + text(1, 24) for _ in range(count)]
    with kvsafe.DecodeNode(model.folder, context_tokens=CONTEXT_TOKENS) as node:
        alone = [
            node.generate(each, max_tokens=chance.randint(4, 40), temperature=1, ignore_eos=True)
            for each in prompts
        ]
    return [Job(each, run.tokens, run.logprobs) for each, run in zip(prompts, alone, strict=True)]


@dataclass
class _Flight:
    job: Job
    last_token: int | None = None  # After which its client cancels.


class Clients:
    def __init__(self, node: kvsafe.DecodeNode, jobs: list[Job]) -> None:
        self.ends: Counter[str] = Counter()
        self.retry_count = 0
        self._node, self._jobs = node, jobs
        self._chance = random.Random(1)
        self._flights: dict[kvsafe.Request, _Flight] = {}
        self._cancels: list[tuple[float, int, kvsafe.Request]] = []
        self._order = itertools.count()
        self._latency_s = 1.0

    def run(self, in_flight: int, seconds: float) -> float:
        """Returns the goodput: tokens a second, in replies that finished."""
        good_count, start = 0, time.perf_counter()
        while (now := time.perf_counter()) < start + seconds:
            while len(self._flights) < in_flight:
                self._submit(now)
            good_count += self._poll(now)
        return good_count / (now - start)

    def finish(self, patience_s: float = 600) -> None:
        deadline = time.perf_counter() + patience_s
        while self._flights:
            if (now := time.perf_counter()) > deadline:
                raise HarnessError(f"{len(self._flights)} requests never ended")
            self._poll(now)

    def _submit(self, now: float) -> None:
        chance, job = self._chance, self._chance.choice(self._jobs)
        request = self._node.submit(
            job.prompt,
            scope=kvsafe.Scope(chance.choice(_TENANTS)),
            max_tokens=len(job.tokens),
            temperature=1,
            ignore_eos=True,
            priority=int(chance.random() < _URGENT_SHARE),
        )
        flight = self._flights[request] = _Flight(job)
        if chance.random() >= _CANCELLED_SHARE:
            return
        # Half at any time, which under overload is mostly in the queue; and half in mid-reply.
        flight.last_token = len(job.tokens) - 2
        if chance.random() < 0.5:
            due = now + chance.uniform(0, self._latency_s)
            heapq.heappush(self._cancels, (due, next(self._order), request))
        else:
            flight.last_token = chance.randint(1, flight.last_token)

    def _poll(self, now: float) -> int:
        while self._cancels and self._cancels[0][0] <= now:
            heapq.heappop(self._cancels)[2].cancel()
        updated = [each for each in self._node.poll(_POLL_S) if each in self._flights]
        return sum(self._follow(request, now) for request in updated)

    def _follow(self, request: kvsafe.Request, now: float) -> int:
        flight, end = self._flights[request], request.outcome
        if end is None:
            if flight.last_token and len(request.reply) >= flight.last_token:
                request.cancel()
            return 0

        _check(request, end, flight.job)
        del self._flights[request]
        request.close()
        self.ends[f"{end.state} ({end.reason})"] += 1
        self.retry_count += end.retry_count
        if not end.finished:
            return 0
        self._latency_s += (now - request.submitted_at - self._latency_s) / 20
        return len(request.reply)


def _check(request: kvsafe.Request, end: kvsafe.Outcome, job: Job) -> None:
    count = len(job.tokens if end.finished else request.reply)
    if (request.tokens, request.logprobs) != (job.tokens[:count], job.logprobs[:count]):
        raise HarnessError(f"request {end.request_id} differs from its run alone")
    if not end.finished and not end.message:
        raise HarnessError(f"request {end.request_id} is {end.state}, and does not say why")
