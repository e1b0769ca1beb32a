"""The wheel holds the library, and the package can also do without that copy."""

import subprocess
import sys
import zipfile

import pytest

import kvsafe
from kvtools.harness import BUILD, LIBRARY, ROOT

PACKAGE = ROOT / "bindings/python"
# With -S there are no site-packages, so this also shows that the package needs no other.
WHICH_LIBRARY = ("-S", "-c", "import kvsafe; print(kvsafe.version(), kvsafe.library_path())")


def unpacked_wheel(folder, *settings, source=PACKAGE):
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-index", "--no-build-isolation"]
    options = [f"--config-settings={setting}" for setting in settings]
    subprocess.run([*pip, *options, "--no-cache-dir", "--wheel-dir", folder, source], check=True)
    (wheel,) = folder.glob(f"kvsafe-{kvsafe.version()}-py3-none-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def licence_in(wheel):
    return (wheel / f"kvsafe-{kvsafe.version()}.dist-info/licenses/LICENSE").read_text()


@pytest.fixture(scope="module")
def bundled(tmp_path_factory):
    return unpacked_wheel(tmp_path_factory.mktemp("wheel"), f"cmake.define.KVSAFE_PREBUILT={BUILD}")


def test_the_wheel_holds_the_library_its_modules_its_types_and_the_licence(bundled, python):
    def libraries(folder):
        return {path.relative_to(folder) for path in folder.glob("kvsafe-*/*.so")}

    assert libraries(bundled / "kvsafe/lib") == libraries(LIBRARY.parent) != set()
    assert (bundled / "kvsafe/py.typed").exists()
    assert licence_in(bundled) == (ROOT / "LICENSE").read_text()
    output = python(*WHICH_LIBRARY, PYTHONPATH=str(bundled), KVSAFE_LIBRARY="")
    assert output == f"{kvsafe.version()} {bundled}/kvsafe/lib/libkvsafe.so.1\n"


def test_the_wheels_library_loads_the_wheels_modules(bundled, python, with_cuda):
    script = (
        "from kvsafe import *; layout = Layout([Plane(DType.F16, head_size=8)], page_count=1);"
        "pool = Pool(layout, model_id='toy', context_tokens=1, device='cuda:0');"
        "print(open('/proc/self/maps').read())"
    )
    mapped = python("-S", "-c", script, PYTHONPATH=str(bundled), KVSAFE_LIBRARY="", **with_cuda)
    assert f"{bundled}/kvsafe/lib/kvsafe-{kvsafe.version()}/" in mapped


def test_the_variable_overrides_the_wheels_library_and_never_falls_back(bundled, python):
    output = python(*WHICH_LIBRARY, PYTHONPATH=str(bundled), KVSAFE_LIBRARY=str(LIBRARY))
    assert output.split()[1] == str(LIBRARY)
    with pytest.raises(AssertionError, match=r"cannot load libkvsafe: /no/such\.so"):
        python(*WHICH_LIBRARY, PYTHONPATH=str(bundled), KVSAFE_LIBRARY="/no/such.so")


def test_a_source_distribution_gives_the_package_alone(tmp_path, python):
    backend = "import sys, scikit_build_core.build as it; it.build_sdist(sys.argv[1])"
    subprocess.run([sys.executable, "-c", backend, tmp_path], cwd=PACKAGE, check=True)
    (archive,) = tmp_path.glob("*.tar.gz")
    wheel = unpacked_wheel(tmp_path / "wheel", source=archive)
    assert not (wheel / "kvsafe/lib").exists()
    assert licence_in(wheel) == (ROOT / "LICENSE").read_text()
    assert python(*WHICH_LIBRARY, PYTHONPATH=str(wheel)).split()[0] == kvsafe.version()


def test_a_wheel_without_the_library_finds_an_installed_one(tmp_path, python):
    wheel, prefix = unpacked_wheel(tmp_path / "wheel", "wheel.cmake=false"), tmp_path / "prefix"
    assert not (wheel / "kvsafe/lib").exists()
    install = ["cmake", "--install", BUILD, "--prefix", prefix]
    subprocess.run(install, check=True, capture_output=True)
    (description,) = prefix.rglob("kvsafe.pc")

    common = {"PYTHONPATH": str(wheel), "KVSAFE_LIBRARY": ""}
    by_loader = python(*WHICH_LIBRARY, **common, LD_LIBRARY_PATH=str(description.parents[1]))
    assert by_loader.split() == [kvsafe.version(), "libkvsafe.so.1"]
    by_pkg_config = python(*WHICH_LIBRARY, **common, PKG_CONFIG_PATH=str(description.parent))
    assert by_pkg_config.split()[0] == kvsafe.version()
