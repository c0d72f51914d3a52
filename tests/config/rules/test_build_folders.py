"""Builds work under a Read() rule for their folder. Any other rule still hides what it names."""

import pytest

from tests.support.live import Live
from tests.support.world import SECRET, linux_only

pytestmark = linux_only
BUILD = "mkdir -p dist/js && echo built >dist/js/app.js && cat dist/js/app.js"


def deny(world, *rules):
    world.settings("project", {"permissions": {"deny": list(rules)}})


@pytest.mark.parametrize("rule", ["Read(./dist/**)", "Read(/dist/**)", "Read(**/dist/**)"])
def test_a_build_replaces_the_users_own(world, rule):
    deny(world, rule, "Read(**/*.pem)")
    world.write("dist/js/app.js", "old")
    world.write("dist/key.pem")
    with Live(world) as live:
        assert live.works(BUILD) == "built\n"
        assert world.path("dist/js/app.js").read_text() == "built\n"
        assert not live.may("read", "dist/js/app.js")
        assert SECRET not in live.fails("cat dist/key.pem")
        world.host("rm dist/key.pem")
        live.works(f"rm -r dist && {BUILD}")


def test_a_write_into_another_hidden_folder_gets_a_note_whose_fix_works(world):
    deny(world, "Read(./secrets/**)")
    world.write("secrets/old")
    done = world.run("cp README.md secrets/new 2>/dev/null")
    assert done.returncode and "Read(./secrets/**)" in done.stdout
    fix = next(line for line in done.stdout.splitlines() if "run: pinfold" in line)
    world.host(fix.partition("run: ")[2])
    assert world.run("cp README.md secrets/new").returncode == 0


@pytest.mark.parametrize(
    ("settings", "file"),
    [
        ({"permissions": {"deny": ["Read(./dist/key)"]}}, "dist/key"),
        ({"permissions": {"deny": ["Read(./dist/keys/**)"]}}, "dist/keys/one"),
        ({"permissions": {"deny": ["Read(~/build/**)"]}}, "~/build/key"),
        ({"permissions": {"deny": ["Read(./secrets/**)"]}}, "secrets/dist/key"),
        ({"sandbox": {"filesystem": {"denyRead": ["**/dist"]}}}, "dist/key"),
    ],
)
def test_any_other_rule_binds_commands(world, settings, file):
    world.write(file)
    assert SECRET in world.run(f"cat {file}").stdout
    world.settings("project", settings)
    assert SECRET not in world.run(f"cat {file}").stdout
