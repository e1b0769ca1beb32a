"""A program that uses the package on a GPU, or on the double of its driver.

PyTorch cannot run on the double, so its tensors are made here.
"""

import ctypes as c
import sys
import weakref
from contextlib import contextmanager

import numpy as np

import kvsafe
from kvsafe import Code, _dlpack
from toy_engine import eventually

driver = c.CDLL("libcuda.so.1")
DEVICE_MAPPED = 2


def cuda(name, *arguments):
    assert driver[name](*arguments) == 0, name


class DeviceTensor:
    """A NumPy array's copy on the device."""

    def __init__(self, array):
        self._address, self._like = c.c_void_p(), array
        cuda("cuMemAlloc_v2", c.byref(self._address), c.c_size_t(array.nbytes))
        self.write(array)

    def _copy(self, destination, source):
        cuda("cuMemcpyAsync", destination, source, c.c_size_t(self._like.nbytes), None)
        cuda("cuStreamSynchronize", None)

    def write(self, array):
        self._copy(self._address, array.ctypes)

    def read(self):
        array = np.empty_like(self._like)
        self._copy(array.ctypes, self._address)
        return array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream == -1
        capsule = self._like.__dlpack__()
        raw = _dlpack._DLTensor.from_address(_dlpack._capsule_pointer(capsule, b"dltensor"))
        raw.data, raw.device_type = self._address, 2
        return capsule


class Stream:
    def __init__(self):
        stream = c.c_void_p()
        cuda("cuStreamCreate", c.byref(stream), 1)
        self.cuda_stream = stream.value

    @contextmanager
    def stalled(self):
        word = c.POINTER(c.c_uint32)()
        cuda("cuMemHostAlloc", c.byref(word), c.c_size_t(4), DEVICE_MAPPED)
        word[0] = 0
        cuda("cuStreamWaitValue32_v2", c.c_void_p(self.cuda_stream), word, 1, 0)
        try:
            yield
        finally:
            word[0] = 1


def start(cache):
    layout = kvsafe.Layout([kvsafe.Plane.adopt(cache)])
    pool = kvsafe.Pool(layout, model_id="toy", context_tokens=32)
    assert pool.device == "cuda:0"
    return kvsafe.Endpoint(pool, kvsafe.Network(sys.argv[1], "127.0.0.1:0", transport="tcp"))


def main():
    context = c.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", c.byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    stream, prompt = Stream(), range(32)
    values = np.random.default_rng(0).random((4, 16, 2, 8)).astype(np.float16)
    sent, received = DeviceTensor(values), DeviceTensor(np.zeros_like(values))
    source, destination = start(sent), start(received)

    here, there = source.pool.claim(prompt), destination.pool.claim(prompt)
    with here.pin_write(stream=stream) as pin:
        sent.write(values)
        pin.commit()
    ticket = kvsafe.create_ticket()
    sender = kvsafe.Sender(source, here, ticket)
    receiver = kvsafe.Receiver(destination, there, ticket, [kvsafe.Rank.of(source)], stream=stream)
    sender.send(stream=stream)
    sender.result(60)
    receiver.result(60)
    receiver.commit()
    assert np.array_equal(received.read()[there.pages()], values[here.pages()])

    tables = DeviceTensor(np.array([there.pages(), there.pages()[::-1]], np.int32))
    with destination.pool.create_batch(2) as batch:
        batch.begin([kvsafe.Row(there, 32)] * 2, stream=stream)
        batch.check(tables, stream=stream)
        assert batch.end().wait(60).reason is Code.OWNERSHIP
        assert batch.take_verdicts() == [Code.OK, Code.OWNERSHIP]

    alive = weakref.ref(received._like)
    del received
    for each in (destination.pool, destination, receiver):
        each.close()
    with stream.stalled():
        there.pin_read(stream=stream).close()
        there.close()
        assert alive() is not None, "the device has yet to finish with it"
    eventually(lambda: alive() is None)
    print("passed")


if __name__ == "__main__":
    main()
