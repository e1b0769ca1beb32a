"""The package's mirror of kvsafe.h has not drifted from it.

The header is read for what it declares, and the C compiler then confirms every number.
"""

import ctypes as c
import dataclasses
import re
import subprocess
from pathlib import Path

import pytest

import kvsafe
from kvsafe import _abi
from kvsafe._loader import library, query
from kvtools.harness import ROOT

HEADER = ROOT / "include/kvsafe.h"
TEXT = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
BODIES = dict(re.findall(r"typedef struct kvsafe_(\w+) \{(.*?)\}", TEXT, re.DOTALL))
HANDLES = {name for name, body in BODIES.items() if body.split() == ["uint64_t", "id;"]}
FUNCTIONS = {
    name: (result, parameters)
    for result, name, parameters in re.findall(r"KVSAFE_API ([\w *]+) kvsafe_(\w+)\(([^)]*)", TEXT)
}


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


STRUCTS = {snake_case(kind.__name__): kind for kind in _abi.Struct.__subclasses__()}
STRUCTS["sequence"] = STRUCTS.pop("step_sequence")

TYPES = {
    "void": None,
    "char": c.c_char,
    "int": c.c_int,
    "float": c.c_float,
    "size_t": c.c_size_t,
    "kvsafe_code": c.c_int32,
    "kvsafe_log_sink": _abi.LogSink,
    **{f"{it}_t": getattr(c, f"c_{it}") for it in ("uint8", "int32", "uint32", "int64", "uint64")},
    **{f"kvsafe_{name}": _abi.Id for name in HANDLES},
    **{f"kvsafe_{name}": kind for name, kind in STRUCTS.items()},
}


def shape(kind):
    """A ctypes type, in a form that is the same however its pointers are spelt."""
    if kind in (c.c_void_p, c.c_char_p):
        return "*", c.c_char if kind is c.c_char_p else None
    if hasattr(kind, "element") or hasattr(kind, "contents"):
        return "*", shape(getattr(kind, "element", None) or kind._type_)
    if hasattr(kind, "_length_"):
        return kind._length_, kind._type_
    if hasattr(kind, "_argtypes_"):
        return shape(kind._restype_), [shape(each) for each in kind._argtypes_]
    return kind


def declared(declaration):
    """The name that a C declaration gives, and the shape of its type."""
    if callback := re.fullmatch(r"\s*(\w+) \(\*(\w+)\)\((.*)\)", declaration, re.DOTALL):
        return callback[2], (TYPES[callback[1]], parameters_of(callback[3]))
    base, name, *length = re.findall(r"\w+", re.sub(r"\bconst\b", "", declaration))
    kind = shape(TYPES[base])
    for _ in range(declaration.count("*")):
        kind = "*", kind
    return name, (getattr(_abi, length[0].removeprefix("KVSAFE_")), kind) if length else kind


def parameters_of(text):
    return [] if text == "void" else [declared(each)[1] for each in text.split(",")]


def confirm(facts):
    source = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-include", HEADER, "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_constants_are_the_headers():
    ours = {name: value for name, value in vars(_abi).items() if type(value) is int}
    ours |= {("E_" if code >= 10 else "") + code.name: code for code in _abi.Code}
    for kind in (_abi.State, _abi.Phase, _abi.DType, _abi.Role):
        ours |= {f"{kind.__name__.upper()}_{member.name}": member for member in kind}

    assert ours.keys() == set(re.findall(r"\bKVSAFE_(\w+)", TEXT)) - {"H", "API"}
    confirm(f"KVSAFE_{name} == {value:d}" for name, value in ours.items())


def test_structs_are_the_headers():
    assert STRUCTS.keys() == BODIES.keys() - HANDLES
    facts = [f"sizeof(kvsafe_{name}) == {c.sizeof(_abi.Id)}" for name in HANDLES]
    for name, struct in STRUCTS.items():
        ours = [(field, shape(kind)) for field, kind in (*_abi.Struct._fields_, *struct._fields_)]
        assert ours == [declared(each) for each in BODIES[name].split(";")[:-1]], name
        facts.append(f"sizeof(kvsafe_{name}) == {c.sizeof(struct)}")
        facts += [
            f"offsetof(kvsafe_{name}, {it}) == {getattr(struct, it).offset}" for it, _ in ours
        ]
    confirm(facts)


def test_functions_are_the_headers():
    assert len(FUNCTIONS) == TEXT.count("\nKVSAFE_API ")
    ours = {name: (c.c_int32, *kinds, c.POINTER(_abi.Error)) for name, kinds in _abi.CALLS.items()}
    ours |= _abi.QUERIES

    assert ours.keys() == FUNCTIONS.keys()
    for name, (result, parameters) in FUNCTIONS.items():
        theirs = [declared(f"{result} {name}")[1], *parameters_of(parameters)]
        assert list(map(shape, ours[name])) == theirs, name


def test_the_log_sink_is_the_headers():
    declaration = re.search(r"typedef (void \(\*kvsafe_log_sink\).*?);", TEXT, re.DOTALL)[1]
    assert declared(declaration)[1] == shape(_abi.LogSink)


def test_every_function_has_a_caller():
    files = set(Path(kvsafe.__file__).parent.glob("*.py")) - {Path(_abi.__file__)}
    words = set(re.findall(r'"(\w+)"', "".join(file.read_text() for file in files)))
    # These are called by the kind of their handle.
    words |= {f"{word}_{verb}" for word in words for verb in ("create", "release")}
    assert _abi.CALLS.keys() - words == {"scope_create_shared"}
    assert "create_shared" in words


@pytest.mark.parametrize("kind", [_abi.Code, _abi.State, _abi.Phase], ids=lambda it: it.__name__)
def test_names_are_the_librarys(kind):
    theirs = [query(library(), f"{kind.__name__.lower()}_name", value) for value in range(99)]
    assert [str(kind(value)).encode() for value in range(99)] == theirs


@pytest.mark.parametrize(
    "name", ["Stats", "Check", "Health", "Load", "NodeInfo", "PoolInfo", "EndpointInfo", "Plan"]
)
def test_a_report_leaves_out_no_field(name):
    ours = {field.name for field in dataclasses.fields(getattr(kvsafe, name))}
    assert ours == dict(getattr(_abi, name)._fields_).keys()


def test_the_options_leave_out_no_field():
    def missing(struct, options):
        return dict(struct._fields_).keys() - options.__annotations__.keys()

    assert missing(_abi.NetworkConfig, kvsafe.Network) == set()
    assert missing(_abi.RequestOptions, kvsafe.RequestOptions) == {"bias", "stops"}
    assert missing(_abi.NodeConfig, kvsafe.NodeOptions) == {
        *("role", "model_path", "runner", "tokenizer", "network", "log", "log_context"),
        *("progress_queue", "event_queue", "event_user_data"),
    }
