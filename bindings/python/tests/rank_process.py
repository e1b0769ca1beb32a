"""A deployment with one process for each rank. The test is its router."""

import itertools
import multiprocessing
from contextlib import ExitStack, contextmanager

import kvsafe
from toy_engine import PATIENCE_S, Engine, eventually

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["numpy", "pytest", "asyncio"])


class Worker:
    """What a rank does for one request."""

    def __init__(self, *arguments):
        self.engine = Engine(*arguments)
        self.endpoint = self.engine.endpoint
        self.lease = self.handoff = None
        self.parts = ExitStack()

    def describe(self):
        return self.engine.rank

    def offer(self, ticket, destinations):
        self.lease = self.engine.compute(self.engine.claim())
        self.handoff = kvsafe.Sender(self.endpoint, self.lease, ticket, destinations)

    def send(self, planes=None, position_count=None):
        self.handoff.send(planes, position_count=position_count)

    def receive(self, ticket, sources):
        self.lease = self.engine.claim(incoming=True)
        self.handoff = kvsafe.Receiver(self.endpoint, self.lease, ticket, sources)

    def progress(self):
        return self.handoff.progress[0]

    def verdict(self):
        return self.handoff.wait(PATIENCE_S)

    def commit(self):
        self.handoff.commit()

    def can_read(self):
        return self.engine.can_read(self.lease, 1)

    def is_exact(self):
        return self.engine.can_read(self.lease) and self.engine.is_exact(self.lease)

    def end(self):
        """Ends the request, and waits for every page to come back."""
        self.parts.close()
        for each in filter(None, (self.handoff, self.lease)):
            each.close()
        eventually(lambda: self.engine.pool.stats().pages_in_use == 0)

    def probe(self, function, ticket, others):
        return function(self.endpoint, ticket, others).kv_bytes_verified

    # A host that routes by hand can get the shards wrong, which a Receiver cannot.

    def offer_by_hand(self, ticket, shard):
        self.lease = self.lease or self.engine.compute(self.engine.claim())
        region = kvsafe.Region(shards=range(shard, shard + 1))
        with self.lease.seal(region) as seal:
            self.parts.enter_context(self.endpoint.offer(ticket, self.lease, region)).add_seal(seal)

    def pull_by_hand(self, pulls):
        """Returns this rank's verdict."""
        self.lease = self.engine.claim(incoming=True)
        pin = self.parts.enter_context(self.lease.pin_receive())
        try:
            for address, ticket, shard in pulls:
                region = kvsafe.Region(shards=range(shard, shard + 1))
                self.endpoint.pull(address, ticket, self.lease, region, into=pin).wait(PATIENCE_S)
        except kvsafe.Error:
            pass  # Even a host that ignores this must not get a good verdict.
        try:
            pin.check()
        except kvsafe.Error as error:
            return error
        return None


def _serve(pipe, arguments):
    worker = Worker(*arguments)
    while True:
        try:
            name, parameters = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((getattr(worker, name)(*parameters), None))
        except Exception as error:
            pipe.send((None, error))


class RankProcess:
    """A Worker in another process."""

    def __init__(self, *arguments):
        self._pipe, far_end = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(far_end, arguments), daemon=True)
        self._process.start()
        far_end.close()

    def ask(self, name, *parameters):
        self._pipe.send((name, parameters))

    def answer(self):
        assert self._pipe.poll(2 * PATIENCE_S), "the rank hangs"
        result, error = self._pipe.recv()
        if error:
            raise error
        return result

    def __call__(self, name, *parameters):
        self.ask(name, *parameters)
        return self.answer()

    def kill(self):
        self._process.kill()
        self._process.join()


def on_all(ranks, name, *parameters):
    for rank in ranks:
        rank.ask(name, *parameters)
    return [rank.answer() for rank in ranks]


@contextmanager
def deployment(network, shape):
    with ExitStack() as stack:
        ranks = []
        for stage, rank in itertools.product(range(shape.stages), range(shape.tensor_ranks)):
            ranks.append(RankProcess(network, shape, rank, stage))
            stack.callback(ranks[-1].kill)
        yield ranks
