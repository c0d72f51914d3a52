"""Commands see a package manager's settings without its secrets."""

import json
import os
import shutil

import pytest

from sandbox_core.config.loader import load
from sandbox_core.credentials.vault import Vault
from sandbox_core.host.place import Place
from tests.support.claude import Claude
from tests.support.live import Live
from tests.support.world import SECRET, linux_only

NPMRC = f"ignore-scripts=true\n//r.test/:_authToken={SECRET}\n"
SHOWN = "ignore-scripts=true\n"
pytestmark = linux_only


def test_edits_a_new_file_and_a_new_denial_reach_the_next_command(world):
    with Live(world) as live:
        live.fails("cat ~/.npmrc")
        world.write("~/.npmrc", NPMRC)
        assert live.works("cat ~/.npmrc") == SHOWN
        world.write("~/.npmrc", f"fund=false\n{NPMRC}")
        assert live.works("cat ~/.npmrc") == f"fund=false\n{SHOWN}"
        world.host("sed -i /fund/d ~/.npmrc")
        assert live.works("cat ~/.npmrc") == SHOWN
        live.fails("echo x >> ~/.npmrc")
        assert not live.may("read", "~/.npmrc")
        world.sandbox(filesystem={"denyRead": ["~/.npmrc"]})
        assert "ignore-scripts" not in live.fails("cat ~/.npmrc")
    assert world.path("~/.npmrc").read_text() == NPMRC


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_npm_obeys_them(world):
    world.write("~/.npmrc", NPMRC)
    assert world.run("npm config get ignore-scripts").stdout.strip() == "true"


def test_files_that_variables_and_links_name(world):
    url = f"https://me:{SECRET}@r.test"
    files = {
        "~/a/npmrc": f"registry={url}",
        "~/a/pip": f"[global]\nindex-url = {url}",
        "~/cargo/config.toml": f'[source.a]\nregistry = "{url}"',
        "~/xdg/uv/uv.toml": f'index-url = "{url}"',
        "~/dotfiles/pypirc": f"[a]\nrepository = {url}",
    }
    for name, text in files.items():
        world.write(name, text)
    world.host("ln -s dotfiles/pypirc ~/.pypirc")
    pointers = {"PIP_CONFIG_FILE": "a/pip", "CARGO_HOME": "cargo", "XDG_CONFIG_HOME": "xdg"}
    world.env |= {name: str(world.home / path) for name, path in pointers.items()}
    world.env["NPM_CONFIG_USERCONFIG"] = "~/a/npmrc"
    script = f"cat {' '.join(files)} ~/.pypirc"
    shown = world.run(script).stdout
    assert shown.count("https://r.test") == 6 and SECRET not in shown
    world.sandbox("user", credentials={"preset": "none"})
    assert world.run(script).stdout.count(SECRET) == 6


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"deny": ["Read(~/.npmrc)"]}},
        {"sandbox": {"filesystem": {"denyRead": ["~/dotfiles"]}}},
        {"sandbox": {"filesystem": {"denyRead": ["~/"]}}},
    ],
)
def test_the_users_own_denial_hides_all_of_it(world, settings):
    world.write("~/dotfiles/npmrc", NPMRC)
    world.host("ln -s dotfiles/npmrc ~/.npmrc")
    assert world.run("cat ~/.npmrc").stdout == SHOWN
    world.settings("local", settings)
    assert "ignore-scripts" not in world.run("cat ~/.npmrc ~/dotfiles/npmrc").stdout


def test_only_the_user_can_open_the_real_one(world):
    world.write("~/.npmrc", NPMRC)
    world.sandbox("project", filesystem={"allowRead": ["~/.npmrc"]})
    assert SECRET not in world.run("cat ~/.npmrc").stdout
    world.sandbox("user", filesystem={"allowRead": ["~/.npmrc"]})
    assert SECRET in world.run("cat ~/.npmrc").stdout


def test_a_file_that_cannot_be_parsed_is_hidden_and_reported(enabled):
    enabled.write("~/.m2/settings.xml", f"<settings><password>{SECRET}</settings>")
    done = enabled.run("cat ~/.m2/settings.xml")
    assert done.returncode and SECRET not in done.stdout
    status = enabled.pinfold("status", "--all").stdout
    assert "~/.m2/settings.xml is hidden, so maven runs without" in status and SECRET not in status


def test_one_in_the_project_stays_writable_and_its_link_is_not_followed(world):
    world.env["NPM_CONFIG_USERCONFIG"] = str(world.write("npmrc", "fund=false\n"))
    world.write("~/.aws/other", "region=somewhere\n")
    with Live(world) as live:
        live.works("echo audit=false >> npmrc; ln -sf ~/.aws/other npmrc")
        assert "somewhere" not in live.fails("cat npmrc ~/.aws/other")


def test_a_tracked_one_is_never_committed_without_its_secret(world):
    world.env["NPM_CONFIG_USERCONFIG"] = str(world.write("npmrc", NPMRC))
    world.host("git add .; git commit -qm npmrc")
    done = world.run("cat npmrc; git status -s; echo >> README.md; git add -A; git commit -qm a")
    assert done.stdout.split() == SHOWN.split()
    assert world.host("git show --name-only --format=").stdout.split() == ["README.md"]


def test_no_tool_and_no_mention_shows_the_secret(enabled):
    file = enabled.write("~/.config/pip/pip.conf", f"[a]\nb = https://me:{SECRET}@r.test\n")
    control = enabled.write("~/.config/pip/other", "a plain file on r.test")
    with Claude(enabled.project, enabled.env) as claude:
        assert SECRET not in claude.call("Read", file_path=str(file)).text
        found = claude.call(
            "Grep", pattern="r.test", path=str(control.parent), output_mode="content"
        )
        assert "a plain file" in found.text and SECRET not in found.text
        mentioned = enabled.write("~/.config/pip/mentioned", "what a mention shows")
        claude.end_turn()
        claude.take(claude._turns)
        claude._say(f"compare @{file} and @{mentioned}")
        claude.bash("true")
        assert "what a mention shows" in claude.context and SECRET not in claude.context


def test_the_reports_show_no_secret(enabled):
    file = enabled.write("~/.config/pip/pip.conf", f"[a]\nb = https://me:{SECRET}@r.test\n")
    deny = json.loads(enabled.path(".claude/settings.local.json").read_text())["permissions"][
        "deny"
    ]
    assert f"Read(/{file})" in deny  # which is what stops an @-mention
    assert "without its secrets" in enabled.pinfold("why", "read", file).stdout
    assert json.loads(enabled.pinfold("status", "--json").stdout)["withoutSecrets"] == [str(file)]
    listed = json.loads(enabled.pinfold("credentials", "--json").stdout)["credentials"]
    assert [each["state"] for each in listed if each["name"] == str(file)] == ["hidden"]


def test_without_remapping_it_is_hidden_and_reported(world, tmp_path, monkeypatch):
    world.write("~/.npmrc", NPMRC)
    plain = world.write("~/.cargo/config.toml", "# no network\n[net]\noffline = true\n")
    place = Place.find(world.project, world.env)
    monkeypatch.setattr("sys.platform", "darwin")
    policy = load(place)
    monkeypatch.undo()
    masking = Vault(tmp_path, os.environ, can_mask_files=False).update(policy.credentials)
    assert not masking.files and not policy.files.read(str(world.path("~/.npmrc"))).allowed
    assert [".npmrc holds a secret" in str(problem) for problem in masking.problems] == [True]
    assert policy.files.read(str(plain)).allowed
