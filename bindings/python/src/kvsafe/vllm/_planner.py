"""The connector's half in the scheduler. It decides what is handed off, and plans each step."""

import weakref
from typing import Any

from vllm.v1.request import RequestStatus

from kvsafe import Error, create_ticket
from kvsafe.vllm._log import logger
from kvsafe.vllm._messages import Abandon, Commit, Decline, Plan, Receive, Scheduled, Send
from kvsafe.vllm._mirror import Holder, Mirror
from kvsafe.vllm._params import Handoff, from_params, to_params
from kvsafe.vllm._settings import Settings

_COMPLETED = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)


def _handed_tokens(request: Any) -> int:
    """The decode server runs the last token itself, to get its logits."""
    return int(request.num_prompt_tokens) - 1


class Planner:
    """Every collection here has at most one entry for each request that vLLM has."""

    def __init__(self, vllm_config: Any, settings: Settings, manager: Any) -> None:
        self._settings = settings
        self._ranks = vllm_config.parallel_config.tensor_parallel_size
        self._speculative = vllm_config.speculative_config is not None
        self._groups = manager.kv_cache_config.kv_cache_groups
        self._mirror = Mirror(manager)
        self._collectable: dict[str, Handoff] = {}
        self._collectors: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        self._siblings: dict[str, Any] = {}
        self._admitted: list[tuple[Any, int]] = []
        self._receiving: set[str] = set()
        self._offered: set[str] = set()
        self.addresses: tuple[str, ...] = ()

    @property
    def has_orders(self) -> bool:
        return bool(self._mirror.orders)

    def requests_by_claim(self) -> dict[int, Any]:
        return {holder.claim: holder.request for holder in self._mirror.holders.values()}

    def on_new_request(self, request: Any) -> None:
        params = request.kv_transfer_params
        if not isinstance(params, dict):
            request.kv_transfer_params = None
        elif params.get("do_remote_prefill"):
            try:
                handoff = from_params(params, self._settings.peers, self._ranks)
            except ValueError as error:
                logger.warning("Computing the prompt of %r here: %s", request.request_id, error)
            else:
                self._expect(request, handoff)

    def _expect(self, request: Any, handoff: Handoff) -> None:
        """With n > 1, vLLM gives several requests one ticket. The rest hit the first one's KV."""
        first = self._collectors.get(handoff.ticket)
        if first is None or first.is_finished():
            self._collectors[handoff.ticket] = request
            self._collectable[request.request_id] = handoff
        else:
            self._siblings[request.request_id] = first

    def remote_tokens(self, request: Any, hit_tokens: int) -> int | None:
        """None has vLLM ask again later."""
        first = self._siblings.get(request.request_id)
        if first is not None and first.status == RequestStatus.WAITING_FOR_REMOTE_KVS:
            return None
        if request.request_id not in self._collectable:
            return 0
        return max(_handed_tokens(request) - hit_tokens, 0)

    def on_allocated(self, request: Any, remote_tokens: int) -> None:
        # One that has received its prompt, or more streamed input, still has its lease.
        if request.request_id not in self._mirror.holders or request.num_computed_tokens == 0:
            self._admitted.append((request, remote_tokens))

    def plan(self, output: Any) -> Plan:
        mirror, counts = self._mirror, output.num_scheduled_tokens
        # vLLM may have reused, within this step, whatever it freed. So all frees come first.
        for request_id in output.preempted_req_ids & mirror.holders.keys():
            mirror.release(mirror.holders[request_id])
        for holder in mirror.holders.values():
            mirror.trim(holder)
        for request_id, holder in mirror.holders.items():
            if count := counts.get(request_id, 0):
                holder.scheduled_end = holder.request.num_computed_tokens + count
                mirror.grow(holder)
            mirror.add_tokens(holder, scheduled=count > 0)
        for request, remote_tokens in self._admitted:
            self._admit(request, remote_tokens, counts.get(request.request_id, 0))
        self._admitted.clear()

        scheduled = {it: self._row(mirror.holders[it], count) for it, count in counts.items()}
        orders, mirror.orders = mirror.orders, []
        return Plan(orders, scheduled)

    def _admit(self, request: Any, remote_tokens: int, token_count: int) -> None:
        request_id, end = request.request_id, request.num_computed_tokens
        hit = end - remote_tokens
        holder = self._mirror.admit(request, hit, incoming=remote_tokens > 0)
        holder.scheduled_end = end + token_count
        if remote_tokens:
            handoff = self._collectable.pop(request_id)
            self._mirror.orders.append(Receive(holder.claim, request_id, handoff, range(hit, end)))
            self._receiving.add(request_id)
        else:
            self._decline(request_id)

    def _decline(self, request_id: str) -> None:
        if (handoff := self._collectable.pop(request_id, None)) is not None:
            self._mirror.orders.append(Decline(handoff))

    def _row(self, holder: Holder, token_count: int) -> Scheduled:
        start = holder.request.num_computed_tokens
        unverified = holder.request.num_output_placeholders if self._speculative else 0
        return Scheduled(holder.claim, range(start - unverified, start + 1), token_count)

    def on_output(self, output: Any) -> None:
        """vLLM reports a transfer once every rank has, so this is the verdict of them all."""
        self._offered -= output.finished_sending or set()
        for request_id in self._receiving & (output.finished_recving or set()):
            holder = self._mirror.holders[request_id]
            if request_id in output.failed_recving:
                self._abandon(holder)
            else:
                self._receiving.remove(request_id)
                self._mirror.orders.append(Commit(holder.claim))

    def _abandon(self, holder: Holder) -> None:
        self._receiving.remove(holder.request.request_id)
        self._mirror.forget(holder)
        self._mirror.orders.append(Abandon(holder.claim))

    def on_finished(self, request: Any) -> dict[str, Any] | None:
        """Returns the parameters of an offer, if the blocks are to stay for one."""
        request_id = request.request_id
        self._decline(request_id)
        self._siblings.pop(request_id, None)
        holder = self._mirror.holders.get(request_id)
        if holder is None:
            return None
        if request_id in self._receiving:
            # vLLM keeps these blocks until every worker has reported the transfer's end.
            self._abandon(holder)
            return None
        if (handoff := self._offer(holder)) is None:
            self._mirror.release(holder)
            return None
        self._mirror.forget(holder)
        self._mirror.orders.append(Send(holder.claim, request_id, handoff, _handed_tokens(request)))
        self._offered.add(request_id)
        return to_params(handoff)

    def _offer(self, holder: Holder) -> Handoff | None:
        request, settings = holder.request, self._settings
        wanted = (request.kv_transfer_params or {}).get("do_remote_decode")
        # A request that was preempted may finish on a token in flight, after its blocks have gone.
        computed = request.num_computed_tokens >= _handed_tokens(request) > 0
        if not (wanted and self.addresses and request.status in _COMPLETED and computed):
            return None
        self._mirror.trim(holder)
        if len(self._offered) >= settings.max_offers:
            problem = f"{settings.max_offers} offers already wait, which is max_offers"
        elif holder.claimed_tokens != request.num_prompt_tokens or self._lost_window(holder):
            problem = "it has gone on beyond its prompt; set max_tokens to 1"
        else:
            try:
                ticket = create_ticket(lifetime_ms=settings.handoff_timeout_ms)
                return Handoff(ticket, self.addresses, settings.decode_tensor_ranks)
            except Error as error:
                problem = error.message
        logger.warning("Not offering the KV of %r: %s", request.request_id, problem)
        return None

    def _lost_window(self, holder: Holder) -> bool:
        end = _handed_tokens(holder.request)
        return any(
            held.start * group.block_size > max(end - group.sliding_window_reach, 0)
            for held, group in zip(holder.tables, self._groups, strict=True)
        )
