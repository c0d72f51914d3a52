"""Writes and reads a project's audit log: JSON Lines, in numbered files of one day each.

Sessions share the files without a lock. An entry is one `write` in append mode, and a full file is
never renamed: the next one is opened instead.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.audit.scrub import HiddenValues, scrub
from sandbox_core.report.mailbox import Mailbox, Topic

VERSION = 1
FILE_BYTES = 2 << 20
TOTAL_BYTES = 32 << 20
# Sandboxed code makes connections at will. Unlimited, it could push all history out of the log.
CONNECTIONS_PER_MINUTE = 200
DAY = 86400
_MAX_ITEMS = 100  # A list in an entry is cut to this many.

Kind = Literal[
    "command", "exit", "edit", "refusal", "grant", "revocation", "connection", "traffic",
    "held", "accept", "reject", "undo", "redo", "omitted", "container",
]  # fmt: skip
Record = dict[str, Any]


def log_files(folder: Path) -> list[Path]:
    """The files of the log in a project's state folder, oldest first."""
    return sorted(folder.glob("audit/????-??-??." + "[0-9]" * 6 + ".jsonl"))


def timestamp(seconds: float) -> str:
    """An entry's time. It is in UTC, so that text order is time order."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def session_id(identity: str) -> str:
    """The id that the log and undo give the conversation that Claude Code knows as `identity`."""
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]


def new_call_id() -> str:
    """An id for a command or an edit, by which `pinfold undo --id` knows it too."""
    return os.urandom(4).hex()


def record_decided(place: Place, kind: Kind, **fields: object) -> tuple[str, ...]:
    """Logs what the user has decided, such as an undo. That belongs to no session.

    Returns the lines that tell the user of a failure to write.
    """
    mailbox = Mailbox()
    audit = AuditLog(place.folders.project_state(place.root), mailbox, str)
    audit.record(kind, **fields)
    audit.close()
    return mailbox.take(Topic.RESULT)


def carry_out_and_log(place: Place, proposal: Proposal) -> tuple[int, str]:
    """Carries out a proposal, and logs it if it accepts or rejects held changes."""
    status, text = proposal.carry_out()
    if proposal.decides:
        kind, paths = proposal.decides
        text = "\n".join((text, *record_decided(place, kind, paths=paths, complete=not status)))
    return status, text


class AuditLog:
    """Writes one session's entries. Thread-safe. A failure to write is posted, and never raised."""

    def __init__(
        self,
        folder: Path,
        mailbox: Mailbox,
        redact: Callable[[str], str],
        environ: Mapping[str, str] | None = None,
        *,
        session: Callable[[], str] = str,
        on_entry: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`redact` removes masked secrets, and `environ` holds the values of hidden variables.

        `session` returns the session's id, and must not wait.
        """
        # Entries are kept this long. Until the settings have been read, age removes none.
        self.days: int | None = None
        self._hidden = HiddenValues(environ or {})
        self._on_entry = on_entry
        self._folder, self._mailbox = folder, mailbox
        self._redact = redact
        self._clock = clock
        self._session = session
        self._lock = threading.Lock()
        self._fd: int | None = None
        self._day = ""
        self._minute = 0
        self._seen: Counter[tuple[Decision, object]] = Counter()  # The second is a refusal's call.
        self._omitted = 0

    def follow(self, settings: Policy) -> None:
        """Takes over how long entries are kept, and which variables' values are secret."""
        self.days = settings.audit_days
        self._hidden.follow(settings.variables)

    def record(self, kind: Kind, **fields: object) -> None:
        entry = {name: self._cleaned(value) for name, value in fields.items()}
        now = self._clock()
        head = {"v": VERSION, "time": timestamp(now), "session": self._session(), "kind": kind}
        line = json.dumps({**head, **entry}).encode() + b"\n"
        with self._lock:
            try:
                self._append(line, now)
            except OSError as error:
                note = (
                    f"pinfold: the audit log in {self._folder / 'audit'} is missing entries: "
                    f"{error.strerror}. Commands are still confined."
                )
                self._mailbox.post(Topic.RESULT, printable(note))
        self._on_entry()

    def ended(self, call: str, command: str, status: int) -> None:
        """Log a command's exit status. A success is left out, so that it costs no second entry."""
        if status:
            self.record(
                "exit", call=call, command=command, status=status if status > 0 else 128 - status
            )

    def decision(self, decision: Decision, **more: object) -> None:
        """Log a refusal or a connection. A connection's repeats are counted, a minute at a time."""
        if decision.action not in ("reach", "send"):
            if not decision.allowed:
                self._record_decision(decision, 1, **more)
            return
        if (minute := int(self._clock() // 60)) != self._minute:
            self._minute = minute
            self._record_repeats()
        # A review marks each call that was refused, so each has an entry of its own.
        key = decision, "" if decision.allowed else more.get("call", "")
        with self._lock:
            if key not in self._seen and len(self._seen) >= CONNECTIONS_PER_MINUTE:
                self._omitted += 1
                return
            self._seen[key] += 1
            first = self._seen[key] == 1
        if first:
            self._record_decision(decision, 1, **more)

    def close(self) -> None:
        self._record_repeats()
        with self._lock:
            self._release()

    def clean(self, text: str) -> str:
        """`text` as it may be stored."""
        return scrub(self.without_known_secrets(text))

    def without_known_secrets(self, text: str) -> str:
        """`text` without the masked secrets and the values of the hidden variables."""
        return self._hidden.redact(self._redact(text))

    def _record_decision(self, decision: Decision, count: int, **more: object) -> None:
        if decision.action == "send":
            method, _, url = decision.subject.partition(" ")
            more |= {"method": method, "path": "".join(url.partition("/")[1:])}
        self.record(
            "connection" if decision.allowed else "refusal",
            action=decision.action,
            subject=decision.subject,
            reason=decision.reason,
            rule=decision.origin and str(decision.origin),
            count=count,
            **more,
        )

    def _record_repeats(self) -> None:
        with self._lock:
            seen, self._seen = self._seen, Counter()
            omitted, self._omitted = self._omitted, 0
        for (decision, call), count in seen.items():
            if count > 1:
                self._record_decision(decision, count - 1, call=call)
        if omitted:
            reason = f"more than {CONNECTIONS_PER_MINUTE} different connections in a minute"
            self.record("omitted", reason=reason, count=omitted)

    def _cleaned(self, value: object) -> object:
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, list | tuple):
            return [self._cleaned(item) for item in value[:_MAX_ITEMS]]
        if isinstance(value, Mapping):
            return {str(name): self._cleaned(item) for name, item in value.items()}
        return self.clean(str(value))

    def _append(self, line: bytes, now: float) -> None:
        day = timestamp(now)[:10]
        if self._fd is not None:
            status = os.fstat(self._fd)
            if day != self._day or status.st_size >= FILE_BYTES or not status.st_nlink:
                self._release()
        if self._fd is None:
            self._prune(now)
            self._fd, self._day = self._open(day), day
        size = os.fstat(self._fd).st_size
        if size and os.pread(self._fd, 1, size - 1) != b"\n":
            line = b"\n" + line  # a full disk tore the last entry
        if (written := os.write(self._fd, line)) < len(line):
            os.write(self._fd, line[written:])  # raises the cause

    def _open(self, day: str) -> int:
        # One by one, since `parents=True` would leave the folders above open to other users.
        for folder in (*reversed(self._folder.parents), self._folder, self._folder / "audit"):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        today = [file for file in log_files(self._folder) if file.name.startswith(day)]
        number = (
            int(today[-1].name.split(".")[1]) + (_size(today[-1]) >= FILE_BYTES) if today else 0
        )
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        return os.open(self._folder / "audit" / f"{day}.{number:06}.jsonl", flags, 0o600)

    def _prune(self, now: float) -> None:
        oldest = "" if self.days is None else timestamp(max(now - self.days * DAY, 0))[:10]
        total = FILE_BYTES  # room for the file about to be opened
        for file in reversed(log_files(self._folder)):
            total += _size(file)
            if file.name < oldest or total > TOTAL_BYTES:
                file.unlink(missing_ok=True)

    def _release(self) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            os.close(fd)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:  # another session pruned it
        return 0


class History:
    """Reads a log. It remembers how far, so that it can follow one that sessions still write."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[tuple[Path, bytes], int] = {}
        self.unreadable = 0  # lines that are torn, or of another version
        self.unfinished = 0  # This many files ended in the middle of a line, when last read.

    def unread(self) -> Iterator[Record]:
        """The entries added since the last call, oldest first."""
        self.unfinished = 0
        for file in log_files(self._folder):
            for line in self._lines(file):
                if (record := _parse(line)) is not None:
                    yield record
                elif line.strip():
                    self.unreadable += 1

    def _lines(self, file: Path) -> Iterator[bytes]:
        try:
            stream = file.open("rb")
        except FileNotFoundError:  # a session pruned it
            return
        with stream:
            key = (file, stream.readline())  # a file that was deleted and begun anew is another
            stream.seek(self._offsets.setdefault(key, 0))
            for line in stream:
                if not line.endswith(b"\n"):  # It is still being written, or was cut short.
                    self.unfinished += 1
                    return
                self._offsets[key] += len(line)
                yield line


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.get("v") != VERSION:
        return None
    return record if all(isinstance(record.get(key), str) for key in ("time", "kind")) else None
