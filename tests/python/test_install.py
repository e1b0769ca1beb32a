"""What `cmake --install` leaves is enough to build against and run, wherever it is moved."""

import os
import subprocess
from pathlib import Path

import pytest

from kvtools import harness
from support import kvsafe

PROGRAM = """\
#include <kvsafe.h>
#include <stdio.h>
int main(void) { return puts(kvsafe_version()) < 0; }
"""

PROJECT = """\
cmake_minimum_required(VERSION 3.25)
project(user C)
find_package(kvsafe {version} REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE kvsafe::kvsafe)
"""


def run(*command, **environment):
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", harness.BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def installed(prefix, name):
    (path,) = prefix.rglob(name)
    return path


def pkg_config(prefix, *options):
    folder = installed(prefix, "kvsafe.pc").parent
    return run("pkg-config", *options, "kvsafe", PKG_CONFIG_LIBDIR=folder, PKG_CONFIG_PATH="")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "user.c").write_text(PROGRAM)
    return tmp_path / "user.c"


def test_c99_program_builds_with_pkg_config(prefix, source, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs").split()
    run("cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", source, "-o", tmp_path / "user", *flags)
    version = run(tmp_path / "user", LD_LIBRARY_PATH=pkg_config(prefix, "--variable=libdir"))
    assert version == pkg_config(prefix, "--modversion")


def test_cmake_project_finds_the_package(prefix, source, tmp_path):
    version = pkg_config(prefix, "--modversion")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(version=version))
    run("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build", CMAKE_PREFIX_PATH=prefix)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/user") == version


def test_command_runs_with_the_library_beside_it(prefix, tmp_path):
    assert f"libkvsafe.so.1 => {prefix}" in run("ldd", prefix / "bin/kvsafe")
    run(prefix / "bin/kvsafe", "keygen", tmp_path / "key")
    assert (tmp_path / "key").stat().st_size > 0


def test_serving_example_says_what_the_command_says(prefix, distilgpt2, key_file, tmp_path):
    example, program = Path(__file__).parents[2] / "examples/generate.c", tmp_path / "generate"
    run("cc", example, "-o", program, *pkg_config(prefix, "--cflags", "--libs").split())
    libraries = pkg_config(prefix, "--variable=libdir")
    prompt = "The capital of France"
    with harness.PrefillProcess(distilgpt2, key_file) as prefill:
        text = run(
            program, distilgpt2, prompt, prefill.address, key_file, LD_LIBRARY_PATH=libraries
        )
        assert prefill.stop()["requests_finished_total"] == 1
    assert text
    assert text == kvsafe("generate", model=distilgpt2, prompt=prompt, max_tokens=32).stdout.strip()
