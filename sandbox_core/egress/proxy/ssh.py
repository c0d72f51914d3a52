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
_INCLUDE = re.compile(r"(?im)^[ \t]*include[ \t=]+([^\n#~%$]+)(#.*)?$")  # of plain paths
_DEEPEST = 16  # as in ssh
_MOST_BYTES = 1 << 20
# The variable overrides the user's core.sshCommand, so it has to run that itself.
_CONFIGURED = """sh -c 'eval "$(git config core.sshCommand || echo ssh)" \\"\\$@\\"' ssh"""


def git_variables(environ: Mapping[str, str], public: Path, *, by_proxy: bool) -> dict[str, str]:
    """`by_proxy`: there is no namespace to catch ssh in, so it has to be told about the proxy."""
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
        # The interpreter behind the virtual environment, which a profile may hide.
        command = shlex.join([real_path(sys.executable), "-I", "-S", "-X", "utf8", str(connector)])
        options.append(f"ProxyCommand={command.replace('%', '%%')} '%h' %p")
    return {"GIT_SSH_COMMAND": " -o ".join([ssh, *map(shlex.quote, options)])}


def write_system_config(public: Path) -> dict[str, Path]:
    """What the sandbox should see at each path.

    In a user namespace root's files seem to be nobody's, and ssh stops at an included file with
    such an owner. So the system's configuration is shown with copies that are the user's.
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
