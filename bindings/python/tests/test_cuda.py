"""Tensors in device memory, streams and batches."""

from pathlib import Path


def test_device_tensors_are_adopted_moved_checked_and_let_go(python, key, with_cuda):
    assert python(Path(__file__).with_name("on_gpu.py"), key, **with_cuda) == "passed\n"
