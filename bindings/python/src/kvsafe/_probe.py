"""The KV layer's preflight: a hand-off of the whole context, before a deployment takes traffic."""

from collections.abc import Sequence

from kvsafe._errors import Error
from kvsafe._handoff import Receiver, Sender, refuse_to_receive, refuse_to_send
from kvsafe._native import Stream
from kvsafe._outcome import Outcome
from kvsafe._ranks import Rank
from kvsafe._transfer import Endpoint


def send_probe(
    endpoint: Endpoint,
    ticket: bytes,
    destinations: Sequence[Rank] = (Rank(),),
    *,
    token_count: int = 0,
    timeout_ms: int = 0,
    stream: Stream = None,
) -> Outcome:
    """Fills a made-up prompt with a pattern, and blocks until the destinations have verified it.

    Call it on every source rank, and `receive_probe` on every destination rank. It overwrites
    free pages, so the engine's prefix cache must be empty.

    Args:
        token_count: The same on both sides. Default: the advertised context.

    Raises:
        Error: If either pool cannot hold it, the peers do not match, or any byte is wrong.
    """
    try:
        lease = endpoint.pool.claim_probe(token_count, fill=True, stream=stream)
    except Error as error:
        refuse_to_send(endpoint, ticket, destinations, error.code, error.message)
        raise
    with lease, Sender(endpoint, lease, ticket, destinations, timeout_ms=timeout_ms) as sender:
        sender.send(stream=stream)
        return sender.result()


def receive_probe(
    endpoint: Endpoint,
    ticket: bytes,
    sources: Sequence[Rank],
    *,
    token_count: int = 0,
    timeout_ms: int = 0,
    stream: Stream = None,
) -> Outcome:
    """The other side of `send_probe`. It ends by checking each table, as a step would."""
    pool = endpoint.pool
    try:
        lease = pool.claim_probe(token_count, stream=stream)
    except Error as error:
        refuse_to_receive(endpoint, ticket, sources, error.code, error.message)
        raise
    with (
        lease,
        Receiver(
            endpoint, lease, ticket, sources, timeout_ms=timeout_ms, stream=stream
        ) as receiver,
    ):
        outcome = receiver.result()
        receiver.commit()
        for group in filter(pool.layout.planes_of, range(len(pool.layout.groups))):
            lease.check(lease.pages(group=group), lease.prompt_tokens, group=group)
        return outcome
