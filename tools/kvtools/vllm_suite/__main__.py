"""Makes the suite's environment if it is missing or out of date, then runs pytest in it."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

from kvtools.paths import CACHE, ROOT
from kvtools.vllm_suite import kernels

HERE = Path(__file__).parent
BINDINGS = ROOT / "bindings/python"
ENVIRONMENT = CACHE / "vllm-venv"
REQUIREMENTS = HERE / "requirements.txt"
# What the suite takes from vLLM's source release.
SOURCE = ENVIRONMENT / "vllm-source"
PROXY = "tests/v1/kv_connector/nixl_integration/toy_proxy_server.py"


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr)


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def site_packages() -> Path:
    (folder,) = ENVIRONMENT.glob("lib/python*/site-packages")
    return folder


def install() -> None:
    stamp = ENVIRONMENT / f"requirements-{digest(REQUIREMENTS)}"
    if stamp.exists():
        return
    say(f"installing vLLM into {ENVIRONMENT}, which takes 6.3 GB and some minutes")
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    venv.create(ENVIRONMENT, symlinks=True, with_pip=True)
    options = ("--quiet", "--no-deps", "--no-compile", "--requirement")
    subprocess.run([ENVIRONMENT / "bin/pip", "install", *options, REQUIREMENTS], check=True)
    stamp.touch()


def unpack_source() -> None:
    if SOURCE.exists():
        return
    say("downloading vLLM's source release")
    (version,) = re.findall(r"^vllm==(.+)$", REQUIREMENTS.read_text(), re.MULTILINE)
    # pip reads a source release's metadata even to download it. These spare it a CUDA build's.
    settings = {"VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": version}
    options = ("--quiet", "--no-deps", "--no-binary=vllm", "--no-build-isolation")
    root = f"vllm-{version}"
    with tempfile.TemporaryDirectory(dir=ENVIRONMENT) as scratch:
        subprocess.run(
            [ENVIRONMENT / "bin/pip", "download", *options, "--dest", scratch, f"vllm=={version}"],
            env=os.environ | settings,
            check=True,
        )
        with tarfile.open(Path(scratch, f"{root}.tar.gz")) as archive:
            for member in archive:
                wanted = member.name.startswith((f"{root}/csrc/", f"{root}/{PROXY}"))
                if wanted and member.isfile() and ".." not in member.name:
                    archive.extract(member, scratch)
        Path(scratch, root).rename(SOURCE)


def compile_kernels() -> Path:
    library = ENVIRONMENT / f"cpu_kernels-{digest(HERE / 'kernels.py')}.so"
    if not library.exists():
        say("compiling vLLM's CPU kernels, which takes about a minute")
        partial = library.with_suffix(".partial")
        kernels.build(SOURCE, site_packages() / "torch", partial)
        partial.rename(library)
    return library


def register_platform() -> None:
    """vLLM finds a platform through an installed distribution's entry point."""
    folder = site_packages() / "kvsafe_test_platform-0.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: kvsafe_test_platform\nVersion: 0\n"
    )
    (folder / "entry_points.txt").write_text("[vllm.platform_plugins]\ntests = cpu_plugin:name\n")


def main() -> None:
    install()
    unpack_source()
    register_platform()
    tests = BINDINGS / "tests/vllm"
    settings = {
        "KVSAFE_VLLM_KERNELS": str(compile_kernels()),
        "KVSAFE_VLLM_PROXY": str(SOURCE / PROXY),
        # Most of a server's start is imports, so keep their bytecode, but not in the checkout.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(ENVIRONMENT / "bytecode"),
        "PYTHONPATH": os.pathsep.join(map(str, (BINDINGS / "src", ROOT / "tools", tests))),
    }
    if build := os.environ.get("KVSAFE_BUILD_DIR"):
        settings["KVSAFE_BUILD_DIR"] = str(Path(build).resolve())
    python = str(ENVIRONMENT / "bin/python")
    os.chdir(tests)
    os.execve(python, [python, "-m", "pytest", *sys.argv[1:]], os.environ | settings)


if __name__ == "__main__":
    main()
