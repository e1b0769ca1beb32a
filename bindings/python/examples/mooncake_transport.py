"""Keep your own transport, and check what it delivers. Here Mooncake moves the bytes.

Mooncake reports four transfers as successes, and three of them are wrong. Run it with

    pip install numpy mooncake-transfer-engine-non-cuda && python mooncake_transport.py

Mooncake listens on every interface, with no key. On a shared network, run this in a network
namespace of its own.
"""

import multiprocessing
import os
from multiprocessing.connection import Connection

import numpy as np

import kvsafe

PAGES, PAGE_TOKENS, HEADS, HEAD_SIZE = 8, 16, 2, 64
PAGE_BYTES = PAGE_TOKENS * HEADS * HEAD_SIZE * 2

PROMPT = list(range(3 * PAGE_TOKENS))
SCOPE = kvsafe.Scope("alice")
SOURCE_PAGES, DESTINATION_PAGES = [5, 2, 7], [1, 6, 3]
EARLIER_PAGES = [0, 1, 3]  # On the source, these still hold another request's KV.


class Engine:
    """What each side has: a cache that it owns, a pool that guards it, and a transport."""

    def __init__(self) -> None:
        os.environ |= {"MC_FORCE_TCP": "1", "MC_LOG_LEVEL": "ERROR"}
        from mooncake.engine import TransferEngine

        # Pages are reused without zeroing, so they start with someone else's KV.
        shape = PAGES, PAGE_TOKENS, HEADS, HEAD_SIZE
        self.cache = np.random.default_rng().normal(size=shape).astype(np.float16)
        self.pool = kvsafe.Pool(
            kvsafe.Layout([kvsafe.Plane.adopt(self.cache, "page token head")]),
            model_id="example@1",
            context_tokens=PAGES * PAGE_TOKENS,
            host_picks_pages=True,
        )
        self.mooncake = TransferEngine()
        succeed(self.mooncake.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        succeed(self.mooncake.register_memory(self.cache.ctypes.data, self.cache.nbytes))


def succeed(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"Mooncake returned {status}")


def prefill(router: Connection) -> None:
    engine = Engine()
    with engine.pool.claim(PROMPT, SCOPE) as lease:
        lease.add_pages(SOURCE_PAGES)
        with lease.pin_write() as pin:
            engine.cache[SOURCE_PAGES] = np.reshape(PROMPT, (-1, PAGE_TOKENS, 1, 1))
            pin.commit()

        # The seal keeps the pages from reuse until the other side has stopped reading.
        with lease.seal() as seal:
            session = f"127.0.0.1:{engine.mooncake.get_rpc_port()}"
            router.send((session, engine.cache.ctypes.data, seal.manifest()))
            router.recv()


def receive(engine: Engine, source: tuple[str, int, bytes], pages: list[int], size: int) -> str:
    """Has Mooncake read the first `size` bytes of each of the source's `pages`."""
    session, base, manifest = source
    with engine.pool.claim(PROMPT, SCOPE) as lease:
        lease.add_pages(DESTINATION_PAGES, incoming=True)
        with lease.pin_receive() as pin:
            here = [engine.cache.ctypes.data + page * PAGE_BYTES for page in DESTINATION_PAGES]
            there = [base + page * PAGE_BYTES for page in pages]
            # Hold the pin until the transport has completed, or has been fenced.
            succeed(engine.mooncake.batch_transfer_sync_read(session, here, there, [size] * 3))
            try:
                pin.verify(manifest).result()
            except kvsafe.IntegrityError as error:
                return f"caught: {error}"
            pin.commit()

        lease.check(DESTINATION_PAGES, len(PROMPT))
        return f"verified: position 47 holds {engine.cache[DESTINATION_PAGES[2], 15, 0, 0]}"


def main() -> None:
    processes = multiprocessing.get_context("spawn")
    router, far_end = processes.Pipe()
    process = processes.Process(target=prefill, args=(far_end,), daemon=True)
    process.start()
    far_end.close()
    engine, source = Engine(), router.recv()

    transfers = {
        "short": (SOURCE_PAGES, PAGE_BYTES - 128),
        "misplaced": (SOURCE_PAGES[::-1], PAGE_BYTES),
        "stale": (EARLIER_PAGES, PAGE_BYTES),
        "good": (SOURCE_PAGES, PAGE_BYTES),
    }
    for name, (pages, size) in transfers.items():
        print(f"{name}: Mooncake succeeded; {receive(engine, source, pages, size)}")

    router.send("done")
    process.join()


if __name__ == "__main__":
    main()
