"""With no setting, the home's secrets are hidden, and what tools need from it is not."""

import json
import os
import socket

import pytest

from sandbox_core.fs.nearest import MAX_FOLDERS
from tests.report.explain.test_explanations import told
from tests.support.claude import Claude
from tests.support.live import Live, eventually, until
from tests.support.world import SECRET, linux_only

pytestmark = linux_only
HIDDEN = (
    "~/.bashrc", "~/.zshenv", "~/.bash_history", "~/.toolrc", "~/.tool/login", "~/.env",
    "~/.config/tool/login", "~/.local/share/tool/login", "~/.local/state/tool/login",
    "~/.cache/tool/login", "~/.claude/history.jsonl", "~/.claude/session-env/1/hook.sh",
    "~/.claude/projects/-other/1.jsonl", "~/.claude/shell-snapshots/snapshot-bash-1.sh",
    "../other/.env", "../other/api/.env.local", "../other/.envrc", "~/src/org/team/repo/api/.env",
)  # fmt: skip
OPEN = (
    "../other/lib.py", "../other/.env.example", "../other/.gitignore", "~/notes.txt",
    "~/.nvm/nvm.sh", "~/.sdkman/bin/init.sh", "~/.tool-versions", "~/.config/git/ignore",
    "~/.local/share/uv/python/version", "~/.claude/skills/mine/SKILL.md", "~/.claude/check.sh",
    "~/.claude/plugins/cache/one/run.sh", ".env.local", ".config/mine",
)  # fmt: skip


def shown(live, *names):
    """The files that a command or a file tool can read the secret from."""
    script = "; ".join(f"grep -qs {SECRET} {name} && echo '{name}'" for name in names)
    by_commands = live.run(script).output.split()
    assert by_commands == [name for name in names if live.may("read", name)]
    return by_commands


def program(world, name, text):
    world.write(name, text).chmod(0o755)


def test_only_what_is_known_to_be_needed_is_shown(world):
    slug = str(world.project).replace("/", "-").replace("_", "-")
    memory = f"~/.claude/projects/{slug}/memory/MEMORY.md"
    for name in (*HIDDEN, *OPEN, memory):
        world.write(name)
    with Live(world) as live:
        assert shown(live, *HIDDEN, *OPEN, memory) == [*OPEN, memory]
        world.sandbox(credentials={"preset": "none"})
        assert shown(live, *HIDDEN) == [*HIDDEN]


def test_what_appears_during_a_session_is_judged_alike(world):
    with Live(world) as live:
        live.works("true")
        for name in (*HIDDEN, *OPEN):
            world.write(name)
        assert shown(live, *HIDDEN, *OPEN) == [*OPEN]
        world.host("for f in ~/.toolrc ../other/.env; do cp $f new; mv new $f; done")
        assert shown(live, "~/.toolrc", "../other/.env") == []


def test_a_running_job_loses_sight_of_a_new_entry(world):
    with Live(world) as live:
        waits = "while cat ~/.toolrc ../other/.env 2>/dev/null | grep -q .; do sleep 0.1; done"
        live.works(f"({until('go')}; {waits}; touch covered) >/dev/null 2>&1 &")
        world.write("~/.toolrc")
        world.write("../other/.env")
        world.write("go")
        eventually(world.path("covered").exists)


def test_programs_on_path_run_and_their_logins_stay_hidden(world):
    program(world, "~/.one/bin/one", "#!/bin/sh\ncat ~/.one/lib/word\n")
    world.write("~/.one/lib/word", "one\n")
    program(world, "~/.local/share/two/2.0/two", "#!/bin/sh\ncat ~/.local/share/two/2.0/word\n")
    world.write("~/.local/share/two/2.0/word", "two\n")
    program(world, "~/.local/bin/three", f"#!{world.home}/.three/bin/sh\necho three\n")
    world.host("ln -s ../share/two/2.0/two ~/.local/bin; mkdir -p ~/.three/bin")
    world.host("ln -s /bin/sh ~/.three/bin")
    logins = ["~/.one/login", "~/.local/share/two/login", "~/.three/login"]
    for name in (*logins, "~/.java-17/release"):
        world.write(name)
    world.env["PATH"] += f":{world.home}/.one/bin"
    world.env["JAVA_HOME"] = f"{world.home}/.java-17"
    with Live(world) as live:
        assert live.works("one && two && three") == "one\ntwo\nthree\n"
        assert shown(live, *logins, "~/.java-17/release") == ["~/.java-17/release"]


def test_a_link_that_a_command_made_opens_nothing(world):
    world.write("~/.tool/deep/bin/login")
    world.env["PATH"] += f":{world.project}/bin:{world.project}/tools"
    world.run("mkdir bin; ln -s ~/.tool/deep/bin/login bin; ln -s ~/.tool/deep/bin tools")
    with Live(world) as live:
        assert shown(live, "~/.tool/deep/bin/login", "bin/login", "tools/login") == []


def test_links_hide_their_targets_but_for_what_is_needed(world):
    for name in ("~/dotfiles/toolrc", "~/.store/versions", "~/.store/other", "editor/init.lua"):
        world.write(name)
    world.host(
        "mkdir ~/.config; ln -s $PWD/editor ~/.config; cd; ln -s dotfiles/toolrc .toolrc;"
        "ln -s .store/versions .tool-versions; ln -s /dev/null .bash_history; ln -s work .work"
    )
    names = ("~/.toolrc", "~/dotfiles/toolrc", "~/.store/other")
    with Live(world) as live:
        assert shown(live, *names, "~/.tool-versions") == ["~/.tool-versions"]
        live.works("echo more >> editor/init.lua; echo gone > /dev/null; ls ..")


@pytest.mark.parametrize(
    "folder", ["~/.dotfiles", "~/.config/nvim", "~/.agent/trees/a", "~/.config"]
)
def test_a_project_in_a_dot_folder_works(world, folder):
    world.write("~/.agent/login")
    world.path(folder).parent.mkdir(parents=True, exist_ok=True)
    world.project = world.project.rename(world.path(folder))
    with Live(world) as live:
        live.works("set -e; echo a > .new; mkdir b; touch b/c; git add -A; git commit -qm more")
        assert shown(live, "~/.agent/login") == []


def test_start_up_files_give_no_error_and_keep_path(world):
    for name in ("~/.profile", "~/.bashrc"):
        world.write(name, f"export ANYTHING={SECRET}\n")
    program(world, "~/.local/bin/mine", "#!/bin/sh\necho mine\n")
    done = world.run("set -eu; . ~/.bashrc; bash -lc 'mine; echo $ANYTHING'")
    assert done.stdout == "mine\n\n"
    assert "pinfold allow read ~/.bashrc" in world.run("cat ~/.bashrc").stdout
    world.sandbox(filesystem={"allowRead": ["~/.bashrc"]})
    assert SECRET in world.run("cat ~/.bashrc").stdout


def test_git_has_its_settings_without_their_secrets(world):
    world.write(
        "~/.private/git", f"[user]\nemail = work@example.test\n[github]\ntoken = {SECRET}\n"
    )
    world.write("~/.private/ignore", "*.log\n")
    world.write("~/.private/other")
    world.host(
        "git config --global include.path .private/git;"
        "git config --global core.excludesFile '~/.private/ignore';"
        f"git config --global url.https://me:{SECRET}@code.test/.insteadOf code:"
    )
    assert SECRET in world.host("git config -l").stdout
    said = world.run("git config -l; cat ~/.gitconfig ~/.private/*").stdout
    assert SECRET not in said and "url.https://code.test/.insteadof=code:" in said
    said = world.run("touch a.log; git status -s; git config user.email").stdout
    assert said == "work@example.test\n"


def test_the_env_of_the_settings_is_hidden(world):
    for scope in ("user", "local"):
        world.settings(scope, {"env": {"TRACKER_TOKEN": SECRET, "COLOUR": "teal"}})
    with Live(world) as live:
        assert shown(live, "~/.claude/settings.json", ".claude/settings.local.json") == []
        assert json.loads(live.works("cat .claude/settings.local.json"))["env"] == {
            "COLOUR": "teal"
        }
        live.holds("echo note > .claude/notes.md")
        assert shown(live, ".claude/settings.local.json") == []


def test_the_runtime_folder_shows_only_path_and_listed_sockets(world):
    runtime = world.base / "run"
    login = str(world.write(runtime / "containers/auth.json"))
    program(world, "~/.local/share/fnm/node-versions/v1/bin/node", "#!/bin/sh\necho v1\n")
    world.host(
        f"mkdir {runtime}/shells; ln -s ~/.local/share/fnm/node-versions/v1 {runtime}/shells/1"
    )
    world.env |= {
        "XDG_RUNTIME_DIR": str(runtime),
        "PATH": f"{runtime}/shells/1/bin:{world.env['PATH']}",
    }
    world.sandbox(network={"allowUnixSockets": [f"{runtime}/agent"]})
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{runtime}/agent")
        server.listen()
        with Live(world) as live:
            assert shown(live, login) == [] and live.works("node") == "v1\n"
            connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{runtime}/agent')"
            live.works(f'python -c "{connect}"')


def test_windows_profiles_are_hidden_under_wsl(scene, monkeypatch):
    from sandbox_core.config.rules import home_rules
    from sandbox_core.fs.remote_mounts import MountInfo

    drive = scene.world.base / "c"
    (drive / "Users").mkdir(parents=True)
    monkeypatch.setattr(home_rules, "mounts", lambda: {"": MountInfo("", "/", str(drive), "9p")})
    names = [drive / "Users/dev" / name for name in (".ssh/key", "AppData/Roaming/a", "src/.spec")]
    assert [scene.access(scene.load(), name) for name in names] == ["read"] * 3
    scene.world.env["WSL_DISTRO_NAME"] = "Debian"
    assert [scene.access(scene.load(), name) for name in names] == ["hide", "hide", "read"]


@pytest.mark.parametrize(
    ("scope", "key", "entry", "name", "access"),
    [
        ("local", "allowRead", "~/.toolrc", "~/.toolrc", "read"),
        ("user", "allowRead", "~/.config", "~/.config/tool/login", "read"),
        ("user", "allowRead", "~/.config", "~/.config/gh/hosts.yml", "hide"),
        ("user", "allowWrite", "~/", "~/.toolrc", "hide"),
        ("user", "allowRead", "~/work", "~/work/other/.env", "hide"),
        ("user", "allowWrite", "~/work/other", "~/work/other/.env.local", "write"),
        ("project", "allowWrite", "~/.cache/tool", "~/.cache/tool/login", "write"),
        ("project", "allowWrite", "~/.toolrc", "~/.toolrc", "hide"),
        ("project", "allowRead", "~/.tool", "~/.tool/login", "hide"),
        ("user", "denyRead", "~/", "~/.nvm/nvm.sh", "hide"),
    ],
)
def test_what_a_setting_opens(scene, scope, key, entry, name, access):
    scene.world.write(name)
    policy = scene.load(**{scope: {f"sandbox.filesystem.{key}": [entry]}})
    assert scene.access(policy, name) == access


def test_blocked_outside_reads_bind_commands_whichever_file_sets_it(world):
    names = ("~/notes.txt", "../other/lib.py", "~/.claude/skills/mine/SKILL.md", "mine")
    for name in names:
        world.write(name)
    with Live(world) as live:
        assert shown(live, *names) == [*names]
        world.settings("local", {"permissions": {"blockReadsOutsideWorkingDirectories": False}})
        world.settings("project", {"permissions": {"blockReadsOutsideWorkingDirectories": True}})
        assert shown(live, *names) == [*names[2:]]
        live.works("git commit -qm more --allow-empty")
        world.settings("local", {"permissions": {"additionalDirectories": ["../other"]}})
        assert shown(live, *names) == [*names[1:]]


def test_a_large_home_is_searched_in_part_at_once_and_whole_later(world):
    for number in range(3 * MAX_FOLDERS):
        os.makedirs(world.path(f"~/archive/{number:04}"))
    near, far = "~/src/org/repo/api/.env", f"~/archive/{3 * MAX_FOLDERS - 1}/a/.env"
    world.write(near)
    world.write(far)
    with Live(world) as live:
        assert shown(live, near) == [] and not live.may("read", far)
        eventually(lambda: SECRET not in live.run(f"cat {far}").output)
    assert SECRET not in world.run(f"cat {far}").stdout


def test_the_shell_keeps_its_functions_and_a_missed_dotfile_gets_a_note(enabled):
    world = enabled
    program(world, "~/.own/bin/loud", "#!/bin/sh\ncat ~/.loudrc\n")
    program(
        world,
        "~/.own/bin/tightlipped",
        "#!/bin/sh\ncat ~/.config/tightlipped/a 2>/dev/null; true\n",
    )
    world.env["PATH"] += f":{world.home}/.own/bin"
    world.write("~/.loudrc")
    world.write("~/.config/tightlipped/a")
    world.write(
        "~/.bashrc",
        f"alias hi='echo from-alias'\nalias db='mysql -p{SECRET}'\n"
        f"greet() {{ echo from-function; : curl -H 'Authorization: Bearer {SECRET}'; }}\n",
    )
    with Claude(world.project, world.env) as claude:
        said = claude.bash("hi; greet; alias; type greet; cat ~/.claude/shell-snap*/*").text
        assert "from-alias\nfrom-function" in said and "Bearer" in said and SECRET not in said
        assert claude.bash("bash -c '. ~/.bashrc; greet'").text == "from-function"
        said = claude.bash("loud").text
        assert "Permission denied" in said and said.count("pinfold allow read ~/.loudrc") == 1
        assert "pinfold allow read ~/.config/tightlipped" in claude.bash("tightlipped").text
        assert "pinfold allow read" not in claude.bash("tightlipped").text
        said = claude.call("Read", file_path=str(world.path("~/.loudrc"))).text
        assert "pinfold allow read ~/.loudrc" in said
        world.sandbox("user", filesystem={"allowRead": ["~/.claude/shell-snapshots"]})
        assert SECRET in claude.bash("type greet").text


@pytest.mark.parametrize(
    ("script", "fix"),
    [
        ("cat ~/.tool/login", "read ~/.tool/login"),
        ("cat ~/.tool/absent", "read ~/.tool"),
        ("mkdir ~/.tool/new", "write ~/.tool"),
        ("echo > ~/.tool/new", "write ~/.tool"),
    ],
)
def test_the_note_names_the_opening_that_helps(world, script, fix):
    world.write("~/.tool/login")
    assert f"pinfold allow {fix} " in told(world, script)
