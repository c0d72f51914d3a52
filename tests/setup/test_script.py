"""What install.sh does before it builds anything."""

import os
import shutil

import pytest

from tests.support.claude import CHECKOUT
from tests.support.world import linux_only

SCRIPT = CHECKOUT / "install.sh"
NO_PYTHON = {"PINFOLD_BASE_PYTHON": "/nonexistent"}  # ends the script before the build


def program(world, name, script):
    world.write(name, f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.mark.parametrize(
    ("system", "release", "refused"),
    [
        ("Linux", "4.4.0-19041-Microsoft", True),
        ("MINGW64_NT-10.0", "3.4.9", True),
        ("Linux", "5.15.167.4-microsoft-standard-WSL2", False),
    ],
)
def test_wsl1_and_native_windows_are_pointed_to_wsl2(world, system, release, refused):
    program(world, "~/.local/bin/uname", f'[ "$1" = -s ] && echo {system} || echo {release}')
    done = world.call([SCRIPT], env=NO_PYTHON)
    assert done.returncode == 2
    assert ("Use WSL2" in done.stdout) == refused
    assert ("not Python 3.10" in done.stdout) != refused


@pytest.mark.parametrize(("folder", "runs"), [("bin", False), ("~/bin", True)])
def test_no_program_of_the_project_is_run(world, folder, runs):
    program(world, f"{folder}/uname", ": > ~/ran; echo Linux")
    world.call([SCRIPT], env={**NO_PYTHON, "PATH": f"{world.path(folder)}:/usr/bin:/bin"})
    assert world.path("~/ran").exists() == runs


@pytest.mark.parametrize("args", [["--force"], ["nowhere"], [".", "."]])
def test_a_bad_argument_is_refused_before_anything_is_made(world, args):
    done = world.call([SCRIPT, *args])
    assert done.returncode == 2 and done.stdout.startswith("pinfold: ")
    assert not world.path("~/.local").exists()


def test_a_failed_build_leaves_no_environment_behind(world):
    program(world, "~/python", '[ "$2" = -c ]')
    done = world.call([SCRIPT], env={"PINFOLD_BASE_PYTHON": str(world.path("~/python"))})
    assert done.returncode != 0 and "Building" in done.stdout
    assert os.listdir(world.path("~/.local/share/pinfold/venvs")) == []


@pytest.mark.parametrize("shell", ["dash", "bash --posix", "busybox sh", "zsh --emulate sh"])
def test_each_shell_gets_as_far_as_the_build(world, shell):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"needs {shell}")
    program(world, "~/python", '[ "$2" = -c ]')
    environ = {"PINFOLD_BASE_PYTHON": str(world.path("~/python"))}
    done = world.call([*shell.split(), SCRIPT], env=environ)
    assert done.stdout.startswith("Building pinfold's Python environment")


@linux_only
@pytest.mark.parametrize(("uid", "installs"), [(0, True), (1000, False)])
def test_missing_bubblewrap_is_installed_by_root_and_named_to_others(world, uid, installs):
    program(world, "~/.local/bin/apt-get", 'echo "$@" >> ~/apt')
    program(world, "~/.local/bin/id", f"echo {uid}")
    bwrap = os.path.realpath(shutil.which("bwrap"))
    without = [bwrap, "--dev-bind", "/", "/", "--ro-bind", os.devnull, bwrap]
    done = world.call([*without, "bash", SCRIPT], env=NO_PYTHON)
    assert ("run: sudo apt-get install -y bubblewrap" in done.stdout) != installs
    assert world.path("~/apt").exists() == installs
