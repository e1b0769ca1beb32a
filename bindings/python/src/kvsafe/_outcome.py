"""How an operation ended."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import NoReturn, Self

from kvsafe import _abi
from kvsafe._abi import Code, Phase, State
from kvsafe._errors import Error, error_for
from kvsafe._native import decode


@dataclass(frozen=True, slots=True)
class Outcome:
    """An operation's end. The fields are those of KVSAFE_EVENT_END.

    It has no truth value, since having ended is not having finished.
    """

    state: State
    reason: Code = Code.OK
    message: str = ""
    _: KW_ONLY
    retryable: bool = False
    kv_bytes_verified: int = 0
    transport: str = ""

    # Only requests have these.
    cached_tokens: int = 0
    stop_string: int = 0
    request_id: int = 0
    trace_id: bytes = bytes(_abi.TRACE_ID_SIZE)
    phase_ns: Mapping[Phase, int] = field(default_factory=dict)
    preemption_count: int = 0
    retry_count: int = 0

    @property
    def finished(self) -> bool:
        """Whether it is complete and verified."""
        return self.state is State.FINISHED

    def check(self) -> Self:
        """Returns this if it is FINISHED, and otherwise raises the reason."""
        if not self.finished:
            raise error_for(self.reason, self.message or str(self.reason), self.retryable)
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("an Outcome may be a failure: test `is None`, then `finished`")


def outcome_of_event(event: _abi.Event) -> Outcome:
    return Outcome(
        state=State(event.state),
        reason=Code(event.reason),
        message=decode(event.message),
        retryable=bool(event.retryable),
        kv_bytes_verified=event.kv_bytes_verified,
        transport=decode(event.transport),
        cached_tokens=event.cached_tokens,
        stop_string=event.stop_string,
        request_id=event.request_id,
        trace_id=bytes(event.trace_id),
        phase_ns=dict(zip(Phase, event.phase_ns, strict=False)),
        preemption_count=event.preemption_count,
        retry_count=event.retry_count,
    )


def outcome_of_error(error: Error) -> Outcome:
    state = State.CANCELLED if error.code is Code.CANCELLED else State.FAILED
    return Outcome(state, error.code, error.message, retryable=error.retryable)
