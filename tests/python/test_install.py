"""What `cmake --install` leaves is enough to build against and run, wherever it is moved."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import shells
from kvtools import harness
from support import kvsafe

PROGRAM = """\
#include <kvsafe.h>
#include <stdio.h>
int main(void) { return puts(kvsafe_version()) < 0; }
"""

# It loads the library by a relative name, and leaves that folder before any module is needed.
INSPECTOR = """\
#include <dlfcn.h>
#include <kvsafe.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char** argv) {
  void* library = chdir(argv[1]) ? NULL : dlopen("./libkvsafe.so.1", RTLD_NOW);
  if (!library || chdir("/")) return 1;
  __typeof__(kvsafe_network_inspect)* inspect = dlsym(library, "kvsafe_network_inspect");
  kvsafe_network_config config = {.struct_size = sizeof config, .rdma_devices = "absent"};
  kvsafe_check checks[8];
  size_t count = 0;
  if (inspect(&config, checks, 8, sizeof *checks, &count, NULL)) return 2;
  while (count--) printf("%s: %s\\n", checks[count].name, checks[count].message);
  return dlclose(library) || dlopen("libkvsafe.so.1", RTLD_NOW | RTLD_NOLOAD) ? 3 : 0;
}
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
    run("cmake", "--install", harness.BUILD, "--prefix", "/opt/first", DESTDIR=folder)
    return (folder / "opt/first").rename(folder / "moved")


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


@pytest.mark.parametrize(("version", "serves"), [("1", True), ("1.999", False), ("0.9", False)])
def test_package_serves_only_earlier_releases_of_its_soname(prefix, tmp_path, version, serves):
    project = f"project(user NONE)\nfind_package(kvsafe {version} PATHS {prefix} NO_DEFAULT_PATH)\n"
    (tmp_path / "CMakeLists.txt").write_text(project + 'message(STATUS "serves ${kvsafe_FOUND}")')
    said = run("cmake", "-GNinja", "-Wno-dev", "-S", tmp_path, "-B", tmp_path / "build")
    assert f"serves {serves:d}" in said


def test_debian_lists_every_symbol(prefix):
    exported = run("nm", "-D", "--defined-only", "-j", installed(prefix, "libkvsafe.so.1"))
    listed = (harness.ROOT / "pkgconfig/debian/libkvsafe1.symbols").read_text()
    symbol = re.compile(r"(kvsafe_\w+)@+(\S+)")
    assert set(symbol.findall(listed)) == set(symbol.findall(exported)) != set()


def test_command_runs_with_the_library_beside_it(prefix, tmp_path):
    assert f"libkvsafe.so.1 => {prefix}" in run("ldd", prefix / "bin/kvsafe")
    run(prefix / "bin/kvsafe", "keygen", tmp_path / "key")
    assert (tmp_path / "key").stat().st_size > 0


def help_lists(pattern, *command):
    found = set(re.findall(pattern, kvsafe(*command, "--help").stdout, re.MULTILINE))
    assert found
    return found


def options_of(command):
    return help_lists(r"(?:^  |,)(--?[a-z][a-z-]*)", command)


@pytest.fixture(scope="module")
def commands():
    return help_lists(r"^  ([a-z]+)  ")


def man(prefix, page):
    environment = os.environ | {"MANPATH": str(prefix / "share/man"), "LC_ALL": "C.UTF-8"}
    shown = subprocess.run(
        ["man", "--warnings", page], env=environment, capture_output=True, text=True, check=True
    )
    assert not shown.stderr
    return shown.stdout


def test_man_pages_have_every_command_and_option(prefix, commands):
    assert set(re.findall(r"kvsafe-(\w+)\(1\)", man(prefix, "kvsafe"))) == commands
    for command in commands:
        assert options_of(command) <= set(re.split(r"[\s,]+", man(prefix, f"kvsafe-{command}")))


def test_bash_completes_every_command_and_option(prefix, commands, tmp_path):
    def offers(line):
        return shells.completions("bash", line, prefix / "share", tmp_path)

    assert offers("kvsafe ") == commands | {"-h", "--help", "--version"}
    for command in commands:
        assert offers(f"kvsafe {command} -") == options_of(command)


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_completion_offers_what_an_option_takes(prefix, tmp_path, shell):
    def offers(line):
        return shells.completions(shell, line, prefix / "share", tmp_path)

    (tmp_path / "my.key").touch()
    (tmp_path / "model").mkdir()
    assert offers("kvsafe pre") == {"prefill", "preflight"}
    assert offers("kvsafe generate --json --top-") == {"--top-k", "--top-p", "--top-logprobs"}
    assert offers("kvsafe plan --kv-dtype f") == {"f16", "f32", "fp8"}
    assert offers("kvsafe prefill --model m") == {"model"}
    assert offers("kvsafe prefill --listen [::1]:0 --key-file m") == {"model", "my.key"}
    assert offers("kvsafe keygen m") == {"model", "my.key"}
    assert offers("kvsafe prefill --threads m") == set()


def test_verbs_module_moves_with_the_library_which_does_not_need_it(prefix, source, tmp_path):
    library, module = installed(prefix, "libkvsafe.so.1"), installed(prefix, "verbs.so")
    assert "ibverbs" not in run("ldd", library)
    assert run("nm", "-D", "--defined-only", "-j", module) == "kvsafe_module"

    source.write_text(INSPECTOR)
    run("cc", source, "-o", tmp_path / "user", *pkg_config(prefix, "--cflags").split())
    found = run(tmp_path / "user", library.parent)
    assert "verbs: there is no RDMA device" in found or "verbs: rdma_devices names absent" in found
    hidden = module.rename(tmp_path / module.name)
    assert f"not installed at {module}" in run(tmp_path / "user", library.parent)
    hidden.rename(module)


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
