"""What the user can say yes to for a session."""

from __future__ import annotations

import shlex
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from sandbox_core.policy.decision import ASKS_FIRST
from sandbox_core.policy.hosts import HostPattern, for_each_port
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import tilde

GrantKind = Literal["host", "read", "write", "variable", "socket", "containers"]
PATH_KINDS = ("read", "write", "socket")


class Grant(NamedTuple):
    """`target` is a host as in `allowedDomains`, a variable's name, or a path with no link.

    A grant of containers has none.
    """

    kind: GrantKind
    target: str
    read_only: bool = False  # of a host
    makes: str = ""  # "file" or "folder", for a missing path to write whose name would mislead

    @property
    def hosts(self) -> tuple[HostPattern, ...]:
        """A host's pattern for each of its ports, or nothing for another kind."""
        return for_each_port(self.target) if self.kind == "host" else ()

    @property
    def origin(self) -> Origin:
        what = self.target or self.kind
        return Origin(Scope.GRANT, f"the user's yes to {'reading ' * self.read_only}{what}")


CONTAINERS = Grant("containers", "")


def guessed_type(path: str) -> str:
    """A path that does not exist yet is taken for a file if its name has a suffix."""
    return "folder" if PurePosixPath(path).suffix in ("", ".d") else "file"


def how_to_ask(kind: str, target: str, home: str = "/", makes: str = "") -> str:
    """Return the command that asks for a grant, as a fix ends with it."""
    shown = tilde(target, home) if kind in PATH_KINDS else target
    word = "~/" + shlex.quote(shown[2:]) if shown.startswith("~/") else shlex.quote(target)
    option = f" --{makes}" if makes not in ("", guessed_type(target)) else ""
    return f"pinfold allow {kind} {word}{option}{ASKS_FIRST}"


def read_only_entries(host: str) -> list[dict[str, str]]:
    """As `sandbox.network.allow` spells it. git fetches with a POST, which changes nothing."""
    return [{"domain": host, "access": "read"}, {"domain": host, "path": "/**/git-upload-pack"}]
