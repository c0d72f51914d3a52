"""A session reads a `pinfold` command with the parser that the terminal uses."""

import sys

import pytest

from sandbox_core.claude.gate.typed_commands import VERBS as SLASH_VERBS
from sandbox_core.cli.in_session import is_report, propose
from sandbox_core.cli.invocation import SharedVerb
from sandbox_core.cli.verbs import command_for
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session
from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import finished


def slash(host, verb, text):
    event = {"hook_event_name": "UserPromptExpansion", "cwd": str(host.world.project)}
    event |= {"command_name": f"pinfold:{verb}", "command_source": "plugin", "command_args": text}
    return host.reply(event)["stopReason"]


def asked(host, line):
    reply = host.reply(host.event("Bash", command=line))["hookSpecificOutput"]
    return reply["permissionDecision"], reply["permissionDecisionReason"]


@pytest.mark.parametrize(
    ("line", "runs_outside"),
    [
        ("status --json --all", True),
        ("log -n 5 --kind=refusal", True),
        ("doctor --json", True),
        ("jobs --help", True),
        ("credentials", True),
        ("log --follow", False),
        ("log -fn5", False),
        ("doctor --full", False),
        ("jobs stop 1", False),
        ("jobs --help stop 1", False),
        ("jobs -- stop 1", False),
        ("credentials --json unmask github", False),
        ("disable", False),
        ("no-such-verb", False),
    ],
)
def test_a_report_runs_outside_only_with_its_harmless_options(line, runs_outside):
    assert is_report(tuple(line.split())) == runs_outside


def test_a_wrong_command_line_gets_the_same_words_from_all_three(host):
    for line, words in (
        ("allow planet x", "'planet' is not one of"),
        ("allow host a.test --for-ever", "No such option"),
        ("allow read x --read-only", "--read-only is for hosts"),
        ("undo --list --session", "each stand alone"),
    ):
        verb, _, rest = line.partition(" ")
        assert words in host.world.pinfold(*line.split()).stdout
        assert words in slash(host, verb, rest)
        decision, reason = asked(host, f"pinfold {line}")
        assert decision == "deny" and words in reason


def test_a_word_in_an_error_cannot_drive_the_terminal(world):
    with Session.temporary(Place.find(world.project, world.env), world.env) as session:
        with pytest.raises(PinfoldError, match="unexpected extra argument") as refusal:
            propose(session, ("redo", "\x1b[2J"), "/")
        assert "\x1b" not in str(refusal.value)


def test_help_is_answered_and_changes_nothing(host):
    for line in ("pinfold allow host a.test --help", "pinfold why read -h"):
        assert asked(host, line)[0] == "allow"
        assert "Examples" in finished(host.start(line)).stdout
    assert host.run("pinfold why host a.test").returncode == 1


def test_why_takes_a_command_without_quotes(host):
    assert "may run ls -h --all" in host.run("pinfold why command ls -h --all").stdout
    assert asked(host, "pinfold why read a b")[0] == "deny"


@pytest.mark.parametrize("verb", SLASH_VERBS)
def test_only_the_user_can_invoke_a_slash_command(verb):
    assert isinstance(command_for(verb), SharedVerb)
    assert "disable-model-invocation: true" in (CHECKOUT / f"skills/{verb}/SKILL.md").read_text()


def test_the_supervisor_starts_without_the_parser(world):
    code = "import sys, sandbox_core.supervisor, sandbox_core.claude.supervisor.server"
    loaded = world.call([sys.executable, "-Ic", f"{code}; print(*sys.modules)"]).stdout.split()
    assert "sandbox_core.session.session" in loaded
    assert not {"click", "sandbox_core.cli"} & {*loaded}
