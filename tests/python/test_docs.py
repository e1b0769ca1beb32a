"""The reference is complete, and the manual agrees with the tree and the product."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from kvtools import harness
from kvtools.harness import ROOT
from support import PATIENCE_S, kvsafe

HEADER = (ROOT / "include/kvsafe.h").read_text()
MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
STATEMENTS = ["Ownership", "Threads", "Blocks", "Errors"]


def doxygen(folder, header=HEADER):
    """Runs it on a copy of its inputs, and has it write XML as well."""
    if not shutil.which("doxygen"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("doxygen is not installed")
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    for page in ROOT.glob("*.md"):
        shutil.copy(page, folder)
    (folder / "include").mkdir()
    (folder / "include/kvsafe.h").write_text(header)
    return subprocess.run(
        ["doxygen", "-"],
        input="@INCLUDE = docs/Doxyfile\nGENERATE_XML = YES\n",
        cwd=folder,
        env=os.environ | {"KVSAFE_VERSION": "1.0.0", "KVSAFE_DOCS_OUTPUT": str(folder / "out")},
        text=True,
        capture_output=True,
        timeout=PATIENCE_S,
    )


def descriptions(output):
    """Each name that Doxygen has seen, with its words. It does not warn of an enumerator's lack."""
    found = {}
    for path in [*output.glob("xml/group*.xml"), *output.glob("xml/struct*.xml")]:
        compound = ElementTree.parse(path).find("compounddef")
        owner = compound.findtext("compoundname") + "." if compound.get("kind") == "struct" else ""
        for member in [*compound.iter("memberdef"), *compound.iter("enumvalue")]:
            words = "".join(member.find("briefdescription").itertext())
            found[owner + member.findtext("name")] = words.strip()
    return found


def statements(header):
    """For each function, which of the four its comment makes."""
    pattern = r"/\*\*((?:(?!\*/).)*)\*/\nKVSAFE_API [\w *]+ (kvsafe_\w+)\("
    return {
        name: re.findall(r"^ \* - (\w+): +\S", comment, re.MULTILINE)
        for comment, name in re.findall(pattern, header, re.DOTALL)
    }


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    result = doxygen(folder)
    assert (result.returncode, result.stderr) == (0, "")
    return folder / "out"


def test_every_public_name_is_described(reference):
    found = descriptions(reference)
    assert {"kvsafe_version", "KVSAFE_OK", "KVSAFE_NO_PAGE", "kvsafe_pool.id"} <= found.keys()
    assert [name for name, words in found.items() if not words] == []


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("/**< Why it is not ready. */", "", "message"),
        ("KVSAFE_E_IO if there", "KVSAFE_E_GONE if there", "KVSAFE_E_GONE"),
        ("generate.c poll", "generate.c gone", "[gone]"),
    ],
)
def test_doxygen_fails_on_a_gap_or_a_stale_name(tmp_path, old, new, named):
    result = doxygen(tmp_path, HEADER.replace(old, new))
    assert result.returncode != 0
    assert named in result.stderr


def test_no_markup_shows_through(reference):
    pages = list(reference.glob("html/*.html"))
    leaked = re.compile(r"[@\\](ref|section|brief)\b|&lt;(table|td)\b|\]\(|\{#|(#|::)KVSAFE_")
    assert pages
    assert [page.name for page in pages if leaked.search(page.read_text())] == []


def test_reference_does_not_depend_on_its_folder(reference, tmp_path):
    assert doxygen(tmp_path).returncode == 0
    subprocess.run(["diff", "-rq", reference / "html", tmp_path / "out/html"], check=True)


def test_every_function_states_ownership_threads_blocking_and_errors():
    found = statements(HEADER)
    assert len(found) == HEADER.count("\nKVSAFE_API ")
    assert {name: made for name, made in found.items() if made != STATEMENTS} == {}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(target)
    assert broken == []


def test_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\((.*?)\)", prose(ROOT / "README.md"), re.MULTILINE))
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= listed


def test_readme_example_says_what_the_command_says(distilgpt2, tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    program, libraries = tmp_path / "hello", harness.LIBRARY.parent
    options = ["-std=c99", "-Wall", "-Wpedantic", "-Werror", f"-I{ROOT}/include"]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lkvsafe"]
    subprocess.run(
        ["cc", *options, "-xc", "-", "-o", program, *linking], input=source, text=True, check=True
    )
    prompt = "The capital of France"
    text = subprocess.check_output([program, distilgpt2, prompt], text=True, timeout=PATIENCE_S)
    assert text.strip()
    expected = kvsafe("generate", model=distilgpt2, prompt=prompt, max_tokens=32)
    assert text.strip() == expected.stdout.strip()

    failed = subprocess.run([program, tmp_path / "absent", prompt], text=True, capture_output=True)
    assert failed.returncode == 1
    assert "absent" in failed.stderr
