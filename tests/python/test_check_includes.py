"""The check of include directions fails when it should."""

import subprocess
import sys

import pytest

from kvtools import harness

HEADERS = (
    "include/kvsafe.h",
    "kernels/cpu/matmul.h",
    "lib/base/result.h",
    "lib/pool/lease.h",
    "lib/transfer/wire.fbs",
    "tests/support/matchers.h",
    "tools/kvsafe/options.h",
)


def check(root, source, include):
    for name in (*HEADERS, source):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / source).write_text(f"#include <vector>\n#include {include}\n")
    script = harness.ROOT / "tools/check_includes.py"
    return subprocess.run([sys.executable, script, root], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("lib/pool/a.cc", '"base/result.h"'),
        ("lib/pool/a.cc", '"pool/lease.h"'),
        ("lib/pool/a.cc", '"kvsafe.h"'),
        ("lib/runner/a.cc", '"kernels/cpu/matmul.h"'),
        ("lib/net/a.cc", "<net/if.h>"),
        ("tools/kvsafe/a.cc", '"options.h"'),
        ("examples/a.c", "<kvsafe.h>"),
    ],
)
def test_include_of_something_lower_passes(tmp_path, source, include):
    assert check(tmp_path, source, include).returncode == 0


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("lib/base/a.h", '"pool/lease.h"'),
        ("lib/base/a.h", "<pool/lease.h>"),
        ("lib/base/a.h", '"../pool/lease.h"'),
        ("lib/base/a.h", '"lib/pool/lease.h"'),
        ("lib/net/a.cc", '"transfer/wire_generated.h"'),
        ("lib/abi/a.cc", '"tests/support/matchers.h"'),
        ("kernels/cpu/a.cc", '"base/result.h"'),
        ("tools/kvsafe/a.cc", '"base/result.h"'),
        ("examples/a.c", '"kernels/cpu/matmul.h"'),
        ("include/a.h", '"base/result.h"'),
    ],
)
def test_include_against_the_direction_fails_and_is_located(tmp_path, source, include):
    result = check(tmp_path, source, include)
    assert result.returncode == 1
    assert result.stdout.startswith(f"{source}:2: ")


def test_folder_without_a_place_in_the_order_fails(tmp_path):
    result = check(tmp_path, "lib/extras/a.cc", "<string>")
    assert result.returncode == 1
    assert "lib/extras has no place" in result.stdout
