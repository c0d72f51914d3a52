import json
import os
import shutil
import sys

import pytest

from tests.support.world import SECRET, SETTINGS

DATA = "~/.local/share/pinfold"


def test_every_project_and_config_folder_is_reverted(world):
    other, gone = (world.write(f"~/{name}/file").parent for name in ("other", "gone"))
    work = {"CLAUDE_CONFIG_DIR": str(world.home / "work-config")}
    for project in (world.project, other, gone):
        assert world.pinfold("enable", "--yes", cwd=project).returncode == 0
    assert world.pinfold("enable", "--user", "--yes", env=work).returncode == 0
    shutil.rmtree(gone)
    log = world.write(f"{DATA}/private/projects/0/audit.jsonl")
    locked = world.write("~/.cache/pinfold/0/go/module").parent
    (locked / "link").symlink_to(other)
    locked.chmod(0o555)

    done = world.pinfold("uninstall")
    assert done.returncode == 0, done.stdout
    assert not world.path(".claude").exists() and not (other / ".claude").exists()
    assert not gone.exists()
    assert json.loads(world.path("~/work-config/settings.json").read_text()) == {}
    assert log.exists() and (other / "file").exists() and not locked.exists()
    passed = world.host(f"{world.path(DATA)}/entry 'echo passed && pwd -P >| /dev/null'")
    assert passed.stdout == "passed\n"


def test_a_tickets_credential_does_not_outlast_it(world):
    start = ["ticket", "start", "T", "--credential", "TOKEN", "--host", "api.test"]
    assert world.pinfold(*start, env={"TOKEN": SECRET}).returncode == 0
    search = ["grep", "-rq", SECRET, world.path(DATA)]
    assert world.call(search).returncode == 0
    assert world.pinfold("uninstall").returncode == 0
    assert world.call(search).returncode == 1


def test_a_folder_that_cannot_be_entered_does_not_stop_it(world):
    if os.geteuid() == 0:
        if sys.platform != "linux":
            pytest.skip("root can enter any folder")
        world.wrapper = ["unshare", "--map-user=4242", "--map-group=4242"]
    # As overlayfs leaves its work folder, when a session is killed.
    shut = world.write(f"{DATA}/private/sessions/1@host/overlay/work/file").parent
    shut.chmod(0)
    done = world.pinfold("uninstall")
    assert done.returncode == 0 and not shut.parent.exists(), done.stdout


def test_a_project_that_cannot_be_reverted_stops_it_until_forced(world):
    world.pinfold("enable", "--yes")
    world.write(SETTINGS["local"], "{broken")
    done = world.pinfold("uninstall")
    assert done.returncode == 2 and SETTINGS["local"] in done.stdout
    assert world.path(f"{DATA}/runtime.sh").exists()
    assert world.pinfold("uninstall", "--force").returncode == 0
    assert not world.path(f"{DATA}/runtime.sh").exists()
    assert world.path(SETTINGS["local"]).read_text() == "{broken"


def test_another_program_named_pinfold_is_neither_replaced_nor_removed(world):
    world.env["PATH"] = "/usr/bin:/bin"
    theirs = world.write("~/.local/bin/pinfold", "theirs")
    assert "is another program" in world.pinfold("install").stdout
    assert world.pinfold("uninstall").returncode == 0
    assert theirs.read_text() == "theirs"
