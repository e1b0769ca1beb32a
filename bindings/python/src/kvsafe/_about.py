"""Which library is loaded, and what it has."""

from kvsafe._loader import library, query
from kvsafe._native import call, decode, string


def library_path() -> str:
    """The name under which the library was loaded."""
    return library()._name


def version() -> str:
    """The library's version, such as "1.2.3". It may be later than the package's."""
    return decode(query(library(), "version"))


def version_number() -> int:
    """The same as one number: 1.2.3 is 1002003."""
    return int(query(library(), "version_number"))


def check_feature(name: str) -> None:
    """Loads an optional part: "cuda", "nccl" or "verbs". There may still be no device.

    Raises:
        UnsupportedError: Saying what is missing.
    """
    call("feature_check", string(name))
