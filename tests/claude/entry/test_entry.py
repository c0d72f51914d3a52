import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import (
    data_folder,
    eventually,
    finished,
    holding,
    install_python,
    is_held,
    session_folders,
    tool_script,
)
from tests.support.world import linux_only

PLANT = "touch ran ~/planted"


def confined(world):
    assert world.path("ran").exists()
    return not world.path("~/planted").exists()


def program(world, name, text):
    path = world.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_relay_imports_next_to_nothing(world):
    code = (
        "import sys; before = set(sys.modules); sys.path.append(sys.argv[1]);"
        "import sandbox_core.claude.relay; print(*set(sys.modules) - before)"
    )
    loaded = set(world.call([sys.executable, "-I", "-S", "-c", code, CHECKOUT]).stdout.split())
    names = ("", ".relay", ".wire", ".folder_names")
    ours = {"sandbox_core", *(f"sandbox_core.claude{name}" for name in names)}
    assert ours <= loaded <= ours | {"_socket"}


def test_a_hook_passes_through_without_a_supervisor(host):
    world = host.world
    done = world.call([host.entry, f"{PLANT}; cat"], env={"CLAUDE_PROJECT_DIR": "/p"}, input="in")
    assert done.stdout == "in"
    assert not confined(world)
    assert not session_folders(world)


def test_a_script_of_unknown_form_is_confined(host):
    host.world.call([host.entry, PLANT], env=host.env)
    assert confined(host.world)


@pytest.mark.parametrize("name", ["CLAUDE_PROJECT_DIR", "SANDBOX_RUNTIME", "PINFOLD_SANDBOX"])
def test_no_inherited_variable_lets_a_command_out(host, name):
    host.run(PLANT, **{name: "1"})
    assert confined(host.world)


def test_inside_pinfold_run_the_entry_adds_no_second_sandbox(host):
    done = host.world.run(f"{host.entry} 'echo through; {PLANT}'")
    assert "through" in done.stdout
    assert confined(host.world)


def test_after_an_uninstall_everything_passes_through(host):
    (data_folder(host.world) / "runtime.sh").unlink()
    assert finished(host.start(f"{PLANT}; [[ bash ]]")).returncode == 0
    assert not confined(host.world)


def test_without_its_python_nothing_runs(host):
    install_python(host.world, "/nowhere")
    done = finished(host.start(PLANT))
    assert done.returncode == 125
    assert "install.sh" in done.stdout
    assert not host.world.path("ran").exists()


def test_nothing_is_imported_or_run_from_the_project(host):
    world = host.world
    for name in ("sandbox_core/__init__.py", "sitecustomize.py", "_socket.py"):
        world.write(name, f"open('{world.home}/planted', 'w')")
    for name in ("cat", "python3", "python", "bwrap", "git", "sh", "ps"):
        program(world, f"bin/{name}", f": > {world.home}/planted")
    host.env |= {"PYTHONPATH": str(world.project), "PATH": f"{world.project}/bin:/usr/bin:/bin"}
    host.run("touch ran")
    assert confined(world)


def test_the_environment_arrives_as_it_was(host):
    done = host.run('echo "[$LC_CTYPE][$ODD]"', LANG="C", ODD="a=b\nü")
    assert done.stdout == "[][a=b\nü]\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_runs_the_commands_trap(host, number):
    host.run("true")
    process = host.start(f"trap 'touch trapped; exit 3' {number:d}; touch up; sleep 300 & wait")
    eventually(host.world.path("up").exists)
    process.send_signal(number)
    assert process.wait(30) == 3 and host.world.path("trapped").exists()


@linux_only
def test_only_a_command_with_a_pipe_for_output_needs_python(host):
    host.run("true")
    install_python(host.world, "/bin/false")
    eventually(lambda: not list(host.folder.glob("slots-*/*.claim")))
    assert ("ran" in finished(host.start("echo ran")).stdout) is host.logs


@linux_only
def test_a_here_document_needs_no_python_and_leaves_the_input_open(host):
    host.run("true")
    install_python(host.world, "/bin/false")
    eventually(lambda: not list(host.folder.glob("slots-*/*.claim")))
    command = "cat <<E\nnotes\nE\ntimeout 0.1 cat; echo $?"
    script = tool_script(command, host.cwd_file).replace(" < /dev/null", "")
    log, (ours, theirs) = host.temp / "output", socket.socketpair()
    with ours, theirs, open(log, "a") as output:
        options = {"env": host.env, "cwd": host.world.project, "stdout": output, "stderr": output}
        assert subprocess.call([host.entry, script], stdin=theirs, **options) == 0
        assert log.read_text() == "notes\n124\n"
        # Something could come through a pipe, which only the relay can pass on.
        assert subprocess.call([host.entry, script], stdin=subprocess.PIPE, **options) != 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_the_entry_dies_as_the_command_did(host, number):
    assert host.run(f"kill -{number:d} $$").returncode == -number


def test_killing_the_entry_ends_the_command(host):
    host.run("true")
    process = host.start(holding("held"))
    eventually(lambda: is_held(host.world.path("held")))
    process.kill()
    eventually(lambda: not is_held(host.world.path("held")))
    assert finished(process).returncode == -signal.SIGKILL


def test_the_last_directory_is_reported_only_on_success(host):
    host.run("mkdir 'a b'; cd 'a b'; false")
    assert not host.cwd_file.exists()
    host.run("cd 'a b'")
    assert host.cwd_file.read_text() == f"{host.world.project}/a b\n"


@pytest.fixture
def deploy(host):
    """An excluded command, which shows whether it ran outside and then runs `helper`."""
    program(host.world, "~/.local/bin/deploy", "touch ~/deployed; helper; exit ${1:-0}")
    program(host.world, "~/.local/bin/helper", "echo users-helper")
    host.world.sandbox(excludedCommands=["deploy *"])
    return host.world.path("~/deployed")


def test_an_admission_lets_one_command_out_once(host, deploy):
    assert host.run("deploy 4").returncode == 4
    deploy.unlink()
    finished(host.start("deploy 4"))
    assert not deploy.exists()


def test_a_command_outside_uses_nothing_that_the_sandbox_could_write(host, deploy):
    world = host.world
    program(world, ".venv/bin/helper", "echo planted-helper")
    program(world, "~/elsewhere/helper", "echo linked-helper")
    world.path("linked").symlink_to(world.home / "elsewhere")
    world.write("activate", "echo activated")
    path = f"{world.project}/.venv/bin:.venv/bin:{world.project}/linked:{world.env['PATH']}"
    snapshot = world.write(
        "~/.claude/shell-snapshots/snapshot-bash-1.sh", f"export KEPT=yes\nexport PATH='{path}'\n"
    )
    before = f"source {snapshot} 2>/dev/null || true && . ./activate\n: && "
    options = {"PATH": path, "BASH_ENV": str(world.path("activate"))}

    inside = host.run("helper", before, **options).stdout
    assert "planted-helper" in inside and "activated" in inside
    outside = host.run("deploy 0", before, **options).stdout
    assert deploy.exists()
    assert "users-helper" in outside and "activated" not in outside
    assert "without CLAUDE_ENV_FILE" in outside


def test_a_command_outside_does_not_write_through_a_planted_link(host, deploy):
    kept = host.world.write("~/.profile", "kept")
    os.symlink(kept, host.cwd_file)
    assert host.run("deploy 0").returncode == 0
    assert deploy.exists()
    assert kept.read_text() == "kept"
    assert host.cwd_file.read_text() == f"{host.world.project}\n"


def test_a_prefix_that_commands_could_change_is_not_run_outside(host, deploy):
    prefix = program(host.world, "prefix", 'echo wrapped; exec bash -c "$1"')
    assert "wrapped" in host.run("true", PINFOLD_CHAINED_PREFIX=str(prefix)).stdout
    done = host.run("deploy 0", PINFOLD_CHAINED_PREFIX=str(prefix))
    assert deploy.exists()
    assert "wrapped" not in done.stdout and "without your shell prefix" in done.stdout
