"""A hidden folder does not stop the tools that walk a project."""

import shutil
import sys

import pytest

from tests.support.world import SECRET, linux_only

WALKS = {
    "pytest": f"{sys.executable} -m pytest -q -p no:cacheprovider",
    "go": "go vet ./...",
    "npm": "npm pack --offline --silent && tar tzf lib-1.0.0.tgz",
}
HIDDEN = ("secrets/key", "secrets/test_key.py", "secrets/deep/key.go")


@linux_only
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("tool", WALKS)
def test_the_walk_passes_it_over(world, tool, tracked):
    if tool != "pytest" and not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    world.write("package.json", '{"name": "lib", "version": "1.0.0"}')
    world.write("test_a.py", "def test_a(): pass\n")
    world.write("go.mod", "module a\n")
    world.write("a.go", "package a\n")
    for name in HIDDEN:
        world.write(name)
    if tracked:
        world.write("secrets/.gitignore", "*.local\n")
        world.host("git add -A; git commit -qm secrets")
    world.sandbox(filesystem={"denyRead": ["secrets"]})
    done = world.run(WALKS[tool])
    assert done.returncode == 0 and "secrets" not in done.stdout, done.stdout
    done = world.run(f"cat {' '.join(HIDDEN)}; touch secrets/new || git add -A; git commit -qm a")
    assert SECRET not in done.stdout and not world.path("secrets/new").exists()
    assert len(world.host("git ls-files secrets").stdout.split()) == 4 * tracked
    assert not world.host("git diff HEAD -- secrets").stdout


@linux_only
def test_a_hidden_ignore_file_is_never_staged_as_its_stand_in(world):
    world.write("secrets/.gitignore", "*.local\n")
    world.host("git add -A; git commit -qm secrets")
    world.sandbox(filesystem={"denyRead": ["secrets"]})
    done = world.run("cat secrets/.gitignore; git add --renormalize .; git add -A; git status -s")
    assert "local" not in done.stdout.replace("settings.local", "") and "secrets" not in done.stdout
    assert not world.host("git diff HEAD -- secrets; git diff --cached -- secrets").stdout


@linux_only
def test_a_credential_store_still_fails_aloud(world):
    world.write("~/.aws/credentials")
    assert "Permission denied" in world.run("ls ~/.aws").stdout
