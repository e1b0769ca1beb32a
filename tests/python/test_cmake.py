"""The build's options, and its manners inside another project. Nothing here builds the core."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from kvtools import harness

# What each part is refused for, once its dependencies are hidden.
NEEDS = {
    "CUDA": "CUDA Toolkit",
    "NCCL": "the CUDA module",
    "VERBS": "rdma-core",
    "COMMAND": "CLI11",
    "MANUAL": "the command",
    "DOCS": "Doxygen",
    "TESTS": "GoogleTest",
}
HIDDEN = {
    f"CMAKE_DISABLE_FIND_PACKAGE_{name}": "ON"
    for name in ("CLI11", "CUDAToolkit", "Doxygen", "GTest")
}
VERBS_ALONE = {"KVSAFE_CORE": "OFF", "KVSAFE_CUDA": "OFF", "KVSAFE_DOCS": "OFF"}

PARENT = """\
cmake_minimum_required(VERSION 3.25)
project(parent VERSION 7 LANGUAGES C CXX)
enable_testing()
if(WITH_KVSAFE)
  add_subdirectory({root} kvsafe)
endif()
add_executable(generate {root}/examples/generate.c)
target_link_libraries(generate PRIVATE $<TARGET_NAME_IF_EXISTS:kvsafe::kvsafe>)
"""


class RefusedError(Exception):
    pass


def cmake(*arguments, **environment):
    done = subprocess.run(
        ["cmake", *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RefusedError(" ".join(done.stderr.split()))
    return done.stdout


def configure(build, options, source=harness.ROOT, **environment):
    definitions = (f"-D{name}={value}" for name, value in options.items())
    return cmake("-GNinja", "-S", source, "-B", build, *definitions, **environment)


def pkg_config(*arguments):
    return subprocess.check_output(["pkg-config", *arguments], text=True).strip()


def targets(build):
    return {path.stem for path in build.glob("**/CMakeFiles/*.dir")}


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Configures on a machine that has what the core needs, and no more."""
    folder = tmp_path_factory.mktemp("bare")
    for name in ("libpcre2-8", "libutf8proc", "libxxhash"):
        (folder / f"{name}.pc").symlink_to(pkg_config("--path", name))

    def run(**options):
        parts = {f"KVSAFE_{part}": "AUTO" for part in NEEDS}
        search = {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}
        return configure(folder / "build", HIDDEN | parts | options, **search)

    run.build = folder / "build"
    return run


def test_auto_leaves_out_what_cannot_be_built_and_says_why(bare):
    said = re.findall(r"leaving out .*, for want of (.*)", bare(KVSAFE_CUDA="auto"))
    for reason, need in zip(said, NEEDS.values(), strict=True):
        assert reason.startswith(need)


def test_off_looks_for_nothing(bare):
    assert "leaving out" not in bare(**{f"KVSAFE_{part}": "OFF" for part in NEEDS})


@pytest.mark.parametrize("part", NEEDS)
def test_on_fails_if_the_part_cannot_be_built(bare, part):
    with pytest.raises(RefusedError, match=f"KVSAFE_{part} is ON, but .* needs {NEEDS[part]}"):
        bare(**{f"KVSAFE_{part}": "ON"})


@pytest.mark.parametrize("part", NEEDS)
@pytest.mark.parametrize("value", ["", "OF"])
def test_other_values_are_refused(bare, part, value):
    with pytest.raises(RefusedError, match=f'KVSAFE_{part} is "{value}". Use ON, OFF or AUTO'):
        bare(**{f"KVSAFE_{part}": value})


def test_cross_build_needs_an_emulator_for_the_manual(tmp_path):
    options = {"CMAKE_SYSTEM_NAME": "Linux", "KVSAFE_CUDA": "OFF", "KVSAFE_MANUAL": "ON"}
    with pytest.raises(RefusedError, match="needs a CMAKE_CROSSCOMPILING_EMULATOR"):
        configure(tmp_path, options)


@pytest.mark.parametrize(("relocatable", "prefix"), [("ON", "moved"), ("OFF", "first")])
def test_pkg_config_follows_the_folders(bare, tmp_path, relocatable, prefix):
    libdir = "lib/deep"
    bare(
        CMAKE_INSTALL_PREFIX=tmp_path / "first",
        CMAKE_INSTALL_LIBDIR=libdir,
        CMAKE_INSTALL_INCLUDEDIR=tmp_path / "headers",
        KVSAFE_RELOCATABLE=relocatable,
    )
    moved = tmp_path / "moved" / libdir / "pkgconfig/kvsafe.pc"
    moved.parent.mkdir(parents=True)
    moved.write_text((bare.build / "pkgconfig/kvsafe.pc").read_text())
    assert Path(pkg_config("--variable=libdir", moved)).resolve() == tmp_path / prefix / libdir
    assert Path(pkg_config("--variable=includedir", moved)) == tmp_path / "headers"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="this compiler has no 32-bit mode")
def test_32_bit_build_is_refused(tmp_path):
    options = {"CMAKE_C_FLAGS": "-m32", "CMAKE_CXX_FLAGS": "-m32"}
    with pytest.raises(RefusedError, match=r"needs 64-bit little-endian Linux.* 4-byte pointers"):
        configure(tmp_path, options | {"CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY"})


def test_module_builds_and_installs_without_the_core(tmp_path):
    folders = {"CMAKE_INSTALL_PREFIX": "/opt/kv", "CMAKE_INSTALL_LIBDIR": "lib64"}
    quick = {"CMAKE_BUILD_TYPE": "None", "CMAKE_UNITY_BUILD": "ON"}
    configure(tmp_path / "build", VERBS_ALONE | folders | quick)
    cmake("--build", tmp_path / "build")
    cmake("--install", tmp_path / "build", DESTDIR=str(tmp_path / "stage"))
    (modules,) = (harness.BUILD / "lib").glob("kvsafe-*")
    assert files(tmp_path / "stage") == {f"opt/kv/lib64/{modules.name}/verbs.so"}


def test_enclosing_project_keeps_its_settings_names_and_installation(tmp_path):
    build = tmp_path / "build"
    (tmp_path / "CMakeLists.txt").write_text(PARENT.format(root=harness.ROOT))

    def settings():
        cache = (build / "CMakeCache.txt").read_text()
        entries = re.findall(r"^(?:BUILD|CMAKE)_\w+:(?!INTERNAL).*", cache, re.MULTILINE)
        rule = re.search(r"^build \S*generate.c.o:.*\n(  .*\n)*", read("build.ninja"), re.MULTILINE)
        return entries, re.findall(r"(?:DEFINES|FLAGS) = .*", rule[0])

    def read(name):
        return (build / name).read_text()

    # It compiles for a GPU that is too old for the CUDA module.
    configure(build, {"CMAKE_CUDA_ARCHITECTURES": "75"}, tmp_path)
    before = settings()
    configure(build, {"WITH_KVSAFE": "ON"}, tmp_path)
    assert settings() == before
    assert not re.search("CLI11|GTest|DOXYGEN", read("CMakeCache.txt"))
    assert {name for name in targets(build) if not name.startswith("kvsafe_")} == {
        "generate",
        "kvsafe",
    }
    assert "Total Tests: 0" in subprocess.check_output(["ctest", "-N"], cwd=build, text=True)
    cmake("--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()
