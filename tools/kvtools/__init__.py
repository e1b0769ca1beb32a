"""What `./dev` runs in Python, and what that shares with the Python tests."""

import sys

from kvtools.paths import ROOT

# The tools use this checkout's package, which needs no installing.
sys.path.insert(0, str(ROOT / "bindings/python/src"))
