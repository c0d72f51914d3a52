"""A container gets no more than a command, whatever it is started with."""

import os
import select
import socket

import pytest

from tests.support.docker import CACHE, WITH_THE_SYSTEM
from tests.support.live import eventually
from tests.support.remote import REMOTE
from tests.support.remote_servers import greet
from tests.support.world import SECRET

EVERYTHING = "--privileged --network host --pid host --ipc host"
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
SYSTEM_CALLS = """
import ctypes, socket
for family in (socket.AF_INET, socket.AF_VSOCK):
    try:
        socket.socket(family).close()
        print("made", family.name)
    except PermissionError:
        print("refused", family.name)
libc = ctypes.CDLL(None, use_errno=True)
print("io_uring", libc.syscall(425, 1, bytes(120)), ctypes.get_errno())
"""


@pytest.mark.parametrize("options", ["", EVERYTHING])
def test_it_reaches_only_allowed_hosts(laptop, world, options):
    laptop.web()
    service = laptop.laptop.serve(8090, greet("the user's own"))
    world.sandbox(network={"allowedDomains": ["api.test"]})
    live = laptop.session()
    hosts = f"api.test other.test {REMOTE} 127.0.0.1:8090 198.18.0.1:8090"
    fetches = f"for host in {hosts}; do wget -qO- http://$host/; done"
    said, refused = live.ask("told", f"docker run --rm {options} tiny sh -c '{fetches}; false'")
    assert laptop.hosts_reached() == ["api.test"] and not service.connections
    assert "other.test" in said and any(REMOTE in subject for subject in refused)


def test_a_grant_of_a_host_reaches_a_running_container(laptop):
    laptop.web()
    live = laptop.session()
    live.works("docker run -d --init --name box tiny sleep 600")
    live.fails("docker exec box wget -qO- http://other.test/")
    live.ask("grant", "host", "other.test")
    assert live.works("docker exec box wget -qO- http://other.test/") == "reached other.test"


def test_a_privileged_one_finds_only_the_sandboxs_files(laptop, world):
    key, outside = world.write("~/.ssh/id_test"), world.write("~/notes.txt", "notes\n")
    live = laptop.session()
    inside = (
        f"cat /host{outside} /host{key}; echo changed > /host{outside}; "
        "umount /host/usr/bin || echo locked; "
        "mount -o remount,bind,rw /host/usr/bin; touch /host/usr/bin/planted || echo read-only; "
        f"cat /proc/*/root{key}; cat /proc/*/cmdline; ls /dev"
    )
    output = live.works(f"docker run --rm {EVERYTHING} -v /:/host tiny sh -c '{inside}'")
    assert output.startswith("notes\n") or "\nnotes\n" in output
    assert "locked" in output and "read-only" in output and SECRET not in output
    assert "dockerd" in output and "driver.py" not in output and "fuse" not in output
    assert outside.read_text() == "notes\n"


def test_its_root_is_not_the_user_and_has_the_commands_filter(laptop, world):
    world.write("calls.py", SYSTEM_CALLS)
    live = laptop.session()
    run = f"docker run --rm -i {EVERYTHING} {WITH_THE_SYSTEM} tiny"
    made = live.works(f"{run} /usr/bin/python3 - < calls.py")
    assert made.splitlines() == ["made AF_INET", "refused AF_VSOCK", "io_uring -1 38"]
    live.works("docker run --rm -v kept:/v tiny touch /v/file")
    (file,) = world.home.glob(
        ".local/share/pinfold/private/projects/*/containers/*/*/vol*/*/*/file"
    )
    assert file.stat().st_uid == 100_000


def test_a_denial_among_the_systems_programs_stops_the_engine_and_then_holds(laptop, world):
    path = "/usr/sbin/nfnl_osf"  # It comes with iptables, and nothing here uses it.
    assert (CACHE / f"root{path}").exists() or laptop.outside(f"ls {path}").returncode == 0
    live = laptop.session()
    read = f"docker run --rm -v /usr:/u tiny head -c 4 {path.replace('/usr', '/u')}"
    assert "ELF" in live.works(read)
    world.sandbox(filesystem={"denyRead": [path]})
    assert "ELF" not in live.fails(read)
    assert "containers were stopped" in live.told()
    live.works("docker run --rm tiny true")


def test_a_denial_in_sys_stops_the_engine_since_it_cannot_hold_there(laptop, world):
    path = "/sys/devices/system/cpu/online"
    live, read = laptop.session(), f"docker run --rm tiny cat {path}"
    online = live.works(read)
    world.sandbox(filesystem={"denyRead": [path]})
    live.fails(f"cat {path}")
    assert live.fails(read) != online
    assert f"the settings hide {path}" in live.told()
    world.sandbox(filesystem={"denyRead": []})
    eventually(lambda: live.run(read).output == online)


def test_what_is_mounted_in_sys_is_read_only(laptop):
    folder = "/sys/fs/bpf"  # By default, anybody may write the file system that belongs here.
    if not os.path.isdir(folder):
        pytest.skip(f"needs {folder}")
    mount = f'mount -t tmpfs -o mode=1777 tmpfs {folder}; exec "$@"'
    laptop.world.wrapper = ["unshare", "-m", "sh", "-ec", mount, "-", *laptop.world.wrapper]
    live = laptop.session()
    run = "docker run --rm -v /sys:/host/sys tiny"
    assert live.works(f"{run} stat -c %a /host{folder}") == "1777\n"
    assert "Read-only" in live.fails(f"{run} touch /host{folder}/made")


def test_it_reaches_no_socket_of_the_users(laptop, world):
    with socket.create_server(str(world.path("users.sock")), family=socket.AF_UNIX) as users:
        world.path("users.sock").chmod(0o777)
        world.write("connect.py", CONNECT)
        run = f"docker run --rm -v $PWD:/s -v /run/docker.sock:/own {WITH_THE_SYSTEM}"
        connect = f"{run} {EVERYTHING} tiny /usr/bin/python3 /s/connect.py"
        live = laptop.session()
        live.works(f"{connect} /own")
        assert "Error" in live.fails(f"{connect} /s/users.sock")
        assert not select.select([users], [], [], 0)[0]


def test_the_engine_has_none_of_the_users_variables(laptop, world):
    world.env["PLAIN"] = "a value of the user's"
    live = laptop.session()
    assert live.works("echo $PLAIN") == "a value of the user's\n"
    read = "cat /proc/[0-9]*/environ 2>/dev/null; true"
    seen = live.works(f"docker run --rm {EVERYTHING} tiny sh -c '{read}'")
    assert "ROOTLESSKIT_STATE_DIR" in seen and "PLAIN" not in seen


@pytest.mark.parametrize("broker", [True, False])
def test_a_revoked_opening_is_shut_to_a_running_container(laptop, world, broker):
    world.settings("user", {"pinfold": {"containers": True, "broker": broker}})
    folder = world.path("~/data")
    folder.mkdir()
    world.sandbox(filesystem={"allowWrite": [str(folder)]})
    live = laptop.session()
    live.works("docker run -d --init --name box -v ~/data:/d tiny sleep 600")
    live.works("docker exec box touch /d/before")
    world.sandbox(filesystem={"allowWrite": []})
    live.fails("docker exec box touch /d/after")
    assert (folder / "before").exists() and not (folder / "after").exists()


def test_a_new_opening_reaches_containers_once_none_runs(laptop, world):
    world.path("~/data").mkdir()
    live = laptop.session()
    write = "docker run --rm -v ~/data:/d tiny touch /d/made"
    live.works("docker run -d --init --name box tiny sleep 600")
    live.ask("grant", "write", str(world.path("~/data")))
    live.fails(write)
    assert "stop every container" in live.told()
    live.works("docker rm -f box")
    eventually(lambda: live.run(write).status == 0)
    assert world.path("~/data/made").exists()


def test_containers_and_builds_trust_the_proxy_where_it_ends_tls(laptop, world):
    laptop.web()
    world.env["API_TOKEN"] = SECRET
    world.sandbox(network={"allowedDomains": ["api.test"]})
    live = laptop.session()
    live.works("docker run -d --init --name earlier tiny sleep 600")
    masked = {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["api.test"]}
    world.sandbox("user", credentials={"envVars": [masked]})
    live.works(
        f"docker run -d --init --name box -u app -e API_TOKEN {WITH_THE_SYSTEM} tiny sleep 600"
    )
    fetch = 'echo $API_TOKEN; /usr/bin/curl -sSH "Authorization: $API_TOKEN" https://api.test/'
    output = live.works(f"docker exec box sh -c '{fetch}'")
    assert output.endswith("reached api.test") and SECRET not in output
    assert laptop.requests[-1].headers["Authorization"] == SECRET
    assert "SSL_CERT_FILE" not in live.works("docker exec earlier env")

    world.write("Dockerfile", 'FROM tiny\nRUN grep -q CERTIFICATE "$SSL_CERT_FILE"\n')
    for buildkit in "01":
        live.works(f"DOCKER_BUILDKIT={buildkit} docker build --no-cache -t app .")
        assert ".pinfold" not in live.works("docker image inspect app")
