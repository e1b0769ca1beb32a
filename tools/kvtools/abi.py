"""Compares the library and its header with the ABI of every release, or records a new one's."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from kvtools.paths import BUILD, ROOT

HEADER = ROOT / "include/kvsafe.h"
STRUCT_KINDS = ROOT / "lib/base/struct_kinds.h"
RELEASES = ROOT / "tests/compat"
SCHEMAS = {
    "transfer.fbs": ROOT / "lib/transfer/wire.fbs",
    "serving.fbs": ROOT / "lib/serving/wire.fbs",
    "verbs.fbs": ROOT / "lib/carrier/verbs.fbs",
}
BASELINE = "libkvsafe.abi"

_RISING = {"KVSAFE_VERSION_MINOR", "KVSAFE_VERSION_PATCH", "KVSAFE_VERSION_NUMBER"}


class AbiError(Exception):
    pass


def _run(*command: str | Path, text: str | None = None) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True)
    except FileNotFoundError:
        raise AbiError(f"{command[0]} is not installed; run this as ./dev abi") from None


def _output_of(*command: str | Path) -> str:
    result = _run(*command)
    if result.returncode != 0:
        raise AbiError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def without_comments(header: str) -> str:
    text = re.sub(r"^ */\*(?:(?!\*/).)*\*/\n", "", header, flags=re.S | re.M)
    text = re.sub(r" */\*.*?\*/", "", text, flags=re.S)
    return re.sub(r"\n{3,}", "\n\n", text).lstrip()


@dataclass(frozen=True)
class Header:
    """Each dictionary goes from a name to its value, declaration or body."""

    text: str
    constants: dict[str, str]
    typedefs: dict[str, str]
    structs: dict[str, str]
    functions: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        bare = without_comments(text).replace("\\\n", "")

        def find(pattern: str) -> dict[str, str]:
            return {found["name"]: found["is"] for found in re.finditer(pattern, bare, re.M)}

        return cls(
            text,
            constants=find(r"\b(?P<name>KVSAFE_\w+) = (?P<is>[^,}\n]+)")
            | find(r"^#define (?!KVSAFE_API)(?P<name>\w+) +(?P<is>.+)"),
            typedefs=find(r"^(?P<is>typedef (?!struct)[^;]*?(?P<name>kvsafe_\w+)[^;]*;)"),
            structs=find(r"^typedef struct (?P<name>\w+) \{(?P<is>[^}]*)\}"),
            functions=find(r"^KVSAFE_API (?P<is>[^(]*?(?P<name>\w+)\([^;]*;)"),
        )

    @property
    def release(self) -> str:
        return ".".join(self.constants[f"KVSAFE_VERSION_{part}"] for part in ("MAJOR", "MINOR"))

    def fields_of(self, struct: str) -> list[str]:
        declarations = self.structs[struct].split(";")[:-1]
        return [re.findall(r"(\w+)(?:\)\(|\[|$)", declaration)[0] for declaration in declarations]

    def is_sized(self, struct: str) -> bool:
        return self.fields_of(struct)[0] == "struct_size"


def _assertions(frozen: Header, first_sizes: Mapping[str, str]) -> Iterator[str]:
    """C that compiles after a header only if that keeps all of `frozen`."""

    def holds(condition: str, otherwise: str) -> str:
        return f'_Static_assert({condition}, "{otherwise}");'

    for name, value in frozen.constants.items():
        yield holds(f"{name} {'>=' if name in _RISING else '=='} ({value})", f"{name} has changed")
    # C lets a name be declared again only as the same type.
    for name, declaration in frozen.typedefs.items():
        yield f"{name}* still_a_{name}; {declaration}"
    for name, declaration in frozen.functions.items():
        yield f"__typeof__({name})* still_a_{name}; {declaration}"
    for name, body in frozen.structs.items():
        old = f"struct frozen_{name}"
        yield f"{old} {{{body}}};"
        if not frozen.is_sized(name):
            yield holds(f"sizeof({name}) == sizeof({old})", f"{name} cannot grow")
        if name in first_sizes:
            yield holds(f"sizeof({old}) == {first_sizes[name]}", f"{name} has another first size")
        for field in frozen.fields_of(name):
            types = ", ".join(f"__typeof__(&(({struct}*)0)->{field})" for struct in (name, old))
            yield holds(f"__builtin_types_compatible_p({types})", f"{name}.{field} is retyped")
            offsets = " == ".join(f"offsetof({struct}, {field})" for struct in (name, old))
            yield holds(offsets, f"{name}.{field} has moved")


def compare_headers(frozen: Header, present: Header, first_sizes: Mapping[str, str]) -> list[str]:
    """What abidiff cannot see, or lets pass: constants, fields' names, and padding.

    A field that was put in padding would read whatever an older program had left there.
    """
    source = "\n".join([present.text, *_assertions(frozen, first_sizes)])
    compiler = ["cc", "-std=c11", "-Werror=padded", "-fsyntax-only", "-xc", "-"]
    result = _run(*compiler, text=source)
    if result.returncode == 0:
        return []
    return re.findall(r"error: (.*)", result.stderr) or [result.stderr]


def read_first_sizes() -> dict[str, str]:
    sizes = dict(re.findall(r"^KVSAFE_STRUCT\((\w+), (\d+)\)", STRUCT_KINDS.read_text(), re.M))
    if not sizes:
        raise AbiError(f"found no first sizes in {STRUCT_KINDS}")
    return sizes


def compare_symbols(library: Path, headers: list[Header]) -> list[str]:
    """Each function must have the version of the first of `headers` to declare it."""
    *released, present = headers
    wanted: dict[str, str] = {}
    for header in headers:
        for name in header.functions:
            wanted.setdefault(name, f"{name}@@KVSAFE_{header.release}")
    faults = [
        f"{name} is new, but {present.release} is released; raise the minor version"
        for header in released
        if header.release == present.release
        for name in present.functions.keys() - header.functions.keys()
    ]
    listing = _output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    exported = {symbol for symbol in listing if not re.fullmatch(r"KVSAFE_1\.\d+", symbol)}
    faults += [f"{symbol} is not exported" for symbol in sorted({*wanted.values()} - exported)]
    return faults + [f"{symbol} is exported" for symbol in sorted(exported - {*wanted.values()})]


def describe(library: Path, header: Header) -> ElementTree.Element:
    """The library's functions and their types, with nothing of the machine that built it."""
    left_out = ["architecture", "comp-dir-path", "corpus-path", "elf-needed", "show-locs"]
    options = [f"--no-{what}" for what in [*left_out, "parameter-names"]]
    corpus = ElementTree.fromstring(
        _output_of("abidw", "--exported-interfaces-only", "--short-locs", *options, library)
    )
    described = {node.get("name") for node in corpus.iterfind(".//function-decl[@elf-symbol-id]")}
    symbols = {node.get("name") for node in corpus.iter("elf-symbol")}
    complete = {node.get("name") for node in corpus.iterfind(".//class-decl[data-member]")}
    functions = header.functions.keys() & symbols
    if blind := sorted((functions - described) or (header.structs.keys() - complete)):
        raise AbiError(
            f"{library} has no debug information for {blind[0]}, so abidiff would see no change in"
            " it; use a build that has the tests, and do not strip it"
        )
    return corpus


def _forget_appended_fields(corpus: ElementTree.Element, baseline: ElementTree.Element) -> None:
    """abidiff's own suppression of them would hide every other change to the same struct."""
    for old in baseline.iter("class-decl"):
        if old.find("data-member/var-decl[@name='struct_size']") is None:
            continue
        old_bits = int(old.attrib["size-in-bits"])
        for new in corpus.iterfind(f".//class-decl[@name='{old.get('name')}'][@size-in-bits]"):
            new.set("size-in-bits", str(min(old_bits, int(new.attrib["size-in-bits"]))))
            for member in new.findall("data-member"):
                if int(member.attrib["layout-offset-in-bits"]) >= old_bits:
                    new.remove(member)


def _xml_of(corpus: ElementTree.Element) -> str:
    ElementTree.indent(corpus, space="")
    # libabigail knows its files by these quotes.
    return ElementTree.tostring(corpus, encoding="unicode").replace('"', "'") + "\n"


def run_abidiff(baseline: Path, corpus: ElementTree.Element) -> list[str]:
    trimmed = ElementTree.fromstring(ElementTree.tostring(corpus))
    _forget_appended_fields(trimmed, ElementTree.parse(baseline).getroot())
    with tempfile.NamedTemporaryFile("w", suffix=".abi") as file:
        file.write(_xml_of(trimmed))
        file.flush()
        result = _run("abidiff", "--no-default-suppression", "--no-added-syms", baseline, file.name)
    return [f"abidiff:\n{result.stdout}{result.stderr}"] if result.returncode != 0 else []


def _members_in(schema: Path) -> dict[str, list[str]]:
    text = re.sub(r"//.*", "", schema.read_text())
    return {
        name: [re.sub(r"\s", "", member) for member in re.findall(r"[^;,\s][^;,]*", body)]
        for name, body in re.findall(r"((?:struct|table|union) \w+) \{([^}]*)", text)
    }


def compare_schema(frozen: Path, present: Path) -> list[str]:
    """flatc misses a last field that has gone, a new one that is required, and a grown struct."""
    with tempfile.TemporaryDirectory() as scratch:
        result = _run("flatc", "--conform", frozen, "--binary", "-o", scratch, present)
    faults = [result.stderr.strip()] if result.returncode != 0 else []
    members = _members_in(present)
    for name, old in _members_in(frozen).items():
        new = members.get(name, [])
        added = "".join(new[len(old) :])
        if new[: len(old)] != old or "required" in added or (added and name.startswith("struct")):
            faults.append(f"{name} has changed by more than appending what is optional")
    return [f"{frozen.name}: {fault}" for fault in faults]


def releases() -> list[Path]:
    folders = [path.parent for path in RELEASES.glob(f"*/{BASELINE}")]
    return sorted(folders, key=lambda folder: [int(part) for part in folder.name.split(".")])


def check(library: Path, present: Header) -> list[str]:
    corpus = describe(library, present)
    frozen = {folder: Header.parse((folder / HEADER.name).read_text()) for folder in releases()}
    faults = compare_symbols(library, [*frozen.values(), present])
    first_sizes = read_first_sizes()
    for folder, header in frozen.items():
        found = run_abidiff(folder / BASELINE, corpus)
        found += compare_headers(header, present, first_sizes)
        for name, schema in SCHEMAS.items():
            found += compare_schema(folder / name, schema)
        faults += [f"since {folder.name}: {fault}" for fault in found]
        first_sizes = {
            name: size for name, size in first_sizes.items() if name not in header.structs
        }
    return faults + compare_headers(present, present, first_sizes)


def record(library: Path, present: Header) -> Path:
    folder = RELEASES / present.release
    if (folder / BASELINE).exists():
        raise AbiError(f"{present.release} is recorded already, and a release never changes")
    folder.mkdir(exist_ok=True)
    (folder / HEADER.name).write_text(without_comments(present.text))
    for name, schema in SCHEMAS.items():
        shutil.copyfile(schema, folder / name)
    (folder / BASELINE).write_text(_xml_of(describe(library, present)))
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev abi", description=__doc__)
    parser.add_argument("--library", type=Path, default=BUILD / "lib/libkvsafe.so")
    parser.add_argument(
        "--record", action="store_true", help="if nothing is broken, keep this release's ABI too"
    )
    options = parser.parse_args()
    present = Header.parse(HEADER.read_text())
    try:
        if not releases() and not options.record:
            raise AbiError(f"{RELEASES} has no {BASELINE} to compare with")
        if faults := check(options.library, present):
            raise AbiError("\n".join(["the ABI is broken:", *faults]))
        if options.record:
            print(f"recorded {os.path.relpath(record(options.library, present))}")
    except AbiError as error:
        print(f"abi: {error}", file=sys.stderr)
        return 1
    print(f"the library keeps the ABI of {', '.join(folder.name for folder in releases())}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
