"""The checks of `./dev abi`, what breaks them, and the header and queries themselves."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from kvtools import abi, harness

FIRST = abi.RELEASES / "1.0"
FROZEN = abi.Header.parse((FIRST / "kvsafe.h").read_text())
GROWN = harness.BUILD / "tests/compat/grown"

NEW_FUNCTION = (
    "KVSAFE_API const char* kvsafe_version(",
    "KVSAFE_API void kvsafe_later(void);\nKVSAFE_API const char* kvsafe_version(",
)
NEW_MINOR = ("KVSAFE_VERSION_MINOR 0", "KVSAFE_VERSION_MINOR 1")
NEW_FIELD = ("} kvsafe_plane;", "  uint64_t later;\n} kvsafe_plane;")

# abidiff must see these, and the check of the header too.
BREAKS = {
    "removed function": [("KVSAFE_API uint32_t kvsafe_version_number(void);", "")],
    "changed parameter": [("kvsafe_code_name(kvsafe_code ", "kvsafe_code_name(int64_t ")],
    "moved field": [("  uint32_t live;\n  uint32_t ready;", "  uint32_t ready;\n  uint32_t live;")],
    "inserted field": [("  void* base;", "  uint64_t later;\n  void* base;")],
    "retyped field": [("float temperature;", "uint32_t temperature;")],
    "retyped field of a grown struct": [("uint64_t head_stride", "double head_stride"), NEW_FIELD],
    "removed last field": [("  uint64_t size_bytes;\n} kvsafe_plane;", "} kvsafe_plane;")],
    "changed callback": [("(*release)(void* context)", "(*release)(void* context, int why)")],
    "changed log sink": [("uint32_t level, const char* message", "const char* message")],
    "grown handle": [("kvsafe_pin { uint64_t id;", "kvsafe_pin { uint64_t id; uint64_t more;")],
}

# Only the check of the header can see these. Each has words of its complaint.
HIDDEN_BREAKS = [
    ("KVSAFE_E_IO = 16", "KVSAFE_E_IO = 19", "KVSAFE_E_IO has changed"),
    ("  KVSAFE_E_TICKET = 55,\n", "", "KVSAFE_E_TICKET"),
    ("KVSAFE_NO_PAGE UINT32_MAX", "KVSAFE_NO_PAGE INT32_MAX", "KVSAFE_NO_PAGE has changed"),
    ("float top_p;", "float nucleus;", "top_p"),
    ("} kvsafe_route;", "  uint32_t later;\n} kvsafe_route;", "padding struct size"),
    ("} kvsafe_route;", "  uint32_t a;\n  uint64_t b;\n} kvsafe_route;", "padding struct to align"),
]


def edited(*edits):
    text = FROZEN.text
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    return abi.Header.parse(text)


def build_library(folder, header, *, new_version="KVSAFE_1.1", debug="-g", soname="libkvsafe.so.1"):
    """One with that header's functions, which do nothing."""
    bodies = [declaration[:-1] + "{}" for declaration in header.functions.values()]
    # The real one uses the structs that only callbacks name.
    uses = [f"static {struct} a_{struct} [[gnu::used]];" for struct in header.structs]
    (folder / "stub.cc").write_text("\n".join([header.text, *bodies, *uses]))
    versions = {"KVSAFE_1.0": []}
    for name in header.functions:
        version = "KVSAFE_1.0" if name in FROZEN.functions else new_version
        versions.setdefault(version, []).append(f"{name};")
    (folder / "stub.map").write_text(
        "".join(f"{version} {{ {' '.join(names)} }};" for version, names in versions.items())
    )
    link = f"-Wl,-soname,{soname},--version-script,stub.map"
    command = ["g++", "-w", debug, "-shared", "-fPIC", link, "stub.cc", "-o", "stub.so"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "stub.so"


def abidiff(library, header):
    return abi.run_abidiff(FIRST / abi.BASELINE, abi.describe(library, header))


def run_command(*arguments):
    environment = os.environ | {"PYTHONPATH": str(abi.ROOT / "tools")}
    command = [sys.executable, "-m", "kvtools.abi", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_library_keeps_the_abi_of_every_release():
    result = run_command()
    assert result.returncode == 0, result.stderr
    assert "1.0" in result.stdout


def test_the_command_fails_on_a_break_and_names_it(tmp_path):
    library = build_library(tmp_path, edited(*BREAKS["retyped field"]))
    result = run_command("--library", library)
    assert result.returncode == 1
    assert "temperature" in result.stderr


def test_the_whole_library_passes_with_every_struct_grown():
    header = abi.Header.parse((GROWN / "kvsafe.h").read_text())
    sized = [name for name in FROZEN.structs if FROZEN.is_sized(name)]
    assert {header.fields_of(name)[-1] for name in sized} == {"later"}
    assert abidiff(GROWN / "libkvsafe.so", header) == []
    assert abi.compare_headers(FROZEN, header, {}) == []


def test_a_function_may_be_added_but_only_in_a_new_version(tmp_path):
    header = edited(NEW_FUNCTION, NEW_MINOR, NEW_FIELD)
    library = build_library(tmp_path, header)
    assert abidiff(library, header) == []
    assert abi.compare_headers(FROZEN, header, {}) == []
    assert abi.compare_symbols(library, [FROZEN, header]) == []

    library = build_library(tmp_path, header, new_version="KVSAFE_1.0")
    assert "kvsafe_later@@KVSAFE_1.0 is exported" in abi.compare_symbols(library, [FROZEN, header])
    (fault,) = abi.compare_symbols(library, [FROZEN, edited(NEW_FUNCTION)])
    assert "raise the minor version" in fault


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_fails_both_checks(tmp_path, name):
    header = edited(*BREAKS[name])
    (report,) = abidiff(build_library(tmp_path, header), header)
    assert re.search(r"[1-9]\d* (Removed|Changed)", report)
    assert abi.compare_headers(FROZEN, header, {})


@pytest.mark.parametrize(("old", "new", "words"), HIDDEN_BREAKS)
def test_a_break_that_abidiff_cannot_see_fails(old, new, words):
    assert words in "".join(abi.compare_headers(FROZEN, edited((old, new)), {}))


def test_another_first_size_fails():
    (fault,) = abi.compare_headers(FROZEN, FROZEN, {"kvsafe_plane": "80"})
    assert "kvsafe_plane has another first size" in fault


def test_another_soname_fails(tmp_path):
    (report,) = abidiff(build_library(tmp_path, FROZEN, soname="libkvsafe.so.2"), FROZEN)
    assert "SONAME" in report


@pytest.mark.parametrize("debug", ["-g0", "-g1"])
def test_a_library_without_types_is_refused_and_not_passed(tmp_path, debug):
    with pytest.raises(abi.AbiError, match="no debug information"):
        abi.describe(build_library(tmp_path, FROZEN, debug=debug), FROZEN)


@pytest.mark.parametrize(
    ("old", "new", "conforms"),
    [
        ("  repeat: bool;\n", "  repeat: bool;\n  later: bool;\n", True),
        ("Linked, Unlink\n", "Linked, Unlink, Field\n", True),
        ("  express: bool;\n", "  later: bool;\n  express: bool;\n", False),
        ("timeout_ms: uint32", "timeout_ms: uint64", False),
        ("Hello, Heartbeat", "Heartbeat, Hello", False),
        ("  repeat: bool;\n", "", False),
        ("  repeat: bool;\n", "  repeat: bool;\n  later: string (required);\n", False),
        ("  end_shard: uint64;\n", "  end_shard: uint64;\n  later: uint64;\n", False),
    ],
)
def test_a_schema_may_only_be_appended_to(tmp_path, old, new, conforms):
    frozen = FIRST / "transfer.fbs"
    assert old in frozen.read_text()
    (tmp_path / "wire.fbs").write_text(frozen.read_text().replace(old, new))
    assert (abi.compare_schema(frozen, tmp_path / "wire.fbs") == []) == conforms


def test_recording_keeps_a_new_release_and_never_changes_an_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(abi, "RELEASES", tmp_path / "releases")
    shutil.copytree(FIRST, abi.RELEASES / "1.0")
    header = edited(NEW_FUNCTION, NEW_MINOR, NEW_FIELD)
    library = build_library(tmp_path, header)
    with pytest.raises(abi.AbiError, match="recorded already"):
        abi.record(library, FROZEN)
    baseline = abi.record(library, header) / abi.BASELINE
    assert "/" not in "".join(re.findall(r"'[^']*'", baseline.read_text()))
    assert abi.check(library, header) == []
    faults = abi.check(build_library(tmp_path, FROZEN), FROZEN)
    assert any(fault.startswith("since 1.1: abidiff") for fault in faults)


def test_the_programs_leave_out_no_struct():
    names = [name for name in FROZEN.structs if FROZEN.is_sized(name)]
    program = (FIRST / "host.h").read_text() + (FIRST / "program.c").read_text()
    placed = set(re.findall(r"NEW(?:_ARRAY)?\((\w+)", program))
    assert set(names) - placed == {"kvsafe_sequence", "kvsafe_step", "kvsafe_runner_setup"}
    newer = (abi.RELEASES / "newer_structs.c").read_text()
    assert abi.read_first_sizes().keys() <= set(re.findall(r"(?:IN|OUT)PUT\((\w+)", newer))


# ---- The header ----------------------------------------------------------------------------------

WARNINGS = "all extra pedantic conversion sign-conversion shadow undef cast-qual padded error"
GCC = ["-Wlogical-op", "-Wredundant-decls"]
CLANG = ["-Weverything", "-Wno-c++98-compat-pedantic", "-Wno-documentation-unknown-command"]
FOR_C = ["-xc", "-Wstrict-prototypes"]
FOR_CPP = ["-xc++", "-Wold-style-cast", "-Wzero-as-null-pointer-constant"]


@pytest.mark.parametrize("standard", ["c99", "c17", "c++11", "c++20"])
@pytest.mark.parametrize(("compiler", "own"), [("gcc", GCC), ("clang-19", CLANG)])
def test_the_header_compiles_without_warnings(compiler, own, standard):
    if not shutil.which(compiler):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{compiler} is not installed")
    # A macro is checked only where it is used.
    constants = abi.Header.parse(abi.HEADER.read_text()).constants
    uses = "".join(f"  sum += {name};\n" for name in constants if name != "KVSAFE_H")
    source = "#include <kvsafe.h>\n" * 2
    source += f"int main(void) {{\n  int64_t sum = 0;\n{uses}  return sum == 0;\n}}\n"
    options = [*(f"-W{name}" for name in WARNINGS.split()), *own, f"-std={standard}"]
    options += FOR_CPP if "++" in standard else FOR_C
    command = [compiler, *options, "-fsyntax-only", "-I", abi.HEADER.parent, "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


# ---- The queries ---------------------------------------------------------------------------------

ASK = """
import ctypes, struct, sys
error = ctypes.create_string_buffer(struct.pack("N", 528), 528)
code = ctypes.CDLL(sys.argv[1]).kvsafe_feature_check(sys.argv[2].encode(), error)
print(code, error.raw[16:].rstrip(b"\\0").decode())
"""


def ask_for(feature, library=harness.LIBRARY):
    """In a process of its own, since a module stays loaded."""
    environment = os.environ | {"LD_LIBRARY_PATH": str(harness.BUILD / "tests/doubles")}
    command = [sys.executable, "-S", "-c", ASK, library, feature]
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.mark.parametrize("feature", ["cuda", "nccl", "verbs"])
def test_a_feature_is_present_if_its_module_is(feature):
    if not any(harness.LIBRARY.parent.glob(f"kvsafe-*/{feature}.so")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{feature} was not built")
    assert ask_for(feature) == "0"


@pytest.mark.parametrize("feature", ["cuda", "nccl", "verbs"])
def test_a_feature_without_its_module_is_unsupported_and_says_so(tmp_path, feature):
    answer = ask_for(feature, shutil.copy(harness.LIBRARY, tmp_path))
    assert re.match(r"14 .*module is not installed at " + re.escape(str(tmp_path)), answer)


def test_an_unknown_feature_is_unsupported():
    assert re.match(r"14 .*no feature \"later\"", ask_for("later"))
