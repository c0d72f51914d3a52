"""What the user can say yes to for a session."""

from __future__ import annotations

from typing import Literal, NamedTuple

GrantKind = Literal["host", "read", "write"]


class Grant(NamedTuple):
    """`target` is a host entry as in `allowedDomains`, or an absolute path that holds no link."""

    kind: GrantKind
    target: str
    read_only: bool = False  # of a host


def read_only_entries(host: str) -> list[dict[str, str]]:
    """As `sandbox.network.allow` spells it. git fetches with a POST, which changes nothing."""
    return [{"domain": host, "access": "read"}, {"domain": host, "path": "/**/git-upload-pack"}]
