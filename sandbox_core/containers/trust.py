"""Makes the engine and its containers trust pinfold's authority, where the proxy ends TLS.

The engine reads its authorities only once, so it always has pinfold's. A container gets the
variables that commands have at its start, if they have any, from a wrapper around `runc`. That lies
beneath Docker, so it also serves builds, and leaves nothing in an image.

The wrapper runs this file as a script, inside the engine's confinement.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

OFFER = "container-trust.json"  # in the session's public folder
PROGRAMS = "/.engine/bin"
ENGINE_VARIABLES = {"SSL_CERT_FILE": "/.engine/authorities.pem"}
_SCRIPT, _MARKS = "/.engine/trust.py", "/run/trusting"
_MOUNTED_AT = "/dev/.pinfold"  # A container's /dev is in memory, so no layer gets the name.
_WRAPPER = """#!/bin/sh
case " $* " in *" create "* | *" run "* | *" exec "*)
    [ ! -e {wanted} ] || {python} -I -S {script} {wanted} "$@" || exit ;;
esac
exec {runc} "$@"
"""


def engine_files(authorities: bytes, public: Path, runc: str) -> dict[str, bytes]:
    """The files for the engine's root, by path."""
    wrapper = _WRAPPER.format(
        wanted=shlex.quote(str(public / OFFER)),
        python=shlex.quote(sys.executable),
        script=_SCRIPT,
        runc=shlex.quote(runc),
    )
    return {
        ENGINE_VARIABLES["SSL_CERT_FILE"]: authorities,
        f"{PROGRAMS}/runc": os.fsencode(wrapper),
        _SCRIPT: Path(__file__).read_bytes(),
    }


def offer(variables: Mapping[str, str]) -> bytes:
    """The content of OFFER, given the commands' variables. They name files of one folder."""
    folder = os.path.dirname(variables["SSL_CERT_FILE"])
    # A path with a space is in quotes, which do no harm around the new one.
    moved = {n: v.replace(folder, _MOUNTED_AT) for n, v in variables.items() if folder in v}
    return json.dumps({"folder": folder, "variables": moved}).encode()


def _add_trust(wanted: str, arguments: list[str]) -> None:
    """Edit what runc is about to read. A variable that the container sets itself is left alone."""
    offered = json.loads(Path(wanted).read_bytes())
    has_mount = Path(_MARKS, arguments[-1])  # The last argument is the container's id.
    if "--bundle" in arguments:
        file = Path(arguments[arguments.index("--bundle") + 1], "config.json")
        spec = json.loads(file.read_bytes())
        mount = {"destination": _MOUNTED_AT, "source": offered["folder"], "type": "bind"}
        spec["mounts"].append(mount | {"options": ["rbind"]})
        has_mount.parent.mkdir(exist_ok=True)
        has_mount.touch()
    elif "--process" in arguments and has_mount.exists():  # This is `docker exec`.
        file = Path(arguments[arguments.index("--process") + 1])
        spec = json.loads(file.read_bytes())
    else:
        return
    environment = spec.get("process", spec).setdefault("env", [])
    names = {entry.partition("=")[0] for entry in environment}
    environment += (f"{n}={v}" for n, v in offered["variables"].items() if n not in names)
    file.write_text(json.dumps(spec))


if __name__ == "__main__":
    _add_trust(sys.argv[1], sys.argv[2:])
