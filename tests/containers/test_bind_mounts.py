"""What differs in a bind mount is said when a container meets it."""

import subprocess

import pytest

from tests.support.docker import WITH_THE_SYSTEM
from tests.support.live import eventually, until
from tests.support.remote import program

WATCHER = """
#include <sys/inotify.h>
#include <unistd.h>
int main(int count, char **words) {
    return inotify_add_watch(inotify_init(), words[1], IN_MODIFY) < 0 || pause();
}
"""
SQLITE = """
import sqlite3, sys
sqlite3.connect("/s/db").executescript(f"pragma journal_mode={sys.argv[1]}; pragma user_version=1")
"""


def test_a_change_of_owner_works_and_is_explained_once(laptop, world):
    live, run = laptop.session(), "docker run --rm -v $PWD:/s -v data:/data"
    live.works(f"{run} tiny sh -c 'mkdir /s/db; chown 999 /data'")
    assert not live.told()
    live.works(f"{run} tiny chown 999:999 /s/db")
    assert live.works(f"{run} -u app tiny sh -c 'touch /s/db/x; stat -c %u /s/db /s/db/x'") == (
        "999\n999\n"
    )
    live.works(f"{run} tiny chown 70 /s/db")
    assert live.told().count("named volume") == 1
    assert world.path("db/x").stat().st_uid == world.project.stat().st_uid


def test_a_database_in_wal_mode_is_explained(laptop, world):
    world.write("use.py", SQLITE)
    live = laptop.session()
    run = f"docker run --rm -v $PWD:/s {WITH_THE_SYSTEM} tiny /usr/bin/python3 /s/use.py"
    live.works(f"{run} delete")
    assert not live.told()
    live.works(f"{run} wal")
    assert "WAL mode" in live.told()


def test_a_watcher_is_told_to_poll(laptop, world):
    argv = [program("cc"), "-static", "-x", "c", "-o", world.path("watch"), "-"]
    if subprocess.run(argv, input=WATCHER, text=True).returncode:
        pytest.skip("needs a static C library")
    live, run = laptop.session(), "docker run -d --init -u app -v $PWD:/s tiny /s/watch"
    live.works(f"{run} /tmp; sleep 2.5")
    assert not live.told()
    live.works(f"{run} /s")
    assert "CHOKIDAR_USEPOLLING" in eventually(lambda: live.works("true") or live.told())


def test_undo_takes_back_what_containers_did_one_command_at_a_time(laptop, world):
    world.write("notes/only.txt", "mine")
    world.write("other.txt", "mine too")
    live = laptop.session()
    live.works("docker run -d --init --name box -v $PWD:/s tiny sleep 600; echo kept > earlier")
    live.works("docker exec box sh -c 'rm /s/other.txt; echo changed > /s/README.md'")
    live.works("docker run --rm -v $PWD:/s tiny rm -r /s/notes")
    assert "only.txt" in world.pinfold("review").stdout

    assert "rm -r /s/notes" in world.pinfold("undo", "--yes").stdout
    world.host("grep -q mine notes/only.txt; test ! -e other.txt")
    world.pinfold("undo", "--yes")
    world.host("grep -q too other.txt; grep -q hello README.md; test -e earlier")


def test_undo_covers_a_file_that_a_container_keeps_open_across_commands(laptop, world):
    world.write("log", "mine\n")
    live = laptop.session()
    script = f"exec 3>>/s/log; echo one >&3; {until('/s/go')}; echo two >&3"
    live.works(f"docker run -d --init --name box -v $PWD:/s tiny sh -c '{script}'")
    eventually(lambda: "one" in world.path("log").read_text())
    live.works("touch go; docker wait box")
    assert world.path("log").read_text() == "mine\none\ntwo\n"
    eventually(lambda: "still running" not in world.pinfold("undo", "--list").stdout)
    world.pinfold("undo", "--session", "--yes")
    assert world.path("log").read_text() == "mine\n"
