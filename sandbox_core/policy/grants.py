"""What the user can say yes to for a session."""

from __future__ import annotations

from typing import Literal, NamedTuple

GrantKind = Literal["host", "read", "write"]


class Grant(NamedTuple):
    """`target` is a host entry as in `allowedDomains`, or an absolute path that holds no link."""

    kind: GrantKind
    target: str
