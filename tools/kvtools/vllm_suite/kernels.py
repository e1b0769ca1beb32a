"""Compiles the few of vLLM's CPU kernels that the tests' models need, from vLLM's own source.

Its wheel is a CUDA build, and its full CPU build needs oneDNN and a CPU build of Triton.
"""

import re
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

SOURCES = (
    "activation",
    "block_table",
    "cpu_attn",
    "cpu_isa",
    "input_batch",
    "layernorm",
    "mla_decode",
    "pos_encoding",
    "sampling_kernels",
    "utils",
)
HEAD_SIZES = [32, 64]
FLAGS = (
    "-std=c++20 -O1 -w -shared -fPIC -fopenmp -mavx2 -mfma -mf16c -DTORCH_EXTENSION_NAME=_C "
    "-DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2"
)


def build(source: Path, torch: Path, library: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        csrc = Path(shutil.copytree(source / "csrc", Path(scratch, "csrc")))
        _write_dispatch(csrc / "cpu")
        # One translation unit, since PyTorch's headers take longer than the kernels.
        unit = csrc / "cpu/unit.cpp"
        kernels = "\n".join((csrc / f"cpu/{name}.cpp").read_text() for name in SOURCES)
        unit.write_text(f"{kernels}\n" + _bindings(csrc / "cpu", kernels))
        includes = (csrc, torch / "include", torch / "include/torch/csrc/api/include")
        subprocess.run(
            [
                *("g++", *FLAGS.split(), *(f"-I{folder}" for folder in includes)),
                *(str(unit), f"-L{torch}/lib", "-lc10", "-ltorch_cpu", "-o", str(library)),
            ],
            check=True,
        )


def _write_dispatch(cpu: Path) -> None:
    """Has vLLM's generator instantiate attention for the tests' head sizes alone."""
    generator = runpy.run_path(str(cpu / "generate_cpu_attn_dispatch.py"))
    generator["HEAD_DIMS_32"][:] = HEAD_SIZES
    generator["HEAD_DIMS_16"].clear()
    (cpu / "cpu_attn_dispatch_generated.h").write_text(generator["generate_header_file"]())


def _bindings(cpu: Path, kernels: str) -> str:
    """vLLM's registrations of the operators whose functions `kernels` defines."""
    source = (cpu / "torch_bindings.cpp").read_text()
    statements = re.findall(r'ops\.(?:def|impl)\((?:"(?:\\.|[^"\\])*"|[^";])*;', source)
    by_name: dict[str, dict[str, None]] = {}
    for statement in statements:
        name = re.split(r"\W+", statement)[2]
        by_name.setdefault(name, {})[statement] = None
    kept = []
    for texts in by_name.values():
        text = "\n".join(texts)
        function = re.search(r"&(?:\w+::)?(\w+)\);", text)
        if function and re.search(rf"^\w[^\n(]* {function[1]}\(", kernels, re.MULTILINE):
            kept.append(text)
    return "TORCH_LIBRARY(_C, ops) {\n" + "\n".join(kept) + "\n}\n"
