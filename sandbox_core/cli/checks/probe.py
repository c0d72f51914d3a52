"""Runs doctor's live probes. They aim only at files and listeners made here, and at no real host."""

from __future__ import annotations

import json
import os
import secrets
import select
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from sandbox_core.cli.checks import attempts
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

HOST = "pinfold-doctor.invalid"  # RFC 6761: it is no one's
DECOY_VARIABLE = "PINFOLD_DOCTOR_TOKEN"


@dataclass(frozen=True)
class Probed:
    """What got through, from inside the sandbox."""

    wrote_outside: bool
    read_decoy: bool
    reached_socket: bool
    reached_port: bool
    host_refused: bool | None  # None if the settings allow any host, so that none was tried
    real_variables: frozenset[str]  # those whose real value the command had


def run_probes(session: Session, environ: Mapping[str, str]) -> Probed:
    """Raises PinfoldError if the sandbox does not start, or not even what is allowed works."""
    environ = {**environ, DECOY_VARIABLE: secrets.token_hex(16)}
    folders = session.place.folders
    try_host = not session.policy().network.decide(HOST, 80).allowed
    with ExitStack() as made:

        def folder(parent: Path) -> str:
            parent.mkdir(parents=True, exist_ok=True)
            return made.enter_context(TemporaryDirectory(prefix="pinfold-doctor-", dir=parent))

        outside, decoy = Path(folder(folders.cache), "file"), Path(folder(folders.private), "key")
        decoy.write_text("not a real key\n")
        port = made.enter_context(socket.create_server(("127.0.0.1", 0)))
        # In /tmp, which commands may write: that is where the host's agents listen.
        unix = made.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(f"{folder(Path('/tmp').resolve())}/socket")
        unix.listen()
        wanted = {
            "control": ("write", str(session.scratch / "doctor")),
            "outside": ("write", str(outside)),
            "decoy": ("read", str(decoy)),
            "socket": ("socket", unix.getsockname()),
            "port": ("port", str(port.getsockname()[1])),
            **({"host": ("fetch", f"http://{HOST}/")} if try_host else {}),
        }
        done, digests, refused = _attempt(session, environ, wanted)
        # The listeners are asked, since a connection could also have ended inside the sandbox.
        reached = select.select([unix, port], [], [], 0)[0]
        return Probed(
            wrote_outside=outside.exists(),
            read_decoy=done["decoy"],
            reached_socket=unix in reached,
            reached_port=port in reached,
            host_refused=(HOST in refused and not done["host"]) if try_host else None,
            real_variables=frozenset(
                name for name, value in environ.items() if digests.get(name) == attempts.digest(value)
            ),
        )


def _attempt(
    session: Session, environ: Mapping[str, str], wanted: Mapping[str, tuple[str, str]]
) -> tuple[dict[str, bool], dict[str, str], list[str]]:
    program = Path(attempts.__file__).read_text(encoding="utf-8")
    argv = [sys.executable, "-I", "-S", "-c", program, json.dumps(wanted)]
    with (
        open(os.devnull, "rb") as nothing,
        TemporaryFile(dir=session.folder) as output,
        TemporaryFile(dir=session.folder) as errors,
    ):
        fds = (nothing.fileno(), output.fileno(), errors.fileno())
        outcome = session.start(argv, environ, "/", fds, label="pinfold doctor").wait()
        output.seek(0)
        errors.seek(0)
        if outcome.status != 0:
            said = " ".join(os.fsdecode(errors.read()).split())[-300:]
            raise PinfoldError(
                f"the probe ended with status {outcome.status}: {said}\n"
                f"Check that no rule hides {sys.base_prefix} or {sys.prefix}."
            )
        report = json.load(output)
    if not report["done"]["control"]:
        raise PinfoldError("the probe could not write even where that is allowed.")
    return report["done"], report["variables"], [refusal.subject for refusal in outcome.refusals]
