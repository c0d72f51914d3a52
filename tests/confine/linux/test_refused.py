"""Systems where no sandbox can start: nothing runs, and doctor has the cause and the fix."""

import os
import sys

import pytest

from tests.support.claude import CHECKOUT
from tests.support.doctor import Report
from tests.support.reduced import MODES, NO_NAMESPACES, refusing, with_bubblewrap
from tests.support.world import linux_only

CLONE = {"x86_64": 56, "aarch64": 220}.get(os.uname().machine)
CLONE_NEWUSER, MOUNT_SETATTR = 0x10000000, 442
UBUNTU = (
    "mount -t tmpfs none /proc/sys/kernel; "
    "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
)


def refusal(world):
    """What doctor says, after showing that nothing runs."""
    done = world.pinfold("run", "touch", "ran")
    assert done.returncode == 2 and not world.path("ran").exists(), done.stdout
    report = Report(world)
    assert report.failed == ["confinement", "credentials", "hosts"]
    finding = report.checks["confinement"]["findings"][0]
    assert finding["fix"].split("\n")[0] in done.stdout
    return f"{finding['message']}\n{finding['fix']}"


def on_ubuntu(world, said):
    """Its switch is on, and bubblewrap fails with the words that it has there."""
    program = world.write(world.base / "bwrap", f"#!/bin/sh\necho 'bwrap: {said}' >&2; exit 1\n")
    program.chmod(0o755)
    world.wrapper = with_bubblewrap(world, program, also=UBUNTU)
    return world


def posing(setup):
    """Starts pinfold in a Python that `setup` has changed. A prefix gets Python's own arguments."""
    start = f"import os, sys, click; {setup}; del sys.argv[1:7]"
    return [sys.executable, "-Ic", f"{start}; from sandbox_core.cli.main import main; main()"]


def uname(release, machine):
    return f"os.uname = lambda: os.uname_result(('Linux', 'pc', {release!r}, '1', {machine!r}))"


@linux_only
@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [
        (NO_NAMESPACES, "sysctl -w user.max_user_namespaces"),
        (refusing(CLONE, 1, CLONE_NEWUSER), "seccomp"),  # as Docker's default profile does
        (refusing(MOUNT_SETATTR, 38), "Linux 5.12 or later"),
        (MODES["masked-proc"], "enableWeakerNestedSandbox"),
        (posing(uname("4.4.0-19041-Microsoft", "x86_64")), "wsl --set-version"),
        (posing(uname("6.1.0", "riscv64")), "x86_64 or aarch64"),
    ],
    ids=["no-namespaces", "seccomp", "old-kernel", "masked-proc", "wsl1", "other-cpu"],
)
def test_the_cause_and_the_fix_are_named(world, wrapper, fix):
    world.wrapper = wrapper
    assert fix in refusal(world)


@linux_only
@pytest.mark.parametrize(
    "said",
    [
        "setting up uid map: Permission denied",
        "loopback: Failed RTM_NEWADDR: Operation not permitted",
    ],
)
def test_apparmor_is_answered_with_ubuntus_own_profile(world, said):
    text = refusal(on_ubuntu(world, said))
    assert "Ubuntu's" in text and "profile for bubblewrap" in text and "unconfined" not in text


@linux_only
def test_apparmor_is_not_blamed_for_another_failure(world):
    assert "AppArmor" not in refusal(on_ubuntu(world, "Unknown option --as-pid-1"))


def test_native_windows_is_pointed_to_wsl2(world):
    absent = "sys.modules.update(dict.fromkeys(('fcntl', 'pwd', 'termios')))"
    world.wrapper = posing(f"sys.platform = 'win32'; {absent}")
    for verb in (["run", "true"], ["doctor"], ["enable", "--yes"]):
        done = world.pinfold(*verb)
        assert done.returncode == 2 and "WSL2" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("system", "release"), [("MINGW64_NT-10.0", "3.4.10"), ("Linux", "4.4.0-19041-Microsoft")]
)
def test_the_installer_points_windows_and_wsl1_to_wsl2(world, system, release):
    script = f'#!/bin/sh\nif [ "$1" = -r ]; then echo {release}; else echo {system}; fi\n'
    world.write("~/.local/bin/uname", script).chmod(0o755)
    done = world.call([CHECKOUT / "install.sh"])
    assert done.returncode == 2 and "WSL2" in done.stdout
    assert not world.path("~/.local/share").exists()
