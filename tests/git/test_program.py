"""pinfold runs the user's git outside the sandbox, unless a command could have changed it."""

import shutil

import pytest

from tests.support.programs import use_newer_programs


def chosen(world):
    return next(line for line in world.pinfold("doctor").stdout.splitlines() if "git is" in line)


def test_a_repository_with_a_newer_extension_has_tickets_and_passes_doctor(world):
    use_newer_programs(world)
    world.host("git worktree add -q --relative-paths ../other")  # This sets the extension.
    world.host("git remote add origin https://code.test/app.git")
    for words in (("enable", "--yes"), ("doctor",), ("ticket", "start", "one")):
        done = world.pinfold(*words)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("opened", [None, "~/own/bin", "~/own/lib", "~/.local/bin"])
def test_it_is_used_only_where_no_command_can_change_it(world, opened):
    world.write("~/own/bin/git", "")
    shutil.copy(shutil.which("git"), program := world.path("~/own/bin/git"))
    world.path("~/.local/bin").mkdir(parents=True)
    world.path("~/.local/bin/git").symlink_to(program)
    world.sandbox(filesystem={"allowWrite": [opened] if opened else []})
    assert ("own/bin/git" in chosen(world)) == (opened is None)


def test_a_wrapper_is_never_run(world):
    world.write("~/.local/bin/git", '#!/bin/sh\ntouch ~/ran; exec /usr/bin/git "$@"').chmod(0o755)
    assert world.run("true").returncode == 0 and not world.path("~/ran").exists()
    world.host("git status")
    assert world.path("~/ran").exists()


def test_one_that_another_projects_commands_can_write_is_never_run(world):
    world.host("git init -q ../other")
    shutil.copy(shutil.which("git"), program := world.write("~/work/other/.venv/bin/git", ""))
    world.env["PATH"] = f"{program.parent}:{world.env['PATH']}"
    assert str(program) in chosen(world).replace("~", str(world.home))
    world.host("cd ../other && pinfold run -- touch .venv/bin/git")
    assert ".venv" not in chosen(world)
