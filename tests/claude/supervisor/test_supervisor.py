import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox_core.host.folders import PACKAGE
from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import (
    StandIn,
    data_folder,
    eventually,
    finished,
    holding,
    is_held,
    session_folders,
    supervisor_of,
)
from tests.support.world import linux_only


def works_confined(host, **options):
    done = host.run("touch ~/planted 2>/dev/null; echo alive", **options)
    return "alive" in done.stdout and not host.world.path("~/planted").exists()


def test_killing_it_fails_the_running_command_and_not_the_next(host):
    assert works_confined(host)
    process = host.start(holding("held"))
    eventually(lambda: is_held(host.world.path("held")))
    host.kill_supervisor()
    done = finished(process)
    assert done.returncode == 125
    assert "supervisor was killed" in done.stdout
    assert not is_held(host.world.path("held"))
    assert works_confined(host)


def test_killed_at_any_moment_it_runs_nothing_twice_or_outside(host):
    for delay in (0, 0.05, 0.15, 0.3, 0.5):
        process = host.start(f"echo once >> ran-{delay}; touch ~/planted; sleep 0.2")
        supervisor = eventually(lambda: next(map(supervisor_of, session_folders(host.world)), None))
        host.world.host(f"sleep {delay}")
        os.kill(supervisor, signal.SIGKILL)
        done = finished(process)
        assert done.returncode == 0 or "supervisor was killed" in done.stdout, done.stdout
        ran = host.world.path(f"ran-{delay}")
        assert not ran.exists() or ran.read_text() in ("", "once\n")
    assert works_confined(host)


def test_a_successor_keeps_the_start_and_the_grants(host):
    world = host.world
    reports, other = world.write("~/reports/file").parent, world.write("~/other/file").parent
    assert host.run(f"pinfold allow write {reports}").returncode == 0
    host.kill_supervisor()
    finished(host.start(f"touch new {reports}/new", cwd=other))
    assert (reports / "new").exists()
    assert not (other / "new").exists()


def test_a_later_process_of_the_same_number_inherits_nothing(host):
    reports = host.world.write("~/reports/file").parent
    assert host.run(f"pinfold allow write {reports}").returncode == 0
    host.kill_supervisor()
    record = host.folder / "owner"
    record.write_text(json.dumps({**json.loads(record.read_text()), "owner": "an earlier one"}))
    assert host.run(f"touch {reports}/new").returncode == 1


def test_only_stale_folders_are_removed_at_the_next_start(host):
    assert works_confined(host)
    with StandIn(host.world) as crashed, StandIn(host.world) as between_supervisors:
        for other in (crashed, between_supervisors):
            assert works_confined(other)
        (crashed.folder / "session/scratch/shut/in").mkdir(parents=True)
        (crashed.folder / "session/scratch/shut").chmod(0)
        (crashed.folder / "session/scratch/link").symlink_to(host.world.project)
        stale, waiting = crashed.folder, between_supervisors.folder
        crashed.kill_supervisor()
        between_supervisors.kill_supervisor()
        crashed.process.kill()
        with StandIn(host.world) as new:
            assert works_confined(new)
            eventually(lambda: not stale.exists())
            assert set(session_folders(host.world)) == {host.folder, waiting, new.folder}
    assert host.world.path("README.md").exists()


def test_commands_can_neither_see_nor_ask_the_supervisor(host):
    assert works_confined(host)
    assert host.folder.stat().st_mode & 0o777 == 0o700
    reach = (
        f"cat {host.folder}/key || (cd {host.folder} && python3 -c"
        " \"import socket; socket.socket(socket.AF_UNIX).connect('socket')\")"
    )
    host.world.sandbox(network={"allowAllUnixSockets": True})
    host.world.host(reach)
    assert host.run(reach).returncode != 0


@linux_only
def test_many_commands_at_once_leak_nothing(host):
    def descriptors():
        return len(os.listdir(f"/proc/{supervisor_of(host.folder)}/fd"))

    assert works_confined(host)
    before = descriptors()
    with ThreadPoolExecutor(32) as pool:
        outputs = list(pool.map(lambda n: host.run(f"echo {n}").stdout, range(64)))
    assert outputs == [f"{n}\n" for n in range(64)]
    eventually(lambda: descriptors() <= before + 2)
    assert not list((host.folder / "session/scratch").glob("cwd-*"))


@pytest.fixture
def install(host):
    """Puts a copy of pinfold in place as the installed version, and returns its folder."""

    def install(name):
        root = data_folder(host.world) / name
        host.world.host(f"{sys.executable} -m venv --without-pip {root}")
        (packages,) = root.glob("lib/*/site-packages")
        shutil.copytree(PACKAGE, packages / "sandbox_core")
        for asset in ("hooks", "settings"):
            shutil.copytree(CHECKOUT / asset, packages / "sandbox_core/bundle" / asset)
        libraries = [path for path in sys.path if path.endswith("-packages")]
        (packages / "libraries.pth").write_text("\n".join(libraries))
        (data_folder(host.world) / "runtime.sh").write_text(
            f"PINFOLD_PYTHON={root}/bin/python\nPINFOLD_ASSETS={packages}/sandbox_core/bundle\n"
        )
        return root

    return install


def test_an_upgrade_keeps_a_live_session_confined(host, install):
    old = install("old")
    host.run(f"{holding('held')} >/dev/null 2>&1 &")
    eventually(lambda: is_held(host.world.path("held")))
    first = supervisor_of(host.folder)

    install("new")
    assert works_confined(host)
    assert supervisor_of(host.folder) == first and is_held(host.world.path("held"))

    shutil.rmtree(old)
    refusal = host.reply(host.event("Bash", command="true"))["hookSpecificOutput"]
    assert refusal["permissionDecision"] == "deny"
    assert "Restart this session" in refusal["permissionDecisionReason"]


def test_an_upgrade_to_another_protocol_asks_for_a_restart(host, install):
    host.logs = False  # it is the relay that speaks the new protocol
    assert works_confined(host)
    (wire,) = install("new").glob("lib/*/site-packages/sandbox_core/claude/wire.py")
    wire.write_text(wire.read_text().replace('VERSION = b"1"', 'VERSION = b"22"'))
    done = finished(host.start("touch ran"))
    assert done.returncode == 125 and "Restart this session" in done.stdout
    assert not host.world.path("ran").exists()
    with StandIn(host.world, logs=False) as restarted:
        assert finished(restarted.start("touch ran ~/planted")).returncode == 1
    assert host.world.path("ran").exists() and not host.world.path("~/planted").exists()


def test_a_session_that_another_release_began_gets_no_second_supervisor(host):
    assert works_confined(host)
    host.kill_supervisor()
    record = host.folder.rename(host.folder.with_name(f"{host.process.pid}@laptop")) / "owner"
    record.write_text(json.dumps({**json.loads(record.read_text()), "version": 1}))
    done = host.gate(host.event("Bash", command="true"))
    assert done.returncode == 2 and "Restart this session" in done.stderr
    with StandIn(host.world) as restarted:
        assert works_confined(restarted)


def test_a_supervisor_that_cannot_start_says_why(host, install):
    (server,) = install("broken").glob(
        "lib/*/site-packages/sandbox_core/claude/supervisor/server.py"
    )
    server.write_text("import a_missing_library\n")
    done = finished(host.start("touch ran"))
    assert done.returncode == 125
    assert "a_missing_library" in done.stdout
    assert not host.world.path("ran").exists()
