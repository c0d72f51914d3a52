"""What the user can say yes to for a session."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

GrantKind = Literal["host", "read", "write"]


@dataclass(frozen=True)
class Grant:
    """`target` is a host entry as in `allowedDomains`, or an absolute path that holds no link."""

    kind: GrantKind
    target: str
