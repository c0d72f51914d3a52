"""A laptop that has Docker installed and no daemon running, in namespaces of the test's own.

`tests/containers/get-docker` fetches the programs. The user `dev` has no capability, and stands for
the root who runs the tests, so that both own the same files. Only root can hand out that many ids.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.live import Live
from tests.support.remote import UID, Network, program

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pinfold-tests/docker")
# With these options, a container of `tiny` can run the programs in /usr/bin.
WITH_THE_SYSTEM = "-v /usr:/usr:ro -v /lib/:/lib:ro" + " -v /lib64/:/lib64:ro" * os.path.exists(
    "/lib64"
)
_ROOT, _SUBORDINATE = 99_999, 100_000
_IDS = f"0 {_ROOT} 1\n{UID} 0 1\n{_SUBORDINATE} {_SUBORDINATE} 65536\n"
_INSTALL = f"""
mount -t tmpfs tmpfs "$1/setuid"; mkdir "$1/setuid/bin"
install -o {_ROOT} -m 4755 "$2"/bin/new?idmap "$1/setuid/bin"
mount -t overlay overlay -o "lowerdir=$1/setuid:$2:/usr" /usr
mount --bind "$1/subids" /etc/subuid; mount --bind "$1/subids" /etc/subgid
shift 2; exec "$@"
"""


class DockerLaptop(Network):
    """`subids` is the file that the laptop has as /etc/subuid and /etc/subgid."""

    def __enter__(self):
        if not (CACHE / "tiny.tar").exists():
            pytest.skip("needs Docker's programs, which tests/containers/get-docker fetches")
        if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
            pytest.skip("needs root and /dev/fuse")
        super().__enter__()
        self.image = shutil.copy(CACHE / "tiny.tar", self.world.base)
        self.world.settings("user", {"pinfold": {"containers": True}})
        return self

    def session(self):
        """A `Live` whose engine has the image `tiny`. It ends with the test."""
        live = self.enter_context(Live(self.world))
        live.works(f"docker import {self.image} tiny")
        return live

    def _laptop_commands(self):
        base = self.world.base
        (base / "setuid").mkdir()
        self.subids = base / "subids"
        self.subids.write_text(f"dev:{_SUBORDINATE}:65536\n")
        argv = ["unshare", "-U", "sh", "-c", "echo; read -r _"]
        holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.enter_context(holder).stdout.readline()
        for kind in ("uid", "gid"):
            Path(f"/proc/{holder.pid}/{kind}_map").write_text(_IDS)
        install = ["sh", "-ec", _INSTALL, "-", base, CACHE / "root/usr"]
        enter = [program("nsenter"), f"--target={holder.pid}", "-U", "--preserve-credentials"]
        return ["unshare", "-n"], [*install, *enter]


@pytest.fixture
def laptop(world):
    with DockerLaptop(world) as made:
        yield made
