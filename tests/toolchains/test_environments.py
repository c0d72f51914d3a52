"""The user's environments stay usable at their own paths, and commands change only a layer."""

import os
import shutil
import sys

import pytest

from tests.support.live import Live, eventually
from tests.support.reduced import NO_OVERLAYS
from tests.support.world import SECRET, linux_only

# Each tool's environment, and where the tool looks for it.
PLACES = {
    "poetry": ("~/.cache/pypoetry/virtualenvs/app", "$POETRY_CACHE_DIR/virtualenvs/app"),
    "pipenv": ("~/.local/share/virtualenvs/app", "$WORKON_HOME/app"),
    "virtualenvwrapper": ("~/.virtualenvs/app", "$WORKON_HOME/app"),
    "hatch": ("~/.local/share/hatch/env/virtual/a/b/app", "$HATCH_DATA_DIR/env/virtual/a/b/app"),
    "pdm": ("~/.local/share/pdm/venvs/app", "~/.local/share/pdm/venvs/app"),
}
THEIRS, FOUND = PLACES["poetry"]
PACKAGES = "lib/python3/site-packages"


@pytest.mark.parametrize("layers", [True, False])
@pytest.mark.parametrize("tool", PLACES)
def test_it_is_found_and_the_users_files_never_change(world, tool, layers):
    theirs, found = PLACES[tool]
    script = world.write(f"{theirs}/bin/run", "theirs\n")
    has_layers = layers and sys.platform == "linux"
    world.wrapper = NO_OVERLAYS if not layers and sys.platform == "linux" else []
    assert world.run(f"cat {found}/bin/run").stdout == "theirs\n"
    done = world.run(f"echo own >{found}/bin/run && cat {script}")
    assert (done.stdout == "own\n") == has_layers == (done.returncode == 0), done.stdout
    assert script.read_text() == "theirs\n"


@linux_only
def test_the_users_next_installation_replaces_the_sandboxes(world):
    world.write(f"{THEIRS}/{PACKAGES}/old.py")
    with Live(world) as live:
        live.works(f"cd {FOUND}/{PACKAGES}; rm old.py; echo 1 >added.py; git init -q src")
        assert live.works(f"ls {FOUND}/{PACKAGES}").split() == ["added.py", "src"]
        live.works(f"touch moved; mv moved {FOUND}; mv {FOUND}/moved back")
        live.works(f"(cd {FOUND}/{PACKAGES}; exec sleep 600) &>/dev/null &")
        world.write(f"{THEIRS}/{PACKAGES}/new.py")
        assert live.works(f"ls {FOUND}/{PACKAGES}").split() == ["new.py", "old.py"]
        assert not live.told()
        assert not live.may("write", f"{THEIRS}/{PACKAGES}/new.py")


@linux_only
def test_where_the_layer_is_refused_a_write_gets_a_note_and_a_later_layer_works(world):
    world.write(f"{THEIRS}/file", "theirs\n")
    world.wrapper = NO_OVERLAYS
    with Live(world) as live:
        live.works(f"cat {FOUND}/file; mkdir {FOUND}-new")
        done = live.ask("run", f"touch {THEIRS}/x")
        assert done["status"] and not world.path(f"{THEIRS}/x").exists()
    assert "pinfold: refused to write" in world.run(f"touch {THEIRS}/x").stdout
    world.wrapper = []
    assert world.run(f"cat {FOUND}/file").stdout == "theirs\n"


@linux_only
def test_a_new_denial_takes_the_layer_from_a_running_job(world):
    world.write(f"{THEIRS}/key")
    read = f"cat {THEIRS}/key"
    with Live(world) as live:
        assert live.works(read) == SECRET
        live.works(f"(until [ -e go ]; do sleep .05; done; {read} >seen; touch done) &>/dev/null &")
        world.sandbox(filesystem={"denyRead": [f"{THEIRS}/key"]})
        assert SECRET not in live.fails(read)
        world.write("go")
        eventually(world.path("done").exists)
    assert world.path("seen").read_text() == ""


@linux_only
def test_settings_and_a_wrapped_agent_keep_their_meaning(world):
    file = world.write(f"{THEIRS}/file", "theirs\n")
    world.run(f"echo own >{FOUND}/file")
    assert world.pinfold("run", "--agent", "--", "cat", file).stdout == "theirs\n"
    world.sandbox(filesystem={"denyWrite": [THEIRS]})
    assert world.run(f"echo locked >{file}").returncode
    world.sandbox(filesystem={"denyWrite": [], "allowWrite": ["~/.cache/pypoetry"]})
    world.run(f"echo opened >{FOUND}/file")
    assert file.read_text() == "opened\n"


@linux_only
def test_pnpms_store_has_one_path_on_both_sides_before_the_user_has_one(world):
    world.write("~/.local/bin/pnpm", "")
    home = world.path("~/.local/share/pnpm")
    assert world.run("mkdir $PNPM_HOME/store && echo $PNPM_HOME").stdout == f"{home}\n"
    assert os.listdir(home) == []
    assert not world.run("cd ..; touch _tmp_$$_0fa7 2>/dev/null; :").stdout
    assert world.run("echo $pnpm_config_store_dir").stdout == f"{home}/store\n"
    world.write("pnpm-workspace.yaml", "storeDir: .store\n")
    assert world.run("echo $pnpm_config_store_dir").stdout == "\n"


def test_a_tool_that_gets_its_settings_is_not_said_to_lack_them(world):
    world.write("~/.config/hatch/config.toml", 'mode = "local"\n')
    world.write("~/.local/bin/hatch", "#!/bin/sh\ncat ~/.config/hatch/config.toml").chmod(0o755)
    assert world.pinfold("run", "--", "hatch").stdout == 'mode = "local"\n'


@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
def test_go_installs_for_another_platform(world):
    world.write("go.mod", "module hello\n")
    world.write("main.go", "package main\nfunc main() {}\n")
    assert world.run("GOOS=windows go install && ls $GOPATH/bin/*/").stdout == "hello.exe\n"
    world.write("~/.config/go/env", f"GOBIN={world.path('~/.local/bin')}\n")
    world.write("~/.local/bin/other")
    assert world.run("go env GOBIN; echo $GOPATH/bin").stdout.count("/go/bin\n") == 2


@pytest.mark.skipif(not shutil.which("corepack"), reason="needs corepack")
def test_corepack_is_enabled_for_commands_alone(world):
    before = world.host("command -v pnpm || true").stdout
    assert world.run("corepack enable").stdout == ""
    assert "corepack" in world.run("readlink -f $(command -v pnpm)").stdout
    assert world.host("command -v pnpm || true").stdout == before
