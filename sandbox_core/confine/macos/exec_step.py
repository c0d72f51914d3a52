"""The arguments and environment that start one command under a profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

SANDBOX_EXEC = "/usr/bin/sandbox-exec"


def launch(
    profile: str, argv: Sequence[str], environ: Mapping[str, str], own_temp: str | None
) -> tuple[list[str], dict[str, str]]:
    # The loader's variables could put code into sandbox-exec before it confines itself.
    loader = [f"{name}={value}" for name, value in environ.items() if name.startswith("DYLD_")]
    variables = {name: value for name, value in environ.items() if not name.startswith("DYLD_")}
    if own_temp:
        # zsh keeps here-documents under the second, which does not follow the first.
        variables |= {"TMPDIR": own_temp, "TMPPREFIX": f"{own_temp}/zsh"}
    # Seatbelt's "localhost" does not match the JVM's IPv4-in-IPv6 addresses.
    java = variables.get("JAVA_TOOL_OPTIONS", "")
    variables["JAVA_TOOL_OPTIONS"] = f"{java} -Djava.net.preferIPv4Stack=true".strip()
    if "=" in argv[0]:  # env would take it for a variable
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    # env gives the usual 127 and 126 for a program that is missing or cannot be run.
    return [SANDBOX_EXEC, "-p", profile, "/usr/bin/env", "--", *loader, *argv], variables
