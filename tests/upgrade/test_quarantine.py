"""The first release's quarantine becomes held changes, once."""

import json
import time
from pathlib import Path

import pytest

from sandbox_core.host.folders import Folders
from sandbox_core.host.place import Place
from sandbox_core.migrations import migrate_quarantine
from tests.git.test_daily import out
from tests.support.undoing import killed_at
from tests.support.world import linux_only
from tests.writes.held.test_holding import held

pytestmark = linux_only


@pytest.fixture
def quarantined(world):
    """As the first release left them, with its audit log."""
    folders = Folders(world.path("~/.local/share/pinfold"), world.path("~/.cache/pinfold"))
    key, now = folders.project_state(str(world.project)).name, time.time()
    store = folders.private / f"quarantine-{key}"
    label = time.strftime("%Y%m%d-%H%M%S", time.localtime(now))
    world.write(store / f"{label}-0a1b2c-.vscode/deep/tasks.json", "tasks")
    world.write(store / f"{label}-3d4e5f-pre-commit", "hook").chmod(0o755)
    world.write(store / f"{label}-6a7b8c-.mcp.json", "servers")
    entry = {
        "v": 1, "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)), "session": "1",
        "kind": "refusal", "action": "write", "subject": "~/work/app/lib/.git/hooks/pre-commit",
    }  # fmt: skip
    log = folders.project_state(str(world.project)) / f"audit/{entry['time'][:10]}.000000.jsonl"
    world.write(log, json.dumps(entry) + "\n")
    return store


def test_what_is_in_quarantine_is_listed_and_put_back(world, quarantined):
    status = json.loads(world.pinfold("status", "--json").stdout)
    assert {Path(path).read_text() for path in status["quarantine"]} == {"tasks", "hook", "servers"}
    assert not quarantined.exists()
    assert "In quarantine" in world.pinfold("status").stdout
    names = [".mcp.json", ".vscode/deep/tasks.json", "lib/.git/hooks/pre-commit"]
    assert held(world) == dict.fromkeys(names, ("added", "quarantined"))
    world.pinfold("reject", "--yes")
    world.write(".mcp.json", "mine")
    done = world.pinfold("accept", "--yes")
    assert done.returncode == 1 and ".mcp.json: a conflict" in done.stdout
    assert out(world, f"cat {' '.join(names)}; test -x {names[2]}") == "minetaskshook"
    world.pinfold("reject", ".mcp.json", "--yes")
    assert held(world) == {}


def test_one_of_two_versions_of_a_file_is_named_by_where_it_is_kept(world, quarantined):
    world.write(quarantined / "20200101-000000-abcdef-.mcp.json", "older")
    older = json.loads(world.pinfold("status", "--json").stdout)["quarantine"][0]
    assert world.pinfold("accept", older, "--yes").returncode == 0
    assert world.path(".mcp.json").read_text() == "older"
    assert held(world)[".mcp.json"] == ("changed", "quarantined")


def test_a_migration_that_is_killed_again_and_again_loses_nothing(world, quarantined):
    place, count = Place.find(world.project, world.env), 1
    while killed_at(count, lambda: migrate_quarantine(place)):
        count += 1
    assert count > 3 and not quarantined.exists()
    assert world.pinfold("accept", "--yes").returncode == 0
    names = ".mcp.json .vscode/deep/tasks.json lib/.git/hooks/pre-commit"
    assert out(world, f"cat {names}") == "serverstaskshook"
