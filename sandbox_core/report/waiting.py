"""The requests that nobody was there to answer, kept until the user settles them.

Each is a file in the project's private folder. So it outlives its session, and sessions can add
and remove requests without a lock.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import atomic
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import printable
from sandbox_core.policy.grants import CONTAINERS, Grant
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.audit_log import DAY, timestamp
from sandbox_core.report.explain.resources import decide_socket, decide_variable

VERSION = 1
MAX_WAITING = 100  # Sandboxed code can name new hosts at will.
_MAX_WHAT = 500
_VERBS = {
    "host": "reach",
    "read": "read",
    "write": "write",
    "variable": "see the variable",
    "socket": "connect to",
}


class Wish(NamedTuple):
    """What a question asks the user for. Two questions with the same `what` are one request."""

    what: str  # It completes "Claude asked to", as in "reach api.example.com".
    # The words after `pinfold` that say yes later. There are none if a yes covers only one call.
    arguments: tuple[str, ...] = ()
    grant: Grant | None = None

    @classmethod
    def for_grant(cls, grant: Grant, home: str) -> Wish:
        if grant == CONTAINERS:
            return cls("run containers", ("allow", grant.kind, "--save"), grant)
        verb = _VERBS.get(grant.kind, "use")
        what = f"{'read from' if grant.read_only else verb} {tilde(grant.target, home)}"
        # Only a saved grant can be given once the session has ended.
        options = (
            *["--read-only"] * grant.read_only,
            *[f"--{grant.makes}"] * bool(grant.makes),
            "--save",
        )
        return cls(what, ("allow", grant.kind, grant.target, *options), grant)

    @property
    def id(self) -> str:
        return hashlib.sha256(self.what.encode(errors="surrogatepass")).hexdigest()[:8]


class WaitingRequest(NamedTuple):
    """A request as it is shown to the user. A command may have chosen any of its text."""

    id: str
    time: str  # When it was last made, in the audit log's form.
    what: str
    arguments: tuple[str, ...]  # The words after `pinfold` that settle it.

    @property
    def command(self) -> str:
        return printable(shlex.join(("pinfold", *self.arguments)))


class WaitingList:
    """One project's waiting requests. Any thread or process may use it."""

    def __init__(self, place: Place) -> None:
        self._folders = place.folders
        self._folder = place.folders.project_state(place.root) / "waiting"

    def add(self, wish: Wish, shown: str) -> bool:
        """Keep `wish` under the words `shown`, which hold no secret. Return whether it was kept."""
        file = self._file(wish.id)
        if not file.exists() and len(self._files()) >= MAX_WAITING:
            return False
        what = shown if len(shown) <= _MAX_WHAT else f"{shown[:_MAX_WHAT]}…"
        record: dict[str, object] = {"version": VERSION, "time": timestamp(time.time())}
        record |= {"what": what, "arguments": wish.arguments, "grant": wish.grant}
        with logged(OSError):
            self._folders.make_private(self._folder)
            atomic.replace(file, json.dumps(record).encode(), 0o600)
            return True
        return False

    def settle(self, request_id: str) -> None:
        """Remove a request, if it is there."""
        with logged(OSError):
            self._file(request_id).unlink(missing_ok=True)

    def requests(self, policy: Policy) -> list[WaitingRequest]:
        """Return what still waits, oldest first.

        It removes each request that `policy` has settled, or that is older than the audit log.
        """
        found, oldest = [], timestamp(max(time.time() - policy.audit_days * DAY, 0))
        for file in self._files():
            with logged(OSError, ValueError, KeyError, TypeError):
                record = json.loads(file.read_bytes())
                if record["version"] != VERSION:
                    continue
                grant = record["grant"] and Grant(*record["grant"])
                if record["time"] < oldest or (grant and _is_settled(grant, policy)):
                    self.settle(file.stem)
                    continue
                arguments = tuple(map(str, record["arguments"])) or ("dismiss", file.stem)
                what = printable(str(record["what"]))
                found.append(WaitingRequest(file.stem, record["time"], what, arguments))
        return sorted(found, key=lambda request: (request.time, request.what))

    def _file(self, request_id: str) -> Path:
        return self._folder / f"{request_id}.json"

    def _files(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return [file for file in self._folder.iterdir() if file.suffix == ".json"]
        return []


def _is_settled(grant: Grant, policy: Policy) -> bool:
    """Return whether the policy opens the target by now, or denies the host."""
    if grant.kind == "host":
        return all(_is_host_settled(pattern, grant.read_only, policy) for pattern in grant.hosts)
    if grant == CONTAINERS:
        return policy.containers
    if grant.kind == "variable":
        return decide_variable(policy, grant.target, None).allowed
    if grant.kind == "socket":
        return decide_socket(policy, grant.target).allowed
    if grant.kind == "write":  # A listed folder that is missing still has to be made.
        return policy.files.write(grant.target).allowed and os.path.lexists(grant.target)
    return grant.kind == "read" and policy.files.read(grant.target).allowed


def _is_host_settled(pattern: HostPattern, read_only: bool, policy: Policy) -> bool:
    rules, host, port = policy.network, pattern.host.replace("*", "any"), pattern.port or 443
    is_enough = read_only or not rules.narrowed_by(host, port)
    return bool(rules.denial(host, port)) or (rules.decide(host, port).allowed and is_enough)
