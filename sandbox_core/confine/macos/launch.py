"""The arguments and environment that start one command under a profile."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

SANDBOX_EXEC = "/usr/bin/sandbox-exec"


def script(name: str) -> list[str]:
    """Runs a program of this package, with no site packages and nothing from the environment."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(name))]


def launch(
    profile: str, argv: Sequence[str], environ: Mapping[str, str], own_temp: str | None
) -> tuple[list[str], dict[str, str]]:
    # The loader's variables could put code into sandbox-exec before it confines itself.
    loader = [f"{name}={value}" for name, value in environ.items() if name.startswith("DYLD_")]
    variables = {name: value for name, value in environ.items() if not name.startswith("DYLD_")}
    if own_temp:
        variables["TMPDIR"] = own_temp
    # Seatbelt's "localhost" does not match the JVM's IPv4-in-IPv6 addresses.
    java = variables.get("JAVA_TOOL_OPTIONS", "")
    variables["JAVA_TOOL_OPTIONS"] = f"{java} -Djava.net.preferIPv4Stack=true".strip()
    if "GIT_SSH" not in variables:  # that names a program which may not take ssh's options
        tunnel = shlex.join(script("tunnel.py")).replace("%", "%%")
        option = shlex.quote(f"ProxyCommand={tunnel} '%h' %p")
        variables["GIT_SSH_COMMAND"] = f"{variables.get('GIT_SSH_COMMAND', 'ssh')} -o {option}"
    if "=" in argv[0]:  # env would take it for a variable
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    # env gives the usual 127 and 126 for a program that is missing or cannot be run.
    return [SANDBOX_EXEC, "-p", profile, "/usr/bin/env", "--", *loader, *argv], variables
