"""Tools get folders of the project's own, with the user's downloads and versions beneath."""

import os
import shlex
import shutil
import sys

import pytest

from sandbox_core.host.place import Place, trusted_folders
from tests.support.live import Live, eventually
from tests.support.reduced import NO_OVERLAYS, reduce
from tests.support.world import SECRET, linux_only

INSTALL = "b=$GOPATH/bin; mkdir -p $b; printf '#!/bin/sh\\necho {1}' >$b/{0}; chmod +x $b/{0}"


def program(world, name, words):
    world.write(name, f"#!/bin/sh\necho {words}\n").chmod(0o755)


def cache_of(world):
    return Place.find(world.project, world.env).folders.project_cache(str(world.project))


def test_an_installed_program_runs_in_the_next_session_and_in_no_other_project(world):
    program(world, "~/.local/bin/greet", "old")
    (other := world.path("~/work/other")).mkdir()
    world.run(INSTALL.format("greet", "new"))
    assert world.run("greet").stdout == "new\n"
    assert world.run("greet", cwd=other).stdout == world.host("greet").stdout == "old\n"


def test_it_runs_after_a_snapshot_has_set_path_but_not_for_an_excluded_command(enabled, host):
    program(enabled, "~/.local/bin/greet", "old")
    program(enabled, ".venv/bin/greet", "active")
    snapshot = f"export PATH={shlex.quote(enabled.env['PATH'])} && "
    activate = "export VIRTUAL_ENV=$PWD/.venv && PATH=$VIRTUAL_ENV/bin:$PATH && "
    host.run(INSTALL.format("greet", "new"))
    assert host.run("greet", snapshot).stdout == "new\n"
    assert host.run("greet", snapshot + activate).stdout == "active\n"
    enabled.sandbox(excludedCommands=["greet"])
    assert (
        host.run("greet", PATH=f"{cache_of(enabled)}/go/bin:{enabled.env['PATH']}").stdout
        == "old\n"
    )


def test_pinfold_looks_for_no_program_in_any_projects_cache(world, monkeypatch):
    place = Place.find(world.project, world.env)
    monkeypatch.setenv("PATH", f"{place.folders.project_cache('/elsewhere')}/bin:/usr/bin")
    assert trusted_folders(place) == ["/usr/bin"]


def test_nothing_installed_passes_for_a_wrapped_agent(world):
    program(world, "~/.local/bin/claude", "real")
    world.run(INSTALL.format("claude", "installed"))
    assert world.run("claude").stdout == "installed\n"
    assert world.pinfold("run", "--agent", "--", "claude").stdout == "real\n"


def test_a_folder_that_the_user_has_opened_stays_the_tools_own(world):
    world.write("~/.m2/repository/x")
    assert "maven.repo.local=" in world.run("echo $MAVEN_OPTS").stdout
    world.sandbox(filesystem={"allowWrite": ["~/.m2"]})
    assert world.run("echo $MAVEN_OPTS").stdout == "\n"


@linux_only
@pytest.mark.parametrize("mode", ["native", "non-root", "listener-taken"])
def test_a_layer_takes_every_change_and_keeps_what_an_earlier_release_left(world, mode):
    reduce(world, mode)
    for name in ("changed", "removed", "kept"):
        world.write(f"~/.npm/deep/{name}", f"{name}\n")
    world.write(cache_of(world) / "npm/deep/earlier", "earlier\n")
    assert not world.run("cd $npm_config_cache/deep; echo too >>changed; rm removed").stdout
    assert world.run("cat $npm_config_cache/deep/*").stdout == "changed\ntoo\nearlier\nkept\n"
    assert world.host("cat ~/.npm/deep/*").stdout == "changed\nkept\nremoved\n"


@linux_only
def test_what_the_user_or_another_session_adds_is_there_for_the_next_command(world):
    with Live(world) as one, Live(world) as two:
        one.fails("cat $npm_config_cache/first")
        world.write("~/.npm/first")
        for session in (one, two):
            session.works("cat $npm_config_cache/first")
            session.fails("cd $npm_config_cache; cat second || cat third/x")
        world.write("~/.npm/second")
        one.works("cd $npm_config_cache; cat second; mkdir third; echo 1 >third/x")
        assert two.works("cd $npm_config_cache; cat second third/x") == f"{SECRET}1\n"
        shutil.rmtree(world.path("~/.npm"))
        world.write("~/.npm/fourth")
        assert one.works("ls $npm_config_cache") == "fourth\nthird\n"


@linux_only
def test_two_sessions_make_the_same_folder_of_a_cache_at_once(world):
    world.write("~/.npm/x")
    new = "$npm_config_cache/new"
    job = "(ls {0}; touch looked-{1}; until [ -e go-{1} ]; do sleep .05; done; {2}) &>/dev/null &"
    with Live(world) as one, Live(world) as two:
        for name, session in enumerate((one, two)):
            session.works(job.format(new, name, f"mkdir -p {new}; ls {new} && touch made-{name}"))
            eventually(world.path(f"looked-{name}").exists)
        for name in (1, 0):
            world.write(f"go-{name}")
            eventually(world.path(f"made-{name}").exists)


@linux_only
def test_what_one_session_installs_in_a_layer_the_other_has(world):
    world.write("~/.rustup/settings.toml", "mine\n")
    with Live(world) as one, Live(world) as two:
        one.works("cat $RUSTUP_HOME/settings.toml")
        two.works("echo own >$RUSTUP_HOME/settings.toml")
        assert one.works("cat $RUSTUP_HOME/settings.toml") == "own\n"


@linux_only
@pytest.mark.parametrize("denied", ["~/.npm", "~/.npm/deep/key.pem", "~/**/*.pem"])
def test_a_denial_holds_in_a_layer_for_running_jobs_too(world, denied):
    world.write("~/.npm/deep/key.pem")
    read = "cat $npm_config_cache/deep/key.pem"
    with Live(world) as live:
        assert live.works(read) == SECRET
        live.works(f"(until [ -e go ]; do sleep .05; done; {read} >seen; touch done) &>/dev/null &")
        world.sandbox(filesystem={"denyRead": [denied]})
        assert SECRET not in live.fails(read)
        world.write("go")
        eventually(world.path("done").exists)
    assert world.path("seen").read_text() == ""
    assert SECRET not in world.run(read).stdout


def test_no_login_shows_through_a_moved_home_or_a_linked_cache(world):
    world.write("~/.cargo/credentials.toml")
    world.write("~/.ssh/key")
    world.path("~/.npm").symlink_to(".ssh")
    world.write("~/.pyenv/version")
    read = "cat $CARGO_HOME/credentials.toml; cat $PYENV_ROOT/version; cat $npm_config_cache/key"
    world.sandbox(filesystem={"denyRead": ["~/.pyenv/version"]})
    assert SECRET not in world.run(read).stdout
    world.sandbox(filesystem={"denyRead": []}, credentials={"preset": "none"}, scope="user")
    world.sandbox(filesystem={"denyRead": []})
    assert world.run(read).stdout.count(SECRET) == (3 if sys.platform == "linux" else 2)


def test_a_hidden_home_gives_away_no_names_and_keeps_what_is_opened_in_it(world):
    world.write("~/.pyenv/versions/client-name/bin/python")
    world.write("~/.gradle/gradle.properties", "kept\n")
    show = "ls $PYENV_ROOT/versions; cat $GRADLE_USER_HOME/gradle.properties"
    hidden = {"denyRead": ["~/.pyenv", "~/.gradle"], "allowRead": ["~/.gradle/gradle.properties"]}
    world.sandbox(filesystem=hidden)
    assert world.run(show).stdout == "kept\n"
    world.sandbox(filesystem={"denyRead": []})
    assert world.run(show).stdout == "client-name\nkept\n"


def test_a_link_in_the_cache_does_not_lead_pinfold_to_write_elsewhere(world):
    world.run("for d in $npm_config_cache $CARGO_HOME $MISE_DATA_DIR; do ln -s ~/mine $d; done")
    world.path("~/mine").mkdir()
    for name in (".npm/x", ".cargo/credentials.toml", ".local/share/mise/installs/node/20/x"):
        world.write(f"~/{name}")
    assert world.run("touch $npm_config_cache/planted").returncode == 1
    assert os.listdir(world.path("~/mine")) == []


@pytest.mark.parametrize("mode", ["native", "no-inotify"])
def test_versions_follow_the_users_and_the_projects_own_stay(world, mode):
    reduce(world, mode)
    world.write("~/.nvm/versions/node/v20/bin/node", "20\n")
    world.write("~/.nvm/alias/default", "20\n")
    show = "cd $NVM_DIR; cat versions/node/*/bin/node alias/default; ls versions/node"
    with Live(world) as live:
        live.works(
            "cd $NVM_DIR; mkdir -p versions/node/v22/bin; echo 22 >versions/node/v22/bin/node"
        )
        live.works("echo 22 >$NVM_DIR/alias/default")
        assert live.works(show).split() == ["20", "22", "22", "v20", "v22"]
        live.fails("echo planted >$NVM_DIR/versions/node/v20/bin/node")
        assert world.path("~/.nvm/alias/default").read_text() == "20\n"
        shutil.rmtree(world.path("~/.nvm/versions/node/v20"))
        world.write("~/.nvm/versions/node/v24/bin/node", "24\n")
        world.write("~/.nvm/alias/default", "24\n")
        assert live.works(show).split() == ["22", "24", "24", "v22", "v24"]


@linux_only
def test_a_file_that_no_variable_moves_is_written_as_a_copy(world):
    file = world.write("~/.conda/environments.txt", "mine\n")
    assert world.run(f"echo own >>{file}; cat {file}").stdout == "mine\nown\n"
    assert file.read_text() == "mine\n"


@linux_only
def test_doctor_says_when_there_are_no_layers(enabled):
    enabled.write("~/.npm/x")
    assert "overlayfs" not in enabled.pinfold("doctor").stdout
    enabled.wrapper = NO_OVERLAYS
    assert "overlayfs" in enabled.pinfold("doctor").stdout


@pytest.mark.parametrize(
    "text",
    [
        "<localRepository>${user.home}/jars</localRepository>",
        "\ufeff<localRepository>\r\n ${env.HOME}/jars\r\n</localRepository>\r\n"
        "<!-- <localRepository>/path/to/local/repo</localRepository> -->",
    ],
)
def test_a_folder_that_the_tools_settings_name_is_the_one_beneath(world, text):
    world.write("~/.m2/settings.xml", text)
    world.write("~/jars/x")
    assert f"tail={world.home}/jars" in world.run("echo $MAVEN_OPTS").stdout
