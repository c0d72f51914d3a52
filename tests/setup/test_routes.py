"""Each way to install pinfold ends with the real Claude Code confined."""

import json
import shutil
import site
import subprocess
import sys

import pytest

from tests.support.claude import CHECKOUT, claude_binary
from tests.support.installing import add_claude, as_a_new_user, clone, is_confined, session
from tests.support.world import SETTINGS, World

DATA = "~/.local/share/pinfold"
pytestmark = pytest.mark.timeout(900)


def test_the_script_installs_upgrades_under_a_live_session_and_uninstalls(world):
    world = World(world.base / "it's a héme")  # the name must stay text in each script
    as_a_new_user(world, claude=False)
    checkout = clone(world)
    world.write("~/.ssh/id_ed25519")
    world.settings("local", own := {"model": "opus"})

    said = world.host("~/src/pinfold/install.sh .", timeout=600).stdout
    assert "Install Claude Code" in said and "on PATH" not in said
    assert said.count(": refused") == 3 and "read ~/.ssh/id_ed25519: refused" in said
    assert list(world.path(f"{DATA}/venv").glob("lib/*/*/sandbox_core/claude/__pycache__/relay*"))
    add_claude(world)
    world.host("pinfold install")
    world.write("sandbox_core/__init__.py", "raise SystemExit(9)")
    world.host("pinfold status", env={"PYTHONPATH": "."})

    with session(world) as claude:
        assert is_confined(claude, world)
        job = claude.bash("sleep 900 >/dev/null 2>&1 & echo $!").text.strip()
        first = world.path(f"{DATA}/venv").resolve()
        upgrade = subprocess.Popen([checkout / "install.sh"], env=world.env, cwd=checkout)
        while upgrade.poll() is None:
            assert is_confined(claude, world)
        assert upgrade.returncode == 0 and world.path(f"{DATA}/venv").resolve() != first
        shutil.rmtree(checkout)  # nothing runs from it
        assert is_confined(claude, world)
        assert not claude.bash(f"kill {job}").failed  # it is still the same sandbox
        assert claude.call("Write", file_path=f"{world.home}/outside", content="x").failed
        assert claude.bash(f"echo 'exit 0' >> ~/{DATA[2:]}/runtime.sh").failed
        assert claude.bash(f"touch ~/{DATA[2:]}/venv/planted").failed
    with session(world) as claude:
        assert is_confined(claude, world)

    forgotten = shutil.copytree(world.project, world.home / "copy")
    world.host("pinfold uninstall --purge")
    assert json.loads(world.path(SETTINGS["local"]).read_text()) == own
    assert [path.name for path in world.path(DATA).iterdir()] == ["entry"]
    assert not world.path("~/.local/bin/pinfold").is_symlink()
    assert "pinfold" not in world.host("claude plugin list").stdout
    for project in (world.project, forgotten):
        world.project = project
        with session(world) as claude:
            assert not is_confined(claude, world)


@pytest.mark.parametrize("route", ["wheel", "git URL"])
def test_an_installed_package_registers_itself_and_confines(world, route):
    as_a_new_user(world)
    checkout, venv = clone(world), world.home / "env"
    world.host(f"{sys.executable} -m venv --without-pip {venv}")
    # The dependencies are borrowed from the tests' environment; pinfold itself is not.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip, package = f"{sys.executable} -m pip -q", f"git+file://{checkout}"
    if route == "wheel":
        world.host(f"{pip} wheel --no-deps -w ~/dist {checkout}", timeout=600)
        package = "~/dist/*.whl"
    world.host(f"{pip} --python {venv}/bin/python install -I --no-deps {package}", timeout=600)
    shutil.rmtree(checkout)

    world.host(f"{venv}/bin/pinfold install")
    assert str(CHECKOUT) not in world.path(f"{DATA}/runtime.sh").read_text()
    with session(world) as claude:
        assert not is_confined(claude, world)  # it has not opted in yet
    world.host("pinfold enable --yes")
    with session(world) as claude:
        assert is_confined(claude, world)


def test_a_bare_plugin_install_finishes_itself_in_a_project_that_opted_in(world, monkeypatch):
    monkeypatch.setattr("tests.support.claude.STEP_TIMEOUT", 600)
    as_a_new_user(world)
    world.host(f"claude plugin marketplace add {clone(world)}; claude plugin install pinfold")
    with session(world) as claude:
        assert not is_confined(claude, world)
    assert not world.path(DATA).exists()
    world.settings("project", {"pinfold": {"enabled": True}})
    with session(world) as claude:
        assert is_confined(claude, world)
    world.host("pinfold install")  # over the marketplace of the same name
    shutil.rmtree(world.path("~/src"))
    with session(world) as claude:
        assert is_confined(claude, world)
    world.host("pinfold uninstall")
    with session(world) as claude:
        assert not is_confined(claude, world)


def test_the_manifests_validate_and_agree_on_the_version(world):
    done = world.call([claude_binary(), "plugin", "validate", CHECKOUT])
    assert done.returncode == 0, done.stdout
    version = json.loads((CHECKOUT / "plugin.json").read_text())["version"]
    assert f'\nversion = "{version}"\n' in (CHECKOUT / "pyproject.toml").read_text()
