"""A host's own kernels, under a node.

No pointer of a step reaches the host's code: its inputs are copied out, and its logits in.
"""

import ctypes as c
import logging
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvsafe import _abi, _dlpack
from kvsafe._abi import Code
from kvsafe._dlpack import Tensor
from kvsafe._errors import invalid
from kvsafe._layout import Layout, layout_struct, resolve
from kvsafe._native import call, string, struct


@dataclass(frozen=True, slots=True, kw_only=True)
class StepSequence:
    """One request's part of a step, as in kvsafe_sequence. Its pages have been checked.

    Write the KV of `tokens` from `first_position` on. Position p is slot p % page_tokens of page
    `page_tables[group][p // page_tokens]`.
    """

    tokens: "array[int]"
    first_position: int
    page_tables: "list[array[int]]"
    wants_logits: bool


@dataclass(frozen=True, kw_only=True)
class Runner:
    """A model's kernels, as in kvsafe_runner.

    Attributes:
        run: Runs one step, on the node's thread for it, and returns once nothing of it can touch
            the pages. For each sequence it gives the last token's logits, as a float32 tensor in
            host memory; or None if they are not wanted; or an exception, to fail that request
            alone. If it raises, the step's requests fail with `Code.RUNNER`. It must not close the
            node.
        layout: Made of `Plane.adopt`ed tensors, with no `groups`.
        model_id: Names the model and its weights. Peers must match.
        arithmetic: Names the kernels and the processor.
    """

    run: Callable[[Sequence[StepSequence]], Sequence[Tensor | Exception | None]]
    layout: Layout
    model_id: str
    vocab_size: int
    context_tokens: int
    stop_tokens: Sequence[int] = ()
    arithmetic: str | None = None


def runner_struct(runner: Runner, device: str) -> _abi.Runner:
    """It holds the callback and the tensors, so keep it until the node is released."""
    layout = resolve(runner.layout)
    if runner.layout.groups or len(set(layout.groups)) != 1:
        raise invalid("a runner's layout has no groups, and the same pages in every plane")
    if not all(plane.base for plane in layout.planes):
        raise invalid("a runner's planes must be its own tensors; see Plane.adopt")

    def submit(_context: int, step: Any) -> None:
        failure = None
        try:
            _run_step(runner, step.contents, len(layout.groups))
        except BaseException as error:
            # The exception's text may quote a prompt, so it goes to the host's log alone.
            failure = f"the runner raised {type(error).__name__}"
            logging.getLogger("kvsafe").exception("the runner failed a step")
            _synchronise(device)
        finally:
            call("step_complete", step.contents.id, string(failure))

    group = layout.groups[0]
    ungrouped = replace(
        layout, groups=(), page_count=group.page_count, page_tokens=group.page_tokens
    )
    return struct(
        _abi.Runner,
        model_id=runner.model_id,
        arithmetic=runner.arithmetic,
        layout=layout_struct(ungrouped),
        vocab_size=runner.vocab_size,
        context_tokens=runner.context_tokens,
        stop_tokens=(c.c_uint32 * len(runner.stop_tokens))(*runner.stop_tokens),
        stop_token_count=len(runner.stop_tokens),
        submit=_abi.RunnerSubmit(submit),
    )


def _synchronise(name: str) -> None:
    """Waits for a GPU, on which a step that raised may have left kernels running."""
    if name == "cpu":
        return
    ordinal = int(name.partition(":")[2] or 0)
    driver, device, context = c.CDLL("libcuda.so.1"), c.c_int(), c.c_void_p()
    # A driver that fails here has lost its context, and runs nothing more.
    if driver.cuDeviceGet(c.byref(device), ordinal):
        return
    if driver.cuDevicePrimaryCtxRetain(c.byref(context), device):
        return
    if not driver.cuCtxPushCurrent_v2(context):
        driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent_v2(c.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)


def _copy(pointer: Any, count: int) -> "array[int]":
    return array("I", c.string_at(pointer, 4 * count))


def _run_step(runner: Runner, step: _abi.Step, group_count: int) -> None:
    first = c.addressof(step.sequences.contents)
    sequences = [
        _abi.StepSequence.from_address(first + at * step.sequence_stride)
        for at in range(step.sequence_count)
    ]
    copies = [
        StepSequence(
            tokens=_copy(it.tokens, it.token_count),
            first_position=it.first_position,
            page_tables=[
                _copy(it.page_tables[group], it.page_count) for group in range(group_count)
            ],
            wants_logits=bool(it.logits),
        )
        for it in sequences
    ]
    for at, (sequence, result) in enumerate(zip(sequences, runner.run(copies), strict=True)):
        if isinstance(result, Exception):
            step.verdicts[at] = Code.RUNNER
        elif sequence.logits:
            _store_logits(result, sequence.logits, runner.vocab_size)


def _store_logits(logits: Any, destination: Any, vocab_size: int) -> None:
    memory = _dlpack.borrow(logits, "logits")
    found = memory.device, memory.type_code, memory.item_bytes, memory.shape
    if found != ("cpu", _dlpack.FLOAT, 4, (vocab_size,)) or not memory.is_contiguous_from(0):
        raise invalid(f"logits must be {vocab_size} contiguous float32 values in host memory")
    c.memmove(destination, memory.address, 4 * vocab_size)
