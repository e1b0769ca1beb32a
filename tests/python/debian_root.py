"""A minimal Debian system in a folder, and commands that run in it.

Each command has mounts and processes of its own, which end with it. It has no network but its own
loopback, unless it asks for this machine's.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kvtools import harness

SUITE = "bookworm"

# How this machine reaches its mirrors of Debian, PyPI and Hugging Face, if it has any.
MIRROR_VARIABLES = re.compile(r"(?i)HF_(HUB_|ENDPOINT).*|PIP_.*|.*_proxy|.*_CA_BUNDLE|SSL_CERT_.*")
MIRROR_FILES = ["/etc/pip.conf", "/usr/local/share/ca-certificates"]

# With chroot in place of pivot_root, the kernel would refuse user namespaces.
ENTER = """
mount --bind "$0" "$0"
cd "$0"
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs shm dev/shm
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
pivot_root . .
umount -l .
exec "$@"
"""


def run(*command):
    """Its standard output. If it fails, the end of all that it wrote is the error."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, f"{done.stdout[-20_000:]}\n{done.stderr[-20_000:]}"
    return done.stdout


@dataclass(frozen=True)
class Root:
    folder: Path

    @classmethod
    def make(cls, folder):
        mirror = os.environ.get("KVSAFE_DEBIAN_MIRROR", "").split()
        run("debootstrap", "--variant=minbase", SUITE, folder, *mirror)
        for path in filter(os.path.exists, MIRROR_FILES):
            run("cp", "--recursive", "--dereference", "--parents", path, folder)
        # Installing a package must start no service.
        policy = folder / "usr/sbin/policy-rc.d"
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)
        (folder / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        return cls(folder)

    def __truediv__(self, path):
        return self.folder / str(path).lstrip("/")

    def copy(self, folder):
        run("cp", "--archive", self.folder, folder)
        return Root(folder)

    def clone(self, path):
        """Puts a clone of the project's last commit there."""
        run("git", "clone", "--no-hardlinks", harness.ROOT, self / path)

    def shell(self, script, *, online=False, **variables):
        environment = {"HOME": "/root", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"} | variables
        namespaces = ["--mount", "--pid", "--kill-child"]
        if online:
            enter = ENTER
            environment |= {k: v for k, v in os.environ.items() if MIRROR_VARIABLES.fullmatch(k)}
        else:
            enter = "ip link set lo up" + ENTER
            namespaces.append("--net")
        settings = (f"{name}={value}" for name, value in environment.items())
        inside = ["/usr/bin/env", "-i", "-C", "/", *settings, "bash", "-eo", "pipefail", "-c"]
        return run("unshare", *namespaces, "sh", "-ec", enter, self.folder, *inside, script)

    def apt(self, arguments):
        command = f"apt-get update && apt-get --yes --no-install-recommends {arguments}"
        self.shell(command, online=True, DEBIAN_FRONTEND="noninteractive")
