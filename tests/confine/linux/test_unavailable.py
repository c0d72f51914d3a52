"""Where the sandbox cannot start, nothing runs, and the message has the cause and the fix."""

import errno
import os
import subprocess

import pytest

from sandbox_core.confine.backend import Unavailable
from sandbox_core.confine.linux import apparmor, diagnosis
from sandbox_core.session.apply import probe
from tests.support.reduced import MODES, NO_NAMESPACES, prepared
from tests.support.world import linux_only

BROKEN = prepared('mount --bind /dev/null "$(command -v bwrap)"')


@linux_only
@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [
        (BROKEN, "bubblewrap"),
        (NO_NAMESPACES, "sysctl -w user.max_user_namespaces"),
        (MODES["masked-proc"], "enableWeakerNestedSandbox"),
    ],
)
def test_nothing_runs_unless_the_user_has_chosen_that(world, wrapper, fix):
    world.wrapper = wrapper
    refused = world.pinfold("run", "touch", "ran")
    assert refused.returncode == 2
    assert fix in refused.stdout
    assert not world.path("ran").exists()
    world.sandbox("user", failIfUnavailable=False)
    assert "WITHOUT a sandbox" in world.pinfold("run", "touch", "ran").stdout
    assert world.path("ran").exists()


@linux_only
def test_a_bubblewrap_in_the_project_is_never_run(world):
    world.write("bin/bwrap", "#!/bin/sh\ntouch ~/planted\n").chmod(0o755)
    world.run("true", env={"PATH": f"{world.project}/bin:{world.env['PATH']}"})
    assert not world.path("~/planted").exists()


def test_apparmor_is_blamed_only_while_it_restricts(tmp_path):
    (tmp_path / "kernel").mkdir()
    switch = tmp_path / "kernel/apparmor_restrict_unprivileged_userns"
    said = "bwrap: setting up uid map: Permission denied"
    switch.write_text("0\n")
    assert "apparmor_parser" not in diagnosis.refused("/usr/bin/bwrap", said, tmp_path)
    switch.write_text("1\n")
    assert "bwrap-userns-restrict" in diagnosis.refused("/usr/bin/bwrap", said, tmp_path)
    assert "and not /opt/bwrap" in diagnosis.refused("/opt/bwrap", said, tmp_path)


def test_ubuntus_profile_is_installed_only_where_it_is_missing(tmp_path):
    assert "install apparmor-profiles" in apparmor.advice("/usr/bin/bwrap", tmp_path)
    (tmp_path / "bwrap-userns-restrict").write_text("profile bwrap /usr/bin/bwrap flags=() {\n")
    (tmp_path / "flatpak").write_text("profile flatpak /usr/bin/flatpak {\n  /usr/bin/bwrap ix,\n")
    steps = apparmor.advice("/usr/bin/bwrap", tmp_path).split("\n    ")[1:]
    assert steps == [f"sudo apparmor_parser -r {tmp_path}/bwrap-userns-restrict"]
    assert apparmor.leftover(tmp_path) is None


@pytest.mark.parametrize("name", ["bwrap-pinfold", "another-tools"])
def test_a_profile_that_collides_with_ubuntus_is_to_be_removed(tmp_path, name):
    (tmp_path / name).write_text(f"profile {name} /usr/bin/bwrap flags=(unconfined) {{\n}}\n")
    assert bool(apparmor.leftover(tmp_path)) == (name == "bwrap-pinfold")
    (tmp_path / "bwrap-userns-restrict").touch()
    for fix in (apparmor.leftover(tmp_path)[1], apparmor.advice("/usr/bin/bwrap", tmp_path)):
        assert (
            fix.index(f"-R {tmp_path}/{name}")
            < fix.index(f"rm {tmp_path}/{name}")
            < fix.index("-r ")
        )


@pytest.mark.parametrize("release", ["6.6.87.2-microsoft-standard-WSL2", "6.8.0-generic"])
def test_a_taken_listener_names_the_networking_mode_on_wsl2(monkeypatch, release):
    monkeypatch.setattr(
        os, "uname", lambda: os.uname_result(("Linux", "pc", release, "1", "x86_64"))
    )
    cause = diagnosis.broker_refused(OSError(errno.EBUSY, "busy"))
    assert ("networkingMode=nat" in cause) == ("WSL2" in release)


def test_wsl1_is_pointed_to_wsl2():
    assert "WSL2" in diagnosis.unsupported("4.4.0-19041-Microsoft", "x86_64", ("x86_64",))
    assert not diagnosis.unsupported("5.15.153.1-microsoft-standard-WSL2", "x86_64", ("x86_64",))


def test_the_probe_catches_a_backend_that_confines_nothing(tmp_path):
    class Open:
        def spawn(self, argv, environ, cwd, fds):
            return subprocess.Popen(argv, env=environ, cwd=cwd, stdout=fds[1], stderr=fds[2])

    for name in ("public", "scratch"):
        (tmp_path / name).mkdir()
    with pytest.raises(Unavailable, match="a write outside its folders succeeded"):
        probe(Open(), tmp_path)
