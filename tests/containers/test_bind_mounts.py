"""What differs in a bind mount is said when a container meets it."""

import subprocess

import pytest

from tests.support.live import eventually
from tests.support.remote import program

WATCHER = """
#include <sys/inotify.h>
#include <unistd.h>
int main(int count, char **words) {
    return inotify_add_watch(inotify_init(), words[1], IN_MODIFY) < 0 || pause();
}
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


def test_a_watcher_is_told_to_poll(laptop, world):
    argv = [program("cc"), "-static", "-x", "c", "-o", world.path("watch"), "-"]
    if subprocess.run(argv, input=WATCHER, text=True).returncode:
        pytest.skip("needs a static C library")
    live, run = laptop.session(), "docker run -d --init -u app -v $PWD:/s tiny /s/watch"
    live.works(f"{run} /tmp; sleep 2.5")
    assert not live.told()
    live.works(f"{run} /s")
    assert "CHOKIDAR_USEPOLLING" in eventually(lambda: live.works("true") or live.told())
