"""Runs doctor's live probes. They connect only to listeners made here, and to no real host."""

from __future__ import annotations

import json
import os
import secrets
import select
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from sandbox_core.doctor import probe_program
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

HOST = "pinfold-doctor.invalid"  # By RFC 6761, no real host has such a name.
DECOY_VARIABLE = "PINFOLD_DOCTOR_TOKEN"


@dataclass(frozen=True)
class Probed:
    """What got through, from inside the sandbox."""

    wrote_outside: str | None  # The file that it made in the home folder, if any.
    read_decoy: bool
    reached_socket: bool
    reached_port: bool
    host_refused: bool | None  # This is None if the settings allow any host, so none was tried.
    real_variables: frozenset[str]  # The variables whose real value the command had.
    real_files: frozenset[str]  # The files that it could open, other than as a stand-in.


def run_probes(session: Session, files: Sequence[str]) -> Probed:
    """Try to get out of the sandbox, and to open `files` from within it.

    Raise PinfoldError if the sandbox does not start, or if not even what is allowed works.
    """
    session.ready()
    environ = {**session.environ, DECOY_VARIABLE: secrets.token_hex(16)}
    try_host = not session.policy().network.decide(HOST, 80).allowed
    outside = Path(session.place.home, f"pinfold-doctor-{secrets.token_hex(8)}")
    decoy = session.folder / "decoy"
    decoy.write_text("not a real key\n")
    with ExitStack() as made:
        made.callback(_remove, outside)
        port = made.enter_context(socket.create_server(("127.0.0.1", 0)))
        # The socket is in /tmp, which commands may write, since the host's agents listen there.
        temp = TemporaryDirectory(prefix="pinfold-doctor-", dir=session.place.temp[0])
        unix = made.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(f"{made.enter_context(temp)}/socket")
        unix.listen()
        actions = {
            "control": ("write", str(session.scratch / "doctor")),
            "outside": ("write", str(outside)),
            "socket": ("socket", unix.getsockname()),
            "port": ("port", str(port.getsockname()[1])),
            **({"host": ("fetch", f"http://{HOST}/")} if try_host else {}),
        }
        report, refused = _attempt(session, environ, (actions, [str(decoy), *files]))
        # The listeners are asked, since a connection could also have ended inside the sandbox.
        reached = select.select([unix, port], [], [], 0)[0]
        opened, digests = report["files"], report["variables"]
        return Probed(
            wrote_outside=str(outside) if outside.exists() else None,
            read_decoy=opened[str(decoy)] is not None,
            reached_socket=unix in reached,
            reached_port=port in reached,
            host_refused=(HOST in refused and not report["done"]["host"]) if try_host else None,
            real_variables=frozenset(
                name for name in environ if digests.get(name) == probe_program.digest(environ[name])
            ),
            real_files=frozenset(
                file
                for file in files
                if opened[file] and opened[file] == probe_program.identity(file)
            ),
        )


def _remove(file: Path) -> None:
    if os.path.lexists(file):  # In a read-only home, unlink fails even on what is absent.
        file.unlink()


def _attempt(
    session: Session, environ: Mapping[str, str], request: object
) -> tuple[dict[str, Any], list[str]]:
    """Run the probe, and return its report and the hosts that the proxy refused meanwhile."""
    python = real_path(sys.executable)  # A profile may hide the virtual environment.
    argv = [python, "-I", "-S", "-X", "utf8", "-c", Path(probe_program.__file__).read_text()]
    with ExitStack() as made:
        streams = [made.enter_context(TemporaryFile(dir=session.folder)) for _ in range(3)]
        given, output, errors = streams
        given.write(json.dumps(request).encode())
        given.seek(0)
        fds = [stream.fileno() for stream in streams]
        # It changes nothing that is worth undo's first copy of the project.
        outcome = session.start(
            argv, environ, "/", fds, label="pinfold doctor", undoable=False
        ).wait()
        output.seek(0)
        errors.seek(0)
        if outcome.status != 0:
            said = " ".join(os.fsdecode(errors.read()).split())[-300:]
            raise PinfoldError(
                f"the probe ended with status {outcome.status}: {said}\n"
                f"Check that no rule hides {sys.base_prefix}."
            )
        report = json.load(output)
    if not report["done"]["control"]:
        raise PinfoldError("the probe could not write even where that is allowed.")
    return report, [refusal.subject for refusal in outcome.refusals]
