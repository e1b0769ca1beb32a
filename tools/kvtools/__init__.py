"""The demo and the benchmarks, and what they share with the Python tests."""

import sys
from pathlib import Path

# The tools use this checkout's package, which needs no installing.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bindings/python/src"))
