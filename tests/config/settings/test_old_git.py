"""The system's git may be older than the one that made the repository."""

import os
import shutil

import pytest

from tests.support.reduced import prepared
from tests.support.world import PINFOLD, linux_only

LOCAL = ".claude/settings.local.json"
# To today's git, this is what reftable or relative worktrees are to an old one.
NEWER = "git config core.repositoryFormatVersion 1; git config extensions.notYetKnown true"
KINDS = {
    "plain": ":",
    "abbreviated": "git update-index --index-version 4",
    "split": "git update-index --split-index",
    "sha256": "rm -rf .git; git init -q --object-format=sha256; git add README.md",
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_tracked", [False, True])
def test_the_index_answers_though_git_rejects_the_repository(world, kind, is_tracked):
    world.sandbox()
    world.sandbox("project")
    adding = LOCAL if is_tracked else ".claude/settings.json"
    world.host(f"{KINDS[kind]}; git add -f {adding}; {NEWER}; ! git status")
    said = world.pinfold("status", "--all").stdout
    assert ("git tracks it" in said) == is_tracked, said
    assert ("counts as the repository's" in said) == is_tracked, said


def test_such_a_project_can_be_enabled_and_worked_in(world):
    world.host(NEWER)
    done = world.pinfold("enable", "--yes")
    assert done.returncode == 0 and world.path(LOCAL).exists(), done.stdout
    assert world.run("touch made").returncode == 0


def test_an_index_that_git_cannot_read_is_not_trusted_and_not_called_tracked(world):
    world.sandbox()
    index = world.path(".git/index").read_bytes()
    world.path(".git/index").write_bytes(index[:7] + b"\x09" + index[8:])  # a later version
    said = world.pinfold("status", "--all").stdout
    assert "counts as the repository's" in said and "could not read" in said
    assert "git tracks" not in said + world.pinfold("enable", "--yes").stdout
    world.path(".git/index").write_bytes(index)
    assert "counts as the repository's" not in world.pinfold("status", "--all").stdout


@linux_only
def test_a_git_from_before_2_26_runs_nothing_of_the_repositorys(world):
    real = shutil.copy(shutil.which("git", path=os.defpath), world.base / "git")
    old = f'case "$*" in *--show-scope*) exit 129; esac; unset GIT_CONFIG_COUNT; exec {real} "$@"'
    world.write(world.base / "old", f"#!/bin/sh\n{old}\n").chmod(0o755)
    wrapper = prepared(f"mount --bind {world.base}/old /usr/bin/git")
    world.write(".gitattributes", "* filter=it's\n")
    world.host("""git config core.fsmonitor 'touch ran-monitor; false'
        git config "filter.it's.clean" 'touch ran-filter; cat'; echo changed >README.md""")
    code = "from sandbox_core.git.process import git; git(['add', 'README.md'], '.')"
    done = world.call([*wrapper, PINFOLD[0], "-Ic", code])
    assert done.returncode == 0 and not list(world.project.glob("ran-*")), done.stdout
    world.host("echo again >README.md; git add README.md")
    assert len(list(world.project.glob("ran-*"))) == 2
