"""What the sandbox withholds is named when a program misses it, if the user has it at all."""

import shutil
import subprocess
import time

import pytest

from sandbox_core.report.explain.hints import _PROGRAM
from tests.report.explain.test_explanations import PYTHON, told
from tests.support.world import SECRET, linux_only

AWS = "echo 'Unable to locate credentials. You can configure credentials by running'; false"
KUBE = "apiVersion: v1\nclusters: [{name: a, cluster: {server: 'https://cluster.test'}}]\n"


def needs(program):
    shutil.which(program) or pytest.skip(f"needs {program}")


@pytest.mark.parametrize(
    ("script", "file", "text", "fix"),
    [
        (
            "gh auth status",
            "~/.config/gh/hosts.yml",
            f"a.test:\n oauth_token: {SECRET}",
            "mask github",
        ),
        (AWS, "~/.aws/credentials", f"[default]\naws_secret_access_key={SECRET}", "mask aws"),
        ("kubectl config current-context", "~/.kube/config", KUBE, '"kubectl *"'),
    ],
    ids=["gh", "aws", "kubectl"],
)
def test_a_hidden_login_is_explained_only_if_there_is_one(world, script, file, text, fix):
    needs(script.split()[0])
    world.env["GH_NO_UPDATE_NOTIFIER"] = "1"
    world.write("~/.config/gh/config.yml", "git_protocol: https\n")
    assert "login" not in told(world, script)
    world.write(file, text)
    said = told(world, f"({script}) 2>&1 | tail -3")
    assert said.count(fix) == 1 and file in said
    assert SECRET not in said and "pinfold allow" not in said


def test_a_login_in_a_variable_is_explained_until_it_is_masked(world):
    world.env |= {"AWS_ACCESS_KEY_ID": "AKIAIOSFODNN7EXAMPLE", "AWS_SECRET_ACCESS_KEY": SECRET * 2}
    assert "in AWS_SECRET_ACCESS_KEY, is hidden" in told(world, AWS)
    assert world.pinfold("credentials", "mask", "aws").returncode == 0
    assert "hidden" not in told(world, AWS)


def test_a_missed_variable_is_explained_behind_a_pipe_and_in_silence(world):
    app = f"""{PYTHON} 'import os; os.environ["API_TOKEN"]' 2>&1 | tail -1"""
    assert told(world, app) == told(world, app, env={"API_TOKEN": ""}) == ""
    world.env["API_TOKEN"] = SECRET
    assert "credentials mask API_TOKEN" in told(world, app)
    assert "mask API_TOKEN" in world.pinfold("run", "sh", "-c", 'test -n "$API_TOKEN"').stdout
    world.write("app.py", 'key = env("API_TOKEN")\nraise Error("API_TOKEN is missing")\n')
    assert told(world, "grep -rn API_TOKEN app.py | head") == ""


@linux_only
@pytest.mark.parametrize("script", ["unshare --user true", "bwrap --ro-bind / / true"])
def test_a_nested_sandbox_is_explained(world, script):
    needs(script.split()[0])
    assert "can make no namespace" in told(world, script)


@linux_only
def test_the_message_bus_is_explained_and_a_private_one_works(world):
    needs("dbus-daemon")
    socket = world.path("~/bus")
    call = (
        "dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId"
    )
    world.env["DBUS_SESSION_BUS_ADDRESS"] = address = f"unix:path={socket}"
    argv = ["dbus-daemon", "--session", f"--address={address}", "--print-address"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=world.env) as daemon:
        try:
            daemon.stdout.readline()
            world.host(call)
            said = told(world, call)
        finally:
            daemon.kill()
    assert said.count("dbus-run-session") == 1 and "allowUnixSockets" not in said
    assert world.run(f"dbus-run-session -- {call}").returncode == 0


def test_the_display_is_explained_only_if_there_is_one(world):
    script = "echo 'Gtk-WARNING **: cannot open display:'; false"
    assert told(world, script) == ""
    assert "xvfb-run" in told(world, script, env={"DISPLAY": ":987"})


@linux_only
def test_gnupg_is_sent_to_its_agent_which_then_signs(world):
    needs("gpg")
    sign = "gpg --batch --yes --detach-sign README.md"
    try:
        world.host("gpg --batch --passphrase '' --quick-gen-key dev@example.test ed25519")
        said = told(world, sign)
        assert said.count("pinfold: ") == 1 and "agent" in said and "pinfold allow" not in said, (
            said
        )
        socket = world.host("gpgconf --list-dirs agent-socket").stdout.strip()
        assert f'"{socket.replace(str(world.home), "~")}"' in said
        world.sandbox(network={"allowUnixSockets": [socket]})
        done = world.run(sign)
        assert done.returncode == 0 and "pinfold" not in done.stdout, done.stdout
        world.host("gpg --verify README.md.sig")
    finally:
        world.host("gpgconf --kill all")


def test_the_programs_of_a_long_line_are_found_in_linear_time():
    began = time.process_time()
    assert _PROGRAM.findall("a=1&" * 15_000 + "\nLANG=C tool")[-1] == "tool"
    assert time.process_time() - began < 1
