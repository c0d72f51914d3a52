"""Whatever the first release offered and stored keeps working."""

import json
from functools import partial

import pytest

from sandbox_core.cli.verbs import pinfold
from sandbox_core.config.settings.schema import schema
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.session.additions import Additions
from sandbox_core.setup import team
from tests.support.claude_stand_in import StandIn, data_folder
from tests.support.installing import SOURCE, ok
from tests.support.world import SETTINGS, linux_only
from tests.upgrade.first_release import fields_of, interface, keys_of, restore, words_of

TOKEN = "tok-0123456789abcdef"
SESSIONS = "sandbox_core.cli.allow.tell_sessions"
# Its supervisor's answer to `pinfold status`.
ITS_REPLY = {"grants": [["host", "a.test"]], "directories": [], "skipped": False, "builtin": None}


@pytest.fixture
def used(world):
    restore(world)
    world.env["API_TOKEN"] = TOKEN
    world.write("~/.local/bin/npm", "#!/bin/sh\necho https://npm.corp.test/\n").chmod(0o755)
    world.path("~/reports").mkdir()
    return world


def stored(world, scope):
    return json.loads(world.path(SETTINGS[scope]).read_text())


def test_its_commands_flags_and_keys_are_all_there():
    then, now = interface(), set(words_of(pinfold))
    # What was required may have become optional.
    assert {word for word in then["words"] if word.removesuffix(" required") not in now} <= now
    added = now.difference(then["words"])
    assert not [w for w in added if "required" in w and w.rsplit(" ", 3)[0] in then["words"]]
    keys = set(keys_of(schema()))
    unlimited = keys - {key.partition(" = ")[0] for key in keys if " = " in key}
    assert {key for key in then["keys"] if key.partition(" = ")[0] not in unlimited} <= keys


@linux_only
def test_its_json_keeps_each_field_and_status(used):
    for line, then in interface()["json"].items():
        done = used.call(["sh", "-c", f"pinfold {line} 2>/dev/null"])
        assert set(then["fields"]) - fields_of(done.stdout) == set(), line
        assert done.returncode == then.get("status", done.returncode), line


def test_publish_opens_registries_as_it_opened_them(used):
    used.path(SETTINGS["local"]).unlink()
    report = json.loads(ok(used, "configure", "--registries", "--publish", "--json"))
    assert report["changes"] == {"sandbox.network.allowedDomains": ["npm.corp.test"]}
    ok(used, "why", "request", "PUT", "https://npm.corp.test/mine")


@linux_only
def test_its_settings_hold_in_a_session(used):
    assert json.loads(ok(used, "status", "--json"))["problems"] == []
    ok(used, "install", "--from-plugin")
    ok(used, "credentials", "unmask", ".env", "--only", "DATABASE_URL")
    with StandIn(used) as claude:
        said = claude.run("touch ~/reports/a ~/b; cat .env; echo token=$API_TOKEN.").stdout
    assert used.path("~/reports/a").exists() and not used.path("~/b").exists()
    assert "made-up-too@db.test" in said and "made-up-0123456789" not in said
    assert TOKEN not in said and "token=." not in said
    assert "/home/dev/" not in used.path(SETTINGS["local"]).read_text()  # the rules that it derived


def test_its_log_is_read(used):
    entries = [*map(json.loads, ok(used, "log", "--json").splitlines())]
    assert {entry["kind"] for entry in entries} == {"grant", "command", "refusal"}
    wanted = json.loads(ok(used, "suggest", "--json"))["settings"]["sandbox"]
    assert wanted["network"] == {"allowedDomains": ["unlisted.test"]}


def test_its_quarantine_can_be_put_back(used):
    ok(used, "accept", "--yes")
    assert used.path(".envrc").read_text() == "mine\n"
    assert used.path(".vscode/tasks.json").read_text() == "{}\n"


def test_its_ticket_is_still_one_and_can_be_finished(used):
    ticket = used.path("~/work/app-tickets/T-1")
    used.path(".git/worktrees/T-1/pinfold-ticket").rename(used.base / "mark")
    assert json.loads(ok(used, "status", "--json", cwd=ticket))["profile"] == "team"
    (used.base / "mark").rename(used.path(".git/worktrees/T-1/pinfold-ticket"))
    ok(used, "ticket", "finish", "T-1")
    assert not ticket.exists()


def test_its_sessions_grants_are_read(used):
    kept = Additions(data_folder(used) / "private/sessions/1@host/session")
    assert kept.grants == (Grant("host", "docs.example.com"),)
    assert kept.directories == (f"{used.home}/lib",)


def test_a_grant_that_its_supervisor_refuses_is_not_called_open(world, monkeypatch, capsys):
    def its_supervisor(_, event):
        return [ITS_REPLY] if event.get("kind", "host") == "host" else []

    monkeypatch.chdir(world.project)
    monkeypatch.setattr("os.environ", world.env)
    monkeypatch.setattr(SESSIONS, its_supervisor)
    allow = partial(pinfold, standalone_mode=False)
    allow(["allow", "host", "a.test"])
    assert capsys.readouterr().out.endswith("This lasts for 1 running session.\n")
    with pytest.raises(PinfoldError, match="need a restart"):
        allow(["allow", "host", "b.test", "--read-only"])
    allow(["allow", "host", "b.test", "--read-only", "--save"])
    assert "But 1 running session(s) did not take b.test" in capsys.readouterr().out


def test_its_team_guard_is_known_and_keeps_its_source(used):
    (guard,) = stored(used, "project")["hooks"]["PreToolUse"]
    assert team.is_guard_line(line := guard["hooks"][0]["command"])  # so it is not confined
    assert not team.is_guard_line(line.replace("exit 2", "sh lint.sh"))
    ok(used, "enable", "--team", "--yes")
    assert stored(used, "project")["hooks"]["PreToolUse"] == [team.guard(SOURCE)]


@pytest.mark.parametrize("purge", [False, True])
def test_uninstall_takes_out_what_it_added_and_keeps_its_quarantine(used, purge):
    ok(used, "uninstall", *["--purge"] * purge)
    local, user = stored(used, "local"), stored(used, "user")
    assert local.keys() == {"sandbox"} and local["sandbox"]["enabled"] is True
    assert user.keys() == {"pinfold", "sandbox"} and user["pinfold"] == {"auditDays": 3650}
    assert "pinfold" not in used.path(".git/info/exclude").read_text()
    assert any(data_folder(used).glob("private/quarantine-*/*-.envrc")) != purge
