"""Runs an order on the node. Whichever way that ends, none of its requests is left running."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Self

import kvsafe
from kvsafe.serve._formats import Finished, Usage
from kvsafe.serve._model import Order
from kvsafe.serve._vocabulary import Grammar

Write = Callable[[str], Awaitable[None]]
Advance = Callable[[Grammar, int], Awaitable[None]]

_FINISH_REASONS = {kvsafe.Code.STOP: "stop", kvsafe.Code.LENGTH: "length"}


class Generation:
    """Leaving its `with` block cancels what has not ended, on both nodes."""

    def __init__(self, node: kvsafe.DecodeNode, order: Order, advance: Advance) -> None:
        self._node = node
        self._order = order
        self._advance = advance
        self._requests: list[kvsafe.Request] = []
        self._handles = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handles.close()

    async def admit(self, timeouts: kvsafe.RequestOptions) -> None:
        """Returns once both nodes have admitted every choice. Raises the first refusal."""
        for choice in self._order.choices:
            options: kvsafe.RequestOptions = {**choice.options, **timeouts}
            request = self._handles.enter_context(self._node.submit(choice.prompt, **options))
            self._requests.append(request)
            await request.wait_accepted_async()

    async def finish(self, write: Write | None) -> tuple[list[Finished], Usage]:
        """Writes each token's event as it comes. Raises unless every choice finishes."""
        try:
            async with asyncio.TaskGroup() as group:
                for index, choice in enumerate(self._order.choices):
                    group.create_task(self._follow(index, choice.grammar, write))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

        ends = [request.result() for request in self._requests]
        finished = [
            Finished(request.reply, _FINISH_REASONS[end.reason])
            for request, end in zip(self._requests, ends, strict=True)
        ]
        each_prompt = slice(None, None, self._order.choices_per_prompt)
        return finished, Usage(
            prompt_tokens=sum(len(choice.prompt) for choice in self._order.choices[each_prompt]),
            cached_tokens=sum(end.cached_tokens for end in ends[each_prompt]),
            completion_tokens=sum(len(choice.tokens) for choice in finished),
        )

    async def _follow(self, index: int, grammar: Grammar | None, write: Write | None) -> None:
        request = self._requests[index]
        events = self._order.format.opening(index)
        event_for = self._order.format.token_writer(index)
        if grammar:
            _steer(request, grammar)
        async for token in request:
            # The mask comes first, so that the model runs while the event is written.
            if grammar and request.outcome is None:
                await self._advance(grammar, token.id)
                _steer(request, grammar)
            if write:
                await write(events + event_for(token))
                events = ""

    @property
    def node_ids(self) -> list[int]:
        """The numbers by which the node's log knows the requests that have ended."""
        return [end.request_id for it in self._requests if (end := it.outcome) is not None]


def _steer(request: kvsafe.Request, grammar: Grammar) -> None:
    # If it has just ended, its stream is about to say how.
    with suppress(kvsafe.Error):
        if grammar.mask is None:
            request.fail_mask("the schema is too complex to follow any further")
        else:
            request.set_mask(grammar.mask)
