import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.claude.entry.script import Script
from tests.support.claude_stand_in import tool_script

PIECES = ["'", '"', "'\"'\"'", " && eval '", " < /dev/null", " && pwd -P >| /x", "\n", "\\", "a é"]
text = st.lists(st.sampled_from(PIECES)).map("".join)
SOURCE = "source '/h o/snapshot-bash-1.sh' 2>/dev/null || true && "


@given(command=text, env_file=text)
def test_the_command_is_recovered_whatever_it_and_the_env_file_hold(command, env_file):
    script = Script.parse(tool_script(command, "/tmp/c-cwd", f"{SOURCE}{env_file}\n: && "))
    assert (script.command, script.cwd_file) == (command, "/tmp/c-cwd")
    assert script.snapshot == "/h o/snapshot-bash-1.sh"
    assert script.has_env_file
    assert shlex.split(script.evaluation()) == ["eval", command, "<", "/dev/null"]


def test_a_here_document_keeps_its_input():
    script = Script.parse(f"{SOURCE}eval 'cat <<E\nx\nE' && pwd -P >| '/t mp/cwd-1'")
    assert script.evaluation() == "eval 'cat <<E\nx\nE'"
    assert (script.cwd_file, script.has_env_file) == ("/t mp/cwd-1", False)


@pytest.mark.parametrize(
    "unknown",
    [
        "deploy",
        "eval 'deploy'",
        'eval "deploy" && pwd -P >| /tmp/c',
        "eval 'a'; echo 'deploy' && pwd -P >| /tmp/c",
        "eval 'deploy' && pwd -P >| /tmp/c; other",
        "eval 'deploy' && pwd -P >| relative",
    ],
)
def test_an_unknown_form_yields_no_command(unknown):
    assert Script.parse(unknown).command == ""
