"""The last commit, as a packager and a newcomer meet it: in minimal Debian roots, from a clone.

These need root, and take most of an hour. Nothing is installed on this machine.
"""

import hashlib
import json
import os
import re
import shutil
import sys

import pytest

from debian_root import Root, run
from kvtools import harness

pytestmark = pytest.mark.packages

CORE = {"kvsafe-tools", "libkvsafe-dev", "libkvsafe-doc", "libkvsafe1", "libkvsafe1-verbs"}
FIRST, SECOND = "/build/first", "/build/a/longer-path"
BUILD = "setpriv --reuid nobody --regid nogroup --clear-groups dpkg-buildpackage --no-sign"
LINTIAN = "lintian --allow-root --display-info --pedantic --fail-on error,warning"

PROMPT = "The capital of France"

# Says the reply of $generate through a prefill node, that of the command alone, and the totals.
MAIN_JOB = f"""
cd "$(mktemp -d)"
kvsafe keygen key
coproc kvsafe prefill --model /model --listen 127.0.0.1:0 --key-file key
exec 3<&"${{COPROC[0]}}"
read -r _ _ address <&3
"$generate" /model '{PROMPT}' "$address" key | tr -d '\\n'; echo
kvsafe generate --model /model --prompt '{PROMPT}' --max-tokens 32 | tr -d '\\n'; echo
kill "$COPROC_PID"
cat <&3
"""

FETCHING_PROJECT = """\
cmake_minimum_required(VERSION 3.25)
project(user C)
include(FetchContent)
FetchContent_Declare(kvsafe GIT_REPOSITORY file:///origin GIT_TAG {commit})
FetchContent_MakeAvailable(kvsafe)
add_executable(generate generate.c)
target_link_libraries(generate PRIVATE kvsafe::kvsafe)
install(TARGETS generate)
"""

# The decode node is of the service's user, as shared memory needs.
SERVICE_CHECK = """\
new_key() {
  rm -f /etc/kvsafe/cluster.key
  kvsafe keygen /etc/kvsafe/cluster.key
  chgrp kvsafe /etc/kvsafe/cluster.key
  chmod 640 /etc/kvsafe/cluster.key
}
generate() {
  echo '{"tokens": [1, 2, 3, 4, 5]}' | runuser -u kvsafe -- kvsafe generate --json --requests - \\
    --model /srv/kvsafe/model --max-tokens 2 --peer-timeout-ms 60000 \\
    --prefill 192.0.2.1:7000 --key-file /etc/kvsafe/cluster.key --transport "$@"
}
await_log() {
  until journalctl -u kvsafe-prefill | grep -q "$1"; do
    systemctl -q is-active kvsafe-prefill
    sleep 1
  done
}
trap 'journalctl -u kvsafe-prefill >&2' EXIT
cat >>/etc/default/kvsafe-prefill <<END
KVSAFE_LISTEN=192.0.2.1:7000
KVSAFE_OPTIONS=--trusted-fabric --peer-timeout-ms 60000 --pool-tokens 65536 \\
  --metrics-file /run/kvsafe/prefill.prom
END
new_key
systemctl start kvsafe-prefill
await_log 'listening on'
generate shm
generate verbs --trusted-fabric
new_key
systemctl reload kvsafe-prefill
await_log 'has been read again'
generate tcp
test -s /run/kvsafe/prefill.prom
systemctl stop kvsafe-prefill
systemctl show kvsafe-prefill --property Result --value
"""

CHECK_UNIT = """\
[Unit]
SuccessAction=exit-force
FailureAction=exit-force

[Service]
Type=oneshot
ExecStart=sh -e /check
LimitMEMLOCK=infinity
StandardOutput=file:/check.out
StandardError=file:/check.err
"""

# In the virtual machine, it runs systemd as a container's first process.
BOOT = """
mount --bind "$0" "$0"
cd "$0"
mount --rbind /dev dev
mount -t sysfs sysfs sys
mount -t tmpfs run run
status=0
unshare --pid --fork chroot . sh -c 'mount -t proc proc /proc
  exec env -i container=test /lib/systemd/systemd --unit=check.service' >&2 || status=$?
cat check.out
cat check.err >&2
exit "$status"
"""


@pytest.fixture(scope="module")
def minimal(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these need root and debootstrap")
    root = Root.make(tmp_path_factory.mktemp("debian") / "minimal")
    yield root
    shutil.rmtree(root.folder.parent)


@pytest.fixture(scope="module")
def builder(minimal):
    """It has what debian/control asks for, and nothing else."""
    root = minimal.copy(minimal.folder.with_name("builder"))
    for folder in (FIRST, SECOND):
        root.clone(f"{folder}/kvsafe")
    root.apt(f"build-dep {FIRST}/kvsafe")
    root.shell("chown -R nobody /build")
    return root


@pytest.fixture(scope="module")
def build_log(builder):
    return builder.shell(f"cd {FIRST}/kvsafe; {BUILD}")


@pytest.fixture(scope="module")
def packages(builder, build_log):
    return builder / FIRST


@pytest.fixture(scope="module")
def user(minimal, packages):
    root = minimal.copy(minimal.folder.with_name("user"))
    shutil.copytree(packages, root / "packages", ignore=shutil.ignore_patterns("kvsafe"))
    debs = " ".join(f"/packages/{name}_*.deb" for name in CORE)
    root.apt(f"install gcc ibverbs-providers libc6-dev pkgconf systemd xz-utils {debs}")
    return root


def digests(folder):
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.iterdir()
        if path.suffix in {".deb", ".dsc", ".xz"}
    }


def check_main_job(root, model, preparation):
    shutil.copytree(model, root / "model", dirs_exist_ok=True)
    example, command, totals = root.shell(preparation + MAIN_JOB).splitlines()[-3:]
    assert example.strip() == command.strip() != ""
    assert json.loads(totals)["requests_finished_total"] == 1
    assert json.loads(totals)["kv_bytes_sent_total"] > 0


def test_packages_build_offline_and_pass_their_tests(packages, build_log):
    names = {path.name.split("_")[0] for path in packages.glob("*.deb")}
    assert {name for name in names if not name.endswith("-dbgsym")} == CORE
    assert "100% tests passed" in build_log


def test_build_elsewhere_without_tests_is_identical(builder, packages):
    log = builder.shell(
        f"cd {SECOND}/kvsafe; umask 002; {BUILD} --build-profiles=nocheck",
        DEB_BUILD_OPTIONS="nocheck",
        LC_ALL="C.UTF-8",
        TZ="UTC-14",
    )
    assert "tests passed" not in log
    assert digests(builder / SECOND) == digests(packages) != {}


def test_lintian_finds_no_fault(builder, packages):
    builder.apt("install lintian")
    report = builder.shell(f"{LINTIAN} {FIRST}/*.changes")
    print(report)
    # Some of these are only information to it.
    assert "hardening-no-" not in report


def test_c_program_does_the_main_job_with_the_packages(user, distilgpt2):
    assert user.shell("pkg-config --cflags --libs kvsafe").split() == ["-lkvsafe"]
    preparation = """
        generate=/tmp/generate
        cc /usr/share/doc/libkvsafe-dev/examples/generate.c -o $generate \\
          $(pkg-config --cflags --libs kvsafe)"""
    check_main_job(user, distilgpt2, preparation)


def test_autopkgtest_passes(user):
    script = "cd /tmp; tar xf /packages/*.tar.xz; cd kvsafe*/; debian/tests/move-pages"
    user.shell(script, AUTOPKGTEST_TMP="/tmp")


def test_service_is_valid_and_waits_to_be_enabled(user):
    verify = "systemd-analyze verify --man=no --recursive-errors=yes kvsafe-prefill.service 2>&1"
    assert user.shell(verify) == ""
    assert user.shell("systemctl is-enabled kvsafe-prefill || true") == "disabled\n"


def test_service_moves_kv_every_way_and_changes_its_key_in_its_sandbox(user, tiny_llama):
    shutil.copytree(tiny_llama, user / "srv/kvsafe/model", dirs_exist_ok=True)
    user.shell("chmod -R a+rX /srv/kvsafe")
    (user / "check").write_text(SERVICE_CHECK)
    (user / "etc/systemd/system/check.service").write_text(CHECK_UNIT)
    vm = ["env", f"PYTHONPATH={harness.ROOT}/tools", sys.executable, "-m", "kvtools.vm"]
    *replies, result = run(*vm, "sh", "-ec", BOOT, user.folder).splitlines()
    outcomes = [(reply["state"], reply["transport"]) for reply in map(json.loads, replies)]
    assert outcomes == [("finished", transport) for transport in ("shm", "verbs", "tcp")]
    assert result == "success"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA Toolkit")
def test_gpu_modules_are_packaged_apart_from_the_core(builder, packages, tmp_path):
    # On this machine, since Debian 12's own toolkit is too old.
    run("git", "clone", harness.ROOT, tmp_path / "kvsafe")
    build = ["dpkg-buildpackage", "--no-sign", "-B", "--no-check-builddeps", "-Ppkg.kvsafe.gpu"]
    run("unshare", "--net", "env", "-C", tmp_path / "kvsafe", "CUDAARCHS=80-real", *build)
    assert not list(tmp_path.rglob("libkvsafe.so*"))

    def module_in(folder, name):
        (package,) = folder.glob(f"libkvsafe1-{name}_*.deb")
        (path,) = re.findall(r"\S+\.so$", run("dpkg-deb", "--contents", package), re.MULTILINE)
        return path, run("dpkg-deb", "--field", package, "Depends")

    verbs, _ = module_in(packages, "verbs")
    for name, library in (("cuda", "libcuda1"), ("nccl", "libnccl2")):
        path, depends = module_in(tmp_path, name)
        assert path == verbs.replace("verbs.so", f"{name}.so")
        assert library in depends
    for package in packages.glob("*.deb"):
        assert not re.search("cuda|nccl", run("dpkg-deb", "--field", package, "Depends"))

    builder.apt("install lintian")
    shutil.copytree(tmp_path, builder / "gpu", ignore=shutil.ignore_patterns("kvsafe"))
    print(builder.shell(f"{LINTIAN} /gpu/*.changes"))


def test_c_program_does_the_main_job_with_fetchcontent(builder, packages, distilgpt2):
    root = builder.copy(builder.folder.with_name("fetcher"))
    debs = f"{FIRST}/kvsafe-tools_*.deb {FIRST}/libkvsafe1_*.deb"
    root.apt(f"install git systemd-standalone-sysusers {debs} libcli11-dev- libgtest-dev-")
    root.clone("origin")
    commit = run("git", "-C", root / "origin", "rev-parse", "HEAD").strip()
    (root / "user").mkdir()
    (root / "user/CMakeLists.txt").write_text(FETCHING_PROJECT.format(commit=commit))
    shutil.copy(root / "origin/examples/generate.c", root / "user")
    installed = root.shell("""
        cmake -G Ninja -S /user -B /user/build -DCMAKE_BUILD_TYPE=Release \\
          -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 >&2
        cmake --build /user/build >&2
        cmake --install /user/build --prefix /user/prefix >&2
        find /user/prefix ! -type d""")
    assert installed == "/user/prefix/bin/generate\n"
    assert "libkvsafe.so.1 => /user/build/" in root.shell("ldd /user/build/generate")
    check_main_job(root, distilgpt2, "generate=/user/build/generate")


@pytest.fixture(scope="module")
def newcomer(minimal):
    root = minimal.copy(minimal.folder.with_name("newcomer"))
    root.clone("root/kvsafe")
    return root


@pytest.mark.parametrize("command", ["./dev demo", "./dev test"])
def test_readme_command_works_as_written(newcomer, command):
    assert re.search(f"^{command}( |$)", (newcomer / "root/kvsafe/README.md").read_text(), re.M)
    unity = os.environ.get("KVSAFE_UNITY", "OFF")
    print(newcomer.shell(f"cd /root/kvsafe; {command}", online=True, KVSAFE_UNITY=unity))
