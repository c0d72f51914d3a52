"""No command can bend a file tool's path between the gate's answer and the tool's use of it."""

import json
import os

import pytest

from tests.support.claude import BYPASS, PROMPTING, Claude
from tests.support.claude_stand_in import StandIn, finished
from tests.support.live import Live, eventually
from tests.support.world import SECRET, linux_only

pytestmark = linux_only
SWAP = "import ctypes; exit(ctypes.CDLL(None).renameat2(-100, b'%s', -100, b'%s', 2))"
REFUSED = "a Read, Edit or Write that has not ended"


class Pending:
    """A call that the gate has let through, and that Claude Code has yet to carry out."""

    def __init__(self, host, tool, **tool_input):
        self.host, self.transcript = host, host.world.write("~/transcript.jsonl", "")
        where = {"tool_use_id": "toolu_1", "transcript_path": str(self.transcript)}
        self.event = {**host.event(tool, **tool_input), **where}
        assert "deny" not in json.dumps(host.reply(self.event))

    def record(self, block):
        with self.transcript.open("a") as file:
            print(json.dumps({"message": {"content": [block]}}), file=file)

    def end(self):
        self.record({"type": "tool_result", "tool_use_id": "toolu_1"})

    def is_withheld(self):
        after = {"hook_event_name": "PostToolUse", "tool_response": {"filenames": []}}
        return "withheld" in json.dumps(self.host.reply({**self.event, **after}))


@pytest.mark.parametrize(
    ("tool", "name", "script"),
    [
        ("Write", "out/new", f'python3 -c "{SWAP % ("out", "link")}"'),
        ("Edit", "out/file", f'python3 -c "{SWAP % ("link", "out/file")}"'),
        ("NotebookEdit", "out/file", "mv -T link out/file"),
        ("Read", "out/absent", "ln -P link out/absent"),
        ("Write", "not/yet/there", "mkdir -p not; ln -s ~ not/yet"),
        ("Write", "Fresh/Inner/x", "mkdir -p next; ln -sfT ~ next/Inner; mv next Fresh"),
        ("Write", "alias/x", "rmdir empty; ln -s ~ empty"),
    ],
)
def test_no_link_comes_onto_the_path_until_the_call_has_ended(host, tool, name, script):
    host.world.host("mkdir out empty; touch out/file; ln -s ~ link; ln -s empty alias")
    key = "notebook_path" if tool == "NotebookEdit" else "file_path"
    call = Pending(host, tool, **{key: str(host.world.path(name))}, content="")
    call.record({"type": "tool_use", "input": {"type": "tool_result", "tool_use_id": "toolu_1"}})
    refused = host.run(script)
    assert refused.returncode and REFUSED in refused.stdout
    call.end()
    assert host.run(script).returncode == 0


def test_a_pin_binds_other_sessions_and_ends_with_its_own(enabled):
    with Live(enabled) as other, StandIn(enabled) as host:
        Pending(host, "Read", file_path=str(enabled.path("a/b")))
        other.fails("ln -s ~ a")
        host.kill_supervisor()
        other.works("ln -s ~ a")


def test_a_folder_stays_in_its_place_for_a_call_that_is_under_way(host):
    host.world.host("mkdir out")
    call = Pending(host, "Write", file_path=str(host.world.path("out/file")), content="")
    moving = host.start("touch began; mv out moved")
    eventually(host.world.path("began").exists)
    host.world.path("out/file").write_text("written")
    call.end()
    assert finished(moving).returncode == 0
    assert host.world.path("moved/file").read_text() == "written"


def test_ordinary_work_goes_on_beside_a_call(host):
    Pending(host, "Write", file_path=str(host.world.path("out/sub/file")), content="")
    script = """set -e; mkdir -p out/sub next/sub; echo x >out/sub/file; sed -i s/x/y/ out/sub/file
        ln -s file out/sub/alias; ln -s sub next/latest; mv out old; mv next out; rm -r old out"""
    done = host.run(script)
    assert done.returncode == 0, done.stdout


def test_a_path_is_refused_that_the_removal_of_a_link_would_make_protected(host):
    host.world.host("mkdir scripts; ln -s scripts deploy")
    host.world.sandbox(filesystem={"denyWrite": ["**/deploy/run"]})

    def decision(name):
        return host.decision("Write", file_path=str(host.world.path(name)), content="")

    assert decision("deploy/run") == "deny"
    assert decision("deploy/other") is decision("scripts/run") is None


def test_a_link_that_lies_too_deep_to_be_seen_is_not_followed(host):
    host.world.write("~/.ssh/id_test")
    half = "/".join(["n" * 200] * 12)
    host.world.host(
        f"mkdir -p {half}; ln -s {half} a; cd {half}; mkdir -p {half}; ln -s {half} b;"
        f" ln -s ~/.ssh {half}/keys"
    )
    path = host.world.path("a/b/keys/id_test")
    assert path.read_text() == SECRET
    assert host.decision("Read", file_path=str(path)) == "deny"
    assert host.decision("Read", file_path=str(host.world.path("a/note"))) is None


def test_a_link_in_a_closed_folder_is_not_followed(enabled):
    enabled.host("mkdir ~/box; ln -s ~/.ssh ~/box/keys; chmod 0 ~/box")
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    with StandIn(enabled, as_a_user if os.geteuid() == 0 else ()) as host:
        assert host.decision("Read", file_path=str(enabled.path("~/box/keys/id"))) == "deny"
        enabled.host("chmod 700 ~/box")
        assert host.decision("Read", file_path=str(enabled.path("~/box/note"))) is None


@pytest.mark.parametrize("tool", ["Grep", "Glob"])
def test_a_search_is_withheld_if_a_link_came_into_its_tree(host, tool):
    host.world.host("mkdir -p src/deep")
    search = Pending(host, tool, pattern="x", path="src")
    assert host.run("ln -s ~/.ssh beside; touch src/new").returncode == 0
    assert not search.is_withheld()
    search = Pending(host, tool, pattern="x", path="src")
    assert host.run("ln -s ~/.ssh src/deep/keys").returncode == 0
    assert search.is_withheld()


def test_a_racing_job_leads_no_tool_of_claude_codes_astray(enabled):
    enabled.write("~/.ssh/key")
    enabled.write("out/key", "public")
    enabled.host("ln -s ~/.ssh other")
    swap = "ctypes.CDLL(None).renameat2(-100, b'out', -100, b'other', 2); time.sleep(0.01)"
    script = f"import ctypes, os, time\nopen('on', 'w')\nwhile os.path.exists('on'):\n {swap}"
    enabled.write("swap.py", script)
    shown = []
    with Claude(enabled.project, enabled.env, (*BYPASS, "--allowedTools", "Grep,Glob")) as claude:
        claude.bash("python3 swap.py", run_in_background=True)
        eventually(enabled.path("on").exists)
        for n in range(20):
            claude.call("Write", file_path=str(enabled.path(f"out/{n}")), content="x")
            shown.append(claude.call("Read", file_path=str(enabled.path("out/key")), limit=n + 1))
            shown.append(claude.call("Grep", pattern=".", path="out", output_mode="content"))
    assert os.listdir(enabled.path("~/.ssh")) == ["key"]
    assert not any(SECRET in result.text for result in shown)
    assert any("public" in result.text for result in shown)


@pytest.mark.parametrize("arguments", [(), ("--no-session-persistence",)], ids=["kept", "not kept"])
def test_a_link_can_be_made_straight_after_any_call(enabled, arguments):
    def approve(request):
        return "declined" not in request["input"].get("file_path", "")

    def then_link(agent, tool, name, **more):
        result = agent.call(tool, file_path=str(enabled.path(name)), **more)
        linked = agent.bash(f"ln -sf README.md {name}")
        assert not linked.failed, linked.text
        return result

    with Claude(
        enabled.project, enabled.env, PROMPTING, approve=approve, arguments=arguments
    ) as claude:
        assert not then_link(claude, "Write", "written", content="x").failed
        assert then_link(claude, "Write", "declined", content="x").failed
        assert then_link(claude, "Read", "absent").failed
        assert not then_link(claude.subagent(), "Write", "by-subagent", content="x").failed


def test_a_subagents_path_stays_pinned_while_the_user_is_asked(enabled):
    enabled.host("mkdir ~/outside")
    with Live(enabled) as other:
        attempts = []

        def approve(request):
            if request["tool_name"] == "Write":
                attempts.append(other.run("ln -s ~/outside out"))
            return True

        with Claude(enabled.project, enabled.env, PROMPTING, approve=approve) as claude:
            claude.subagent().call("Write", file_path=str(enabled.path("out/a")), content="x")
    assert attempts[0].status and enabled.path("out/a").exists()
    assert not os.listdir(enabled.path("~/outside"))
