"""`pinfold run` behaves as the program would on its own."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support.claude import Claude, claude_binary
from tests.support.live import eventually
from tests.support.world import PINFOLD, SECRET, linux_only, slug_of


def start(world, script, **options):
    argv = [*PINFOLD, "run", "--", "bash", "-c", script]
    return subprocess.Popen(argv, cwd=world.project, env=world.env, text=True, **options)


def test_arguments_streams_and_status_pass_through(world):
    odd = 'it\'s $HOME! "ü"\n--help'
    done = world.pinfold("run", "sh", "-c", 'cat; printf %s "$1"; exit 7', "-", odd, input="in ")
    assert (done.returncode, done.stdout) == (7, f"in {odd}")


def test_the_two_output_streams_stay_apart(world):
    process = start(world, "echo out; echo err >&2", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.communicate() == ("out\n", "err\n")


def test_a_missing_program_gives_127(world):
    done = world.pinfold("run", "--", "no-such-program")
    assert done.returncode == 127
    assert "no-such-program" in done.stdout


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 9' TERM;", 9), ("", -signal.SIGTERM)])
def test_a_signal_reaches_the_program(world, trap, status):
    process = start(world, f"{trap} touch ready; sleep 60 & wait")
    eventually(world.path("ready").exists)
    eventually(lambda: process.terminate() or process.poll() is not None)
    assert process.returncode == status


def test_a_file_given_as_input_cannot_be_written(world):
    script = "cat; echo changed >/dev/stdin"
    with world.write("~/input", "text").open() as file:
        assert start(world, script, stdin=file, stdout=subprocess.PIPE).communicate()[0] == "text"
    assert world.path("~/input").read_text() == "text"


def test_a_refusal_is_explained_and_an_ordinary_failure_is_not(world):
    world.host("mkdir ~/reports")
    assert "pinfold allow write" in world.run("touch ~/reports/today").stdout
    assert "pinfold" not in world.run("cat missing").stdout


def test_token_variables_are_hidden_and_others_are_not(world):
    output = world.run("env", env={"NPM_TOKEN": SECRET, "EDITOR": "my-editor"}).stdout
    assert "my-editor" in output
    assert SECRET not in output


def test_caches_last_and_are_not_the_users(world):
    world.write("~/.cache/pip/wheel", "mine")
    assert world.run('mkdir -p "$PIP_CACHE_DIR"; echo kept >"$PIP_CACHE_DIR/a"').returncode == 0
    assert world.run('cat "$PIP_CACHE_DIR/a" ~/.cache/pip/wheel').stdout == "kept\nmine"
    assert world.run("echo x >~/.cache/pip/wheel").returncode != 0


def test_a_shell_gets_a_terminal_with_job_control(world):
    argv = [*PINFOLD[1:], "run", "--", "bash", "--norc"]
    env = {**world.env, "PS1": "ready> "}
    shell = pexpect.spawn(PINFOLD[0], argv, cwd=world.project, env=env, dimensions=(31, 97))
    shell.expect("ready> ")
    shell.sendline("stty size; tty; sh -c 'echo slee''ping; exec sleep 60'")
    shell.expect(r"31 97\s+/dev/\S+\s+sleeping")
    shell.sendintr()
    shell.expect("ready> ")
    shell.sendline("exit 5")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 5


def test_a_program_can_open_a_pseudo_terminal(world):
    code = "import pty; pty.spawn(['sh', '-c', 'test -t 1 && echo is-a-terminal'])"
    assert "is-a-terminal" in world.pinfold("run", sys.executable, "-Ic", code).stdout


@linux_only
def test_multiprocessing_works(world):
    code = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))"
    assert world.pinfold("run", sys.executable, "-Ic", code).stdout == "[1, 2]\n"


def test_an_agent_may_write_its_own_state_but_not_its_settings(world):
    world.write("~/.codex/config.toml", "")
    world.write("~/.claude/settings.json", "{}")

    def agent(script):
        return world.pinfold("run", "--agent", "--", "sh", "-c", script).returncode

    assert agent("echo x >~/.codex/history.jsonl; echo x >~/.claude/history.jsonl") == 0
    assert agent("echo x >~/.codex/config.toml") != 0
    assert agent("echo x >~/.claude/settings.json") != 0
    assert world.run("echo x >~/.codex/history.jsonl").returncode != 0


def test_a_loop_that_shares_a_file_as_input_loses_no_line(world):
    world.write("lines", "a\nb\nc\n")
    run = f"{shlex.join(PINFOLD)} run -- sh -c 'read y; echo $1$y' - $x"
    assert world.host(f"while read x; do {run}; done <lines").stdout == "ab\nc\n"


@linux_only
def test_claude_code_itself_can_be_wrapped(world, monkeypatch):
    allow = f"{shlex.join(PINFOLD)} allow host --save localhost:${{ANTHROPIC_BASE_URL##*:}} >&2"
    run = shlex.join([*PINFOLD, "run", "--agent", "--", claude_binary()])
    wrapper = world.write(world.base / "claude", f'#!/bin/sh\n{allow}\nexec {run} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", str(wrapper))
    outside = Path(f"/tmp/claude-{os.getuid()}", slug_of(world.project))
    outside.parent.mkdir(0o700, exist_ok=True)
    outside.mkdir()  # A session that was not wrapped has left this.
    with Claude(world.project, world.env, plugin=None) as claude:
        assert "hello" in claude.bash("echo hello").text
        result = claude.bash(f"touch ran ~/planted {outside}/planted")
        assert claude.call("Write", file_path=str(world.path("~/planted")), content="").failed
        claude.finish()
    assert world.path("ran").exists() and not world.path("~/planted").exists(), result.text
    assert "moved to" not in "".join(claude.output) and not [*outside.iterdir()]
