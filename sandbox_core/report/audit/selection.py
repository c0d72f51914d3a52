"""Chooses entries of the audit log by their session and their time."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from datetime import datetime

from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.report.audit.audit_log import DAY, Record, session_id, timestamp

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_MIN_PREFIX = 4


def parse_since(text: str) -> str:
    """Turn an age such as `2h`, or an ISO 8601 date or time, into a time in the log's form.

    A time without a zone is local. Raises ValueError.
    """
    try:
        if age := re.fullmatch(r"(\d{1,9}) ?([smhdw])", text):
            return timestamp(max(time.time() - int(age[1]) * _UNITS[age[2]], 0))
        return timestamp(max(datetime.fromisoformat(re.sub(r"Z\Z", "+00:00", text)).timestamp(), 0))
    except (ValueError, OverflowError, OSError):
        raise ValueError("give an age such as 30m, 2h or 3d, or 2026-01-31T09:00.") from None


def find_session(entries: Iterable[Record], asked: str) -> str:
    """Return the session that `asked` names: by the start of its id, or by Claude Code's id."""
    known = {str(entry.get("session")) for entry in entries}
    found = {each for each in known if each.startswith(asked) and len(asked) >= _MIN_PREFIX}
    found |= known & {session_id(asked)}
    if len(found) != 1:
        problem = "several sessions match the id" if found else "no session has the id"
        raise PinfoldError(
            f"{problem} {printable(asked[:80])} in this project's log. `pinfold log` shows the ids."
        )
    return found.pop()
