"""The package says which library it has, and refuses one that is older than itself."""

import subprocess

import pytest

import kvsafe
from kvsafe import _abi

REPORT = """
import kvsafe
try:
    print(kvsafe.version())
except kvsafe.UnsupportedError as error:
    print(error)
"""


def impostor(folder, source):
    """A library with nothing but what `source` defines."""
    path = folder / "libkvsafe.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", path, "-"], input=source.encode(), check=True
    )
    return str(path)


def of_version(number):
    return f"""
        unsigned kvsafe_version_number(void) {{ return {number}; }}
        const char* kvsafe_version(void) {{ return "x.y.z"; }}
    """


def test_the_two_forms_of_the_version_agree():
    major, minor, patch = map(int, kvsafe.version().split("."))
    assert kvsafe.version_number() == 1_000_000 * major + 1000 * minor + patch


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (of_version(_abi.VERSION_NUMBER + 1000), "x.y.z"),
        (
            of_version(_abi.VERSION_NUMBER - 1000),
            "LIBRARY is version x.y.z, but this package needs 1.",
        ),
        ("int other;", "LIBRARY is no release of libkvsafe"),
    ],
    ids=["newer", "older", "foreign"],
)
def test_only_a_library_as_new_as_the_package_is_used(python, tmp_path, source, said):
    library = impostor(tmp_path, source)
    assert python("-c", REPORT, KVSAFE_LIBRARY=library).replace(library, "LIBRARY").startswith(said)


def test_a_feature_that_is_present_passes(python, with_cuda):
    assert (
        python("-c", "import kvsafe; print(kvsafe.check_feature('cuda'))", **with_cuda) == "None\n"
    )


def test_a_feature_of_a_later_release_is_unsupported():
    with pytest.raises(kvsafe.UnsupportedError, match="abacus"):
        kvsafe.check_feature("abacus")


def test_a_type_of_a_later_release_is_unsupported():
    with pytest.raises(kvsafe.UnsupportedError, match="dtype"):
        kvsafe.DecodeNode("model", kv_dtype=kvsafe.DType(99))
