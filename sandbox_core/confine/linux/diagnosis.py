"""Why the sandbox, or a part of it, does not work on this machine, and the narrowest fix."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path

from sandbox_core.broker import seccomp
from sandbox_core.confine.backend import NO_DATAGRAM_SOCKETS, NO_UNIX_SOCKETS
from sandbox_core.confine.linux import landlock
from sandbox_core.fs.links import real_path
from sandbox_core.host.linux import call_numbers
from sandbox_core.host.programs import system_program

_INSTALL = {
    "apt-get": "sudo apt-get install bubblewrap",
    "dnf": "sudo dnf install bubblewrap",
    "pacman": "sudo pacman -S bubblewrap",
    "zypper": "sudo zypper install bubblewrap",
    "apk": "sudo apk add bubblewrap",
    "nixos-rebuild": "add pkgs.bubblewrap to environment.systemPackages",
}
_NO_PROC = """\
this machine, probably a container, does not let it mount a fresh /proc.
  To go on without one, set sandbox.enableWeakerNestedSandbox to true in your own settings.
  Commands then see the container's process list and command lines. The other limits hold."""
_NO_NAMESPACES = """\
this machine does not let it make user namespaces, or mount in them.
  In a container, the seccomp and AppArmor profiles must allow both. No capability is needed.
  With Docker, give it profiles that do, or else, at some cost to the container's own isolation:
  --security-opt seccomp=unconfined --security-opt apparmor=unconfined"""
NOT_TRACED = (
    "This system does not let pinfold trace commands, so a signal can fail a write with "
    '"Interrupted system call". `cd` is not affected, but a shell that enters a protected folder '
    "may not see its own first changes there. In a container, the seccomp and AppArmor profiles "
    "must allow ptrace. Nothing else may be tracing pinfold itself."
)
# AppArmor lets the namespace be made, and refuses the first privileged step inside it.
_REFUSED_INSIDE = re.compile(r"[ug]id map|setgroups|RTM_NEW")
_REFUSED = re.compile(r"namespace|Permission denied|not permitted")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


def missing(detail: str = "it is not installed") -> str:
    fix = next((line for tool, line in _INSTALL.items() if system_program(tool)), None)
    fix = fix or "install the bubblewrap package"
    return f"the sandbox needs bubblewrap, and {detail}.\n  To fix it: {fix}"


def refused(program: str, output: str, sysctls: Path = Path("/proc/sys")) -> str:
    said = " ".join(output.split()) or "it ended without a word"
    return f"bubblewrap could not start the sandbox ({said}): {_cause(program, output, sysctls)}"


def unsupported(release: str, machine: str, machines: tuple[str, ...]) -> str | None:
    if release.endswith("-Microsoft"):
        return (
            "WSL1 has no Linux kernel to sandbox with.\n"
            "  To move to WSL2, run this in Windows: wsl --set-version DISTRIBUTION 2"
        )
    if machine not in machines:
        return (
            f"the sandbox has no system call filter for {machine}.\n"
            f"  Use a machine or a virtual machine with {' or '.join(machines)}."
        )
    return None


def not_entered(error: OSError) -> str:
    return (
        f"the sandbox's mounts could not be made ({error}).\n"
        "  pinfold needs Linux 5.12 or later, a bubblewrap that is not setuid, and in a container\n"
        "  a seccomp profile that allows setns and the mount calls."
    )


def _cause(program: str, output: str, sysctls: Path) -> str:
    def value(name: str) -> str:
        path = sysctls / name.replace(".", "/")
        return path.read_text().strip() if os.access(path, os.R_OK) else ""

    if "mount proc" in output.lower():
        return _NO_PROC
    for name, wanted in (
        ("kernel.unprivileged_userns_clone", 1),
        ("user.max_user_namespaces", 999),
    ):
        if value(name) == "0":
            return (
                f"user namespaces are off.\n  To allow them: sudo sysctl -w {name}={wanted}\n"
                f"  To keep that, put {name}={wanted} in /etc/sysctl.d/60-userns.conf."
            )
    # A container sees its host's switch, but is held by a profile of its own.
    contained = any(map(os.path.exists, _CONTAINER_MARKS))
    restricted = value("kernel.apparmor_restrict_unprivileged_userns") == "1"
    if restricted and (_REFUSED_INSIDE if contained else _REFUSED).search(output):
        from sandbox_core.confine.linux import apparmor

        return apparmor.advice(real_path(program))
    if _REFUSED.search(output):
        return _NO_NAMESPACES
    return "the cause is not one that pinfold knows.\n  Check that bubblewrap is 0.6 or later."


def kernel_limits(brokered: bool) -> list[str]:
    """What this kernel cannot do, if it is an older one, and what that costs."""
    if landlock.guards_sockets():
        return []
    return [NO_DATAGRAM_SOCKETS if brokered else NO_UNIX_SOCKETS]


def foresee_broker(sandboxed: bool) -> str:
    """Why a sandbox would have no broker, or why this one has none. Empty if there is one."""
    from sandbox_core.broker.trial import try_out

    if not call_numbers.HERE:
        return "the sandbox does not run on this processor"
    if sandboxed:  # A trial would fail here in any case.
        return "" if seccomp.is_brokered() else "this sandbox could start none"
    proc = os.open("/proc", os.O_PATH)
    try:
        try_out(proc)
    except OSError as error:
        if error.filename != "seccomp":
            raise
        return _no_broker(error)[0]
    finally:
        os.close(proc)
    return ""


def broker_refused(error: OSError) -> str:
    cause, fix = _no_broker(error)
    return f"the broker cannot start: {cause}.\n  To get it back, {fix}."


def _no_broker(error: OSError) -> tuple[str, str]:
    """Why the kernel allows no broker, and what would change that."""
    if error.errno == errno.EBUSY and "microsoft" in os.uname().release.lower():
        # In those modes, WSL traps each `bind`, to open the same port in Windows.
        return (
            "WSL takes the one seccomp listener when its networkingMode is mirrored or virtioproxy",
            "set networkingMode=nat under [wsl2] in %UserProfile%\\.wslconfig, and run "
            "`wsl --shutdown`",
        )
    if error.errno == errno.EBUSY:
        return (
            "another program already receives this process's seccomp notifications",
            "start Claude Code outside that program",
        )
    if error.errno == errno.EINVAL:
        return "this kernel is older than 5.14", "upgrade the kernel"
    if error.errno == errno.EACCES:
        return (
            "it may not inspect commands, as when kernel.yama.ptrace_scope is 3",
            "set that to 1 in /etc/sysctl.d, and restart the machine",
        )
    return (
        f"this system refuses seccomp notification ({error.strerror})",
        "allow the seccomp call in the container's profile, or use another runtime",
    )
