"""Audit entries as an OTLP ExportLogsServiceRequest, in the protocol's JSON encoding."""

from __future__ import annotations

import calendar
import getpass
import hashlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from sandbox_core.report.audit.export.cursor import Line
from sandbox_core.report.audit.scrub import scrub

_INFO, _WARN = (9, "INFO"), (13, "WARN")
_WARNINGS = ("refusal", "omitted", "unreadable")


def request(lines: Sequence[Line], project: str, dropped: int) -> bytes:
    resource: dict[str, object] = {
        "service.name": "pinfold",
        "host.name": os.uname().nodename,
        "user.name": _user(),
        "pinfold.project": scrub(project),
        "pinfold.dropped_entries": dropped or None,  # It tells the collector's owner of a gap.
    }
    records = [_record(line) for line in lines if line.data.strip()]
    logs = {
        "resource": {"attributes": _pairs(resource)},
        "scopeLogs": [{"scope": {"name": "pinfold.audit"}, "logRecords": records}],
    }
    # A file name can hold bytes that are no text, and a collector would refuse the whole request.
    return json.dumps({"resourceLogs": [logs]}, ensure_ascii=False).encode(errors="replace")


def rejected(reply: bytes) -> int:
    """How many records a collector has dropped of a request that it took."""
    try:
        return max(0, int(json.loads(reply)["partialSuccess"]["rejectedLogRecords"]))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return 0


def _record(line: Line) -> dict[str, Any]:
    try:
        entry = json.loads(line.data)
        seconds = calendar.timegm(time.strptime(entry.pop("time"), "%Y-%m-%dT%H:%M:%SZ"))
        kind = str(entry["kind"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        entry, seconds, kind = {"kind": "unreadable"}, 0, "unreadable"  # a full disk tore it
    number, severity = _WARN if kind in _WARNINGS else _INFO
    attributes = {f"pinfold.{name}": value for name, value in entry.items()}
    where = f"{line.file} {line.beginning} {line.end} ".encode()
    attributes["log.record.uid"] = hashlib.sha256(where + line.data).hexdigest()[:32]
    about = (entry.get(name) for name in ("action", "subject", "command", "grant", "target"))
    return {
        "timeUnixNano": str(seconds * 10**9),
        "observedTimeUnixNano": str(time.time_ns()),
        "severityNumber": number,
        "severityText": severity,
        "eventName": f"pinfold.{kind}",
        "body": _value(" ".join((f"{kind}:", *map(str, filter(None, about)))).removesuffix(":")),
        "attributes": _pairs(attributes),
    }


def _pairs(fields: Mapping[str, object]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(v)} for key, v in fields.items() if v is not None]


def _value(value: object) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [*map(_value, value)]}}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
    return {} if value is None else {"stringValue": str(value)}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
