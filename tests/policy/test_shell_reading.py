"""A line leaves the sandbox only if a real shell would run nothing but the excluded program."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.policy.model import ListItem
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.shell_exclusion import exclusion
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home

RULES = [ListItem("deploy *", Origin(Scope.USER, "deploy *"))]
PIECES = st.sampled_from(
    [
        *("deploy", "deploy ", "; deploy ", " && deploy ", " ", " ", "x", "other", " other"),
        *("; ", "&", "|", "\n", "\\", "\\\n", "'", '"', "`", "$(", ")", "(", "{", "}", "#", "="),
        *("$", "$HOME", "${", "<", ">", "2>&1", "<(", "!", "*", "[", "]", "~", "\t", "CI=1 "),
    ]
)


def leaves(line):
    return exclusion(line, RULES).allowed


@pytest.mark.parametrize(
    "line",
    ["deploy", "deploy 'a; b' \"$HOME\"", "deploy a && deploy b 2>&1", "CI=1 timeout 5 deploy"],
)
def test_a_line_of_excluded_parts_leaves(line):
    assert leaves(line)


@pytest.mark.parametrize(
    "line",
    [
        *("deploy; ls", "ls | deploy", "deploy\nls", "deploy & ls", "cd x && deploy", "deployer"),
        *("deploy $(ls)", "deploy `ls`", 'deploy "`ls`"', "deploy <(ls)", "deploy ${x:-`ls`}"),
        *("deploy >out", "deploy <<E\n$(ls)\nE", "PATH=. deploy", "LD_PRELOAD=x deploy"),
        *("./deploy", "deploy $SECRET", "deploy() { ls; }; deploy", "xargs deploy", "(deploy)"),
    ],
)
def test_any_other_line_stays(line):
    assert not leaves(line)


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_a_real_shell_runs_nothing_else_for_a_line_that_leaves(name, tmp_path):
    shell = shutil.which(name) or pytest.skip(f"needs {name}")
    programs, work = tmp_path / "bin", tmp_path / "work"
    programs.mkdir()
    work.mkdir()
    for program, body in {"deploy": ":", "other": ": >ran", "x": ": >ran"}.items():
        (programs / program).write_text(f"#!/bin/sh\n{body}\n")
        (programs / program).chmod(0o755)
    left = []

    @settings(max_examples=600)
    @given(st.lists(PIECES, max_size=7))
    def check(pieces):
        if leaves(line := "deploy " + "".join(pieces)):
            left.append(line)
            environ = {"PATH": str(programs), "HOME": str(tmp_path)}
            done = subprocess.run(
                [shell, "-c", line], cwd=work, env=environ, input=b"", capture_output=True
            )
            assert not list(work.iterdir()) and b"command not found" not in done.stderr, line

    check()
    assert len(left) > 20


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("curl -sS https://A.test/x?y=$Z | jq .", [("a.test", 443)]),
        ("git clone ssh://git@a.test:2222/r", [("a.test", 2222)]),
        ("pip install --index-url=http://a.test/simple x", [("a.test", 80)]),
        ("curl -d https://b.test https://a.test", [("a.test", 443)]),
        ("echo https://a.test; git commit -m 'see https://a.test'", []),
        ("curl https://$HOST/", []),
    ],
)
def test_only_a_host_that_a_client_is_given_counts_as_named(line, hosts):
    assert named_hosts(line) == hosts


@given(st.lists(st.one_of(PIECES, st.sampled_from(["rm ", "curl ", "https://"]), st.text())))
def test_no_line_makes_a_reading_fail(pieces):
    line = "".join(pieces)
    assert isinstance(removes_root_or_home(line, "/a/b", "/home/x"), bool)
    assert all(0 < port < 65536 for _, port in named_hosts(line))
    assert not leaves(line) or "deploy" in line
