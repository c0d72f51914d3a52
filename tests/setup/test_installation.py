"""What `pinfold install` does with the Python environments."""

import sys
from contextlib import nullcontext

import pytest

from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.setup import installation
from tests.support.claude import CHECKOUT


@pytest.mark.parametrize("in_use", [False, True])
def test_old_environments_go_unless_a_sandbox_is_open(world, monkeypatch, in_use):
    place = Place.find(world.project, world.env)
    venvs = place.folders.data / "venvs"
    (venvs / "still-building").mkdir(parents=True)
    with temporary_folder(place.folders) if in_use else nullcontext():
        for name in "abc":
            (venvs / name).mkdir()
            monkeypatch.setattr(sys, "prefix", str(venvs / name))
            monkeypatch.setattr(sys, "executable", str(venvs / name / "bin/python"))
            world.write(sys.executable, "#!/bin/sh\n").chmod(0o755)
            assert installation.install_files(place) == in_use
    kept = {"still-building", "b", "c"} | ({"a"} if in_use else set())
    assert {venv.name for venv in venvs.iterdir()} == kept


def test_a_copy_that_the_hooks_could_not_import_is_refused(world):
    world.host(f"{sys.executable} -m venv --without-pip ~/bare")
    borrowed = {"PYTHONPATH": ":".join([str(CHECKOUT), *sys.path])}
    argv = [world.path("~/bare/bin/python"), "-m", "sandbox_core", "enable", "--yes"]
    done = world.call(argv, env=borrowed)
    assert done.returncode == 2 and "PYTHONPATH" in done.stdout
    assert not world.path(".claude").exists()
