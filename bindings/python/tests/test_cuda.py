"""Tensors in device memory, streams and batches."""

import os
from pathlib import Path

from kvtools.harness import BUILD

DOUBLES = BUILD / "tests/doubles"


def test_device_tensors_are_adopted_moved_checked_and_let_go(python, key, lacking):
    variables = {}
    if not os.environ.get("KVSAFE_REAL_GPU"):
        if not (DOUBLES / "libcuda.so.1").exists():
            lacking("built without the double of the CUDA driver")
        variables["LD_LIBRARY_PATH"] = str(DOUBLES)
    assert python(Path(__file__).with_name("on_gpu.py"), key, **variables) == "passed\n"
