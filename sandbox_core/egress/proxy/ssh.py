"""What ssh needs to work in the sandbox."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from sandbox_core.fs.links import real_path
from sandbox_core.log import logged

SYSTEM_CONFIG = "/etc/ssh/ssh_config"
# It matches only the Include lines in which ssh would expand nothing.
_INCLUDE = re.compile(r"(?im)^[ \t]*include[ \t=]+([^\n#~%$]+)(#.*)?$")
_DEEPEST = 16  # as in ssh
_MOST_BYTES = 1 << 20
# GIT_SSH_COMMAND overrides the user's core.sshCommand, so it has to run that itself.
_CONFIGURED = """sh -c 'eval "$(git config core.sshCommand || echo ssh)" \\"\\$@\\"' ssh"""


def git_variables(environ: Mapping[str, str], public: Path, *, by_proxy: bool) -> dict[str, str]:
    """Return GIT_SSH_COMMAND, if git's ssh needs options to work in the sandbox.

    `by_proxy` says that no network namespace catches ssh, so it has to be told about the proxy.
    """
    configs = (f"{environ.get('HOME')}/.ssh/config", SYSTEM_CONFIG)
    if not by_proxy and not any("controlpath" in _read(path).lower() for path in configs):
        return {}
    program = environ.get("GIT_SSH")
    ssh = environ.get("GIT_SSH_COMMAND") or (shlex.quote(program) if program else _CONFIGURED)
    # ssh gives up if it cannot make the socket for sharing a connection.
    options = ["ControlPath=none"]
    if by_proxy:
        connector = public / "connector.py"
        connector.write_bytes(Path(__file__).with_name(connector.name).read_bytes())
        # This uses the real interpreter, since a profile may hide the virtual environment.
        command = shlex.join([real_path(sys.executable), "-I", "-S", "-X", "utf8", str(connector)])
        options.append(f"ProxyCommand={command.replace('%', '%%')} '%h' %p")
    return {"GIT_SSH_COMMAND": " -o ".join([ssh, *map(shlex.quote, options)])}


def write_system_config(public: Path) -> dict[str, Path]:
    """Write copies of ssh's system configuration, and return the one to show in its place.

    In a user namespace root's files seem to be nobody's, and ssh stops at an included file with
    such an owner. The copies are the user's.
    """
    numbers = count()

    def copy(text: str, depth: int) -> Path:
        def include(line: re.Match[str]) -> str:
            words = (quoted or bare for quoted, bare in re.findall(r'"(.*?)"|(\S+)', line[1]))
            patterns = (os.path.join(os.path.dirname(SYSTEM_CONFIG), word) for word in words)
            found = (path for pattern in patterns for path in sorted(glob.glob(pattern)))
            return "".join(f'Include "{copy(_read(path), depth + 1)}"\n' for path in found)

        file = public / f"ssh_config.{next(numbers)}"
        file.touch(0o600)
        text = _INCLUDE.sub(include, text) if depth < _DEEPEST else text
        file.write_bytes(os.fsencode(text))
        return file

    shown = copy(_read(SYSTEM_CONFIG), 0)
    return {SYSTEM_CONFIG: shown} if next(numbers) > 1 else {}


def _read(path: str) -> str:
    if os.path.isfile(path):
        with logged(OSError), open(path, "rb") as file:
            return os.fsdecode(file.read(_MOST_BYTES))
    return ""
