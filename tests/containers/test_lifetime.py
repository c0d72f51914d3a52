"""The engine starts when it is wanted, counts as a job, and ends with its session."""

import json
import os
import signal
from pathlib import Path

import pytest

from sandbox_core.host.run_folders import announce
from tests.support.live import Live, command_lines, descendants, eventually, running

SLEEPER = "docker run -d --init --name box -u app tiny sleep 600"


def stores(world):
    return sorted(world.home.glob(".local/share/pinfold/private/projects/*/containers/*"))


def test_nothing_starts_before_the_first_connection(laptop, world):
    with Live(world) as live:
        assert live.works("echo $DOCKER_HOST").startswith("unix://")
        assert not stores(world)
        assert not any("containers" in line for line in command_lines(live.pid).values())
        live.works("docker ps")
        assert stores(world)


@pytest.mark.parametrize("ending", ["close", "kill", "kill the launcher", "setting"])
def test_containers_end_with_the_session_and_volumes_last(laptop, world, ending):
    with Live(world) as live:
        live.works(f"docker import {laptop.image} tiny")
        live.works("docker run --rm -v kept:/v tiny sh -c 'echo data > /v/file'")
        live.works(SLEEPER)
        theirs = [pid for pid in descendants(live.pid) if _is_subordinate(pid)]
        assert len(theirs) > 4
        if ending == "kill":
            os.kill(live.pid, signal.SIGKILL)
        elif ending == "kill the launcher":
            lines = command_lines(live.pid)
            os.kill(next(pid for pid in lines if "launcher" in lines[pid]), signal.SIGKILL)
            eventually(lambda: not any(map(running, theirs)))
        elif ending == "setting":
            world.settings("user", {"pinfold": {"containers": False}})
            live.fails("docker -H unix:///dev/.sockets/docker.sock ps")
            assert not any(map(running, theirs))
            world.settings("user", {"pinfold": {"containers": True}})
            assert live.works("docker ps -q") == ""
    eventually(lambda: not any(map(running, theirs)))
    with Live(world) as live:
        assert live.works("docker ps -q; docker run --rm -v kept:/v tiny cat /v/file") == "data\n"


def test_a_second_session_gets_a_store_of_its_own_and_is_told(laptop, world):
    first = laptop.session()
    with Live(world) as second:
        assert second.works("docker images -q") == ""
        assert "another session of this project" in second.told()
    assert first.works("docker images -q") and not first.told()
    assert len(stores(world)) == 2


def test_containers_show_in_jobs_and_review_and_can_be_stopped(laptop, world):
    live = laptop.session()
    announce(next(world.home.glob(".local/share/pinfold/private/runs/*")), str(world.project))
    live.works(SLEEPER)
    eventually(lambda: "box (tiny)" in world.pinfold("jobs").stdout)
    (job,) = json.loads(world.pinfold("jobs", "--json").stdout)["jobs"]
    (sleeper,) = (each["pid"] for each in job["processes"] if each["command"] == "sleep 600")
    assert json.loads(world.pinfold("review", "--json").stdout)["containers"] == ["box (tiny)"]
    assert world.pinfold("jobs", "stop", "--all").returncode == 0
    eventually(lambda: not running(sleeper))
    assert live.works("docker ps -q") == ""
    assert "The next docker command starts the engine again" in live.told()


def test_containers_count_towards_the_limits(laptop, world):
    world.settings("user", {"pinfold": {"limits": {"memoryMB": 700}}})
    live = laptop.session()
    fill = "docker run --rm tiny sh -c 'dd if=/dev/zero bs={}M count=1 | sleep {}'"
    live.works(fill.format(50, 1))
    assert not live.told()
    live.works(fill.format(1000, 600).replace("--rm", "-d --init"))
    eventually(lambda: live.works("true") == "" and "memoryMB is 700" in live.told())


def test_what_is_missing_is_named_and_mending_it_is_enough(laptop, world):
    ids = laptop.subids.read_text()
    laptop.subids.write_text("other:100000:65536\n")
    with Live(world) as live:
        assert "the container engine cannot start" in live.fails("docker ps")
        assert "sudo usermod --add-subuids 165536-231071 dev" in live.told()
        laptop.subids.write_text(ids)
        eventually(lambda: live.run("docker ps").status == 0)


def test_an_engine_that_cannot_start_says_why(laptop, world):
    with Live(world) as live:
        live.works("docker ps")
    (store,) = stores(world)
    (store / "data/containers").rmdir()
    (store / "data/containers").touch()
    with Live(world) as live:
        live.fails("docker run tiny")
        assert "not a directory" in live.told()


def test_a_purge_removes_the_store(laptop, world):
    with Live(world) as live:
        live.works(f"docker import {laptop.image} tiny")
    (store,) = stores(world)
    assert laptop.outside(f"rm -rf {store}/data").returncode != 0
    done = world.pinfold("uninstall", "--yes", "--purge")
    assert done.returncode == 0 and not stores(world), done.stdout


def _is_subordinate(pid):
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("\nUid:")[1].split()[0]) >= 100_000
    except OSError:
        return False
