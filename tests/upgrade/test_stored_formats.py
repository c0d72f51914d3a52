"""Each version of held changes, undo and jobs opens whole.

Each `stored_*.json` has the files that one commit left in the home /home/dev, by folder. None is
ever edited or made again: a new version of a format adds its own. For the formats of the first
release, see test_first_release.py.

- `stored_held_undo_jobs_1.json` is from c5754d0. Commands changed, removed, renamed and added
  files; one was undone; one wrote protected files; and the last was killed with its session.
- `stored_undo_2.json` is from 0064b5d. One command removed `data/` and the files in `logs/`.
"""

import binascii
import json
import os
import re

import pytest

from tests.support.live import eventually
from tests.support.undoing import calls, redo, store, text, undo
from tests.support.world import linux_only
from tests.upgrade.first_release import HERE, HOME, PROJECT, project_key
from tests.writes.held.test_holding import held

pytestmark = linux_only
STUB_TIME = 315_532_802


def restore(world, name):
    """Only the paths change, and with them the checksum of each undo record."""

    def moved(text):
        text = text.replace(project_key(PROJECT), project_key(world.project))
        return text.replace(HOME, str(world.home))

    for folder, files in json.loads((HERE / name).read_text()).items():
        os.makedirs(moved(folder), exist_ok=True)
        for file, content in files.items():
            if record := re.fullmatch(r"(pinfold-undo \d+) \d+\n(.*)", moved(content)):
                content = f"{record[1]} {binascii.crc32(record[2].encode())}\n{record[2]}"
            else:
                content = moved(content)
            world.write(f"{moved(folder)}/{file}", content)


@pytest.fixture
def version_1(world):
    restore(world, "stored_held_undo_jobs_1.json")
    os.utime(world.path(".mcp.json"), (STUB_TIME, STUB_TIME))  # The killed session left this stub.
    return world


def test_held_changes_of_version_1_are_shown_to_commands_and_decided(version_1):
    world = version_1
    assert held(world) == {
        ".envrc": ("removed", "removed"),
        ".git/config": ("changed", "held"),
        ".mcp.json": ("added", "held"),
        ".vscode/launch.json": ("changed", "conflict"),
        ".vscode/settings.json": ("changed", "held"),
    }
    seen = world.run("cat .mcp.json .vscode/settings.json; git config core.editor")
    assert seen.stdout == "held\n" * 3
    assert "-my newer\n+held\n" in world.pinfold("changes", ".vscode/launch.json").stdout
    assert world.pinfold("reject", ".envrc", ".vscode/launch.json", "--yes").returncode == 0
    assert world.pinfold("accept", "--yes").returncode == 0
    shown = "cat .envrc .vscode/launch.json .mcp.json .vscode/settings.json; git config core.editor"
    assert world.host(shown).stdout == "my .envrc\nmy newer\n" + "held\n" * 3


def test_undo_of_version_1_reverses_a_record_a_journal_and_an_undo(version_1):
    world = version_1
    counts = [(call["added"], call["changed"], call["removed"]) for call in calls(world)]
    assert counts == [(0, 1, 0), (2, 1, 2)]
    redo(world)
    assert text(world, "redone.txt") == "changed\n"
    for _ in range(3):
        undo(world)
    for name in ("killed.txt", "redone.txt", "notes.txt", "moved.txt", "old/a.txt"):
        assert text(world, name) == f"my {name}\n"
    assert not world.path("added.txt").exists() and not world.path("renamed.txt").exists()


def test_undo_of_version_2_restores_its_batches(world):
    restore(world, "stored_undo_2.json")
    (record,) = (store(world) / "records").iterdir()
    assert record.read_text().startswith("pinfold-undo 2 ")
    assert [call["removed"] for call in calls(world)] == [515]
    undo(world)
    assert all(text(world, f"data/{n % 2}/{n}") == str(n) for n in range(510))
    assert all(text(world, f"logs/{n}.log") == str(n) for n in range(5))
    redo(world)
    assert not world.path("data").exists() and not os.listdir(world.path("logs"))
    undo(world, "data/1/7")
    assert text(world, "data/1/7") == "7"


def test_a_job_record_of_version_1_names_its_commands(host):
    def listed():
        done = host.world.pinfold("jobs", "--json")
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)["jobs"]

    files = json.loads((HERE / "stored_held_undo_jobs_1.json").read_text())
    stored = json.loads(files[f"{HOME}/job"]["record.json"])
    host.run("sleep 120 </dev/null >/dev/null 2>&1 &")
    record = host.folder / "session/jobs/record.json"
    eventually(lambda: "sleep 120" in record.read_text())
    # The address names a running sandbox, so only its shape can come from the stored record.
    address = json.loads(record.read_text())["address"][: len(stored["address"])]
    assert [*map(type, address)] == [*map(type, stored["address"])]
    record.write_text(json.dumps({**stored, "address": address}))
    (job,) = listed()
    assert (job["id"], job["command"]) == ("ed18-1", "sh -c 'echo changed >killed.txt; sleep 100'")
    record.write_text(json.dumps(stored))  # It is from another boot, so it names no process.
    assert listed() == []
