"""Builds work under a Read() rule on their folder, and what the user has there stays hidden."""

import pytest

from tests.support.live import Live
from tests.support.world import SECRET, linux_only

pytestmark = linux_only
BUILD = "mkdir -p dist/js && echo built >dist/js/app.js && cat dist/js/app.js"


def deny(world, *rules):
    world.settings("project", {"permissions": {"deny": list(rules)}})


@pytest.mark.parametrize("rule", ["Read(./dist/**)", "Read(/dist/**)", "Read(**/dist/**)"])
def test_builds_go_on_working_until_the_user_writes_there(world, rule):
    deny(world, rule, "Read(**/*.pem)")
    with Live(world) as live:
        assert live.works(BUILD) == "built\n"
        live.works(f"{BUILD}; echo {SECRET} >dist/key.pem")
        assert SECRET not in live.fails("cat dist/key.pem")
        assert not live.may("read", "dist/js/app.js")
    world.host("rm -r dist")
    assert world.run(BUILD).stdout == "built\n"
    with Live(world) as live:
        live.works(f"cat dist/js/app.js && rm -r dist && {BUILD}")
        live.works("cp -r dist next && rm -r dist && mv next dist")
        assert world.path("dist/js/app.js").read_text() == "built\n"
        assert live.works("cat dist/js/app.js") == "built\n"
        assert not live.told()
        world.write("dist/js/app.js")
        assert SECRET not in live.fails("cat dist/js/app.js")
    assert SECRET not in world.run("cat dist/js/app.js").stdout


@pytest.mark.parametrize("folder", ["dist", "secrets"])
def test_a_write_beside_the_users_files_gets_a_note_whose_fix_works(world, folder):
    deny(world, f"Read(./{folder}/**)")
    world.write(f"{folder}/old")
    done = world.run(f"cp README.md {folder}/new 2>/dev/null")
    assert done.returncode and f"Read(./{folder}/**)" in done.stdout
    fix = next(line for line in done.stdout.splitlines() if "run: pinfold" in line)
    world.host(fix.partition("run: ")[2])
    assert world.run(f"cp README.md {folder}/new").returncode == 0


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"permissions": {"deny": ["Read(./secrets/**)"]}}, "secrets"),
        ({"sandbox": {"filesystem": {"denyRead": ["**/dist"]}}}, "dist"),
    ],
)
def test_any_other_folder_or_rule_hides_what_a_command_made(world, settings, folder):
    world.settings("project", settings)
    assert world.run(f"mkdir {folder}; echo {SECRET} >{folder}/file").returncode == 0
    assert SECRET not in world.run(f"cat {folder}/file").stdout
