"""The process that holds one Claude Code session's policy, sandbox, proxy and secrets.

launch.py starts it. It ends when Claude Code does, however that ends.
"""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core import log
from sandbox_core.claude import client_process
from sandbox_core.claude.client_settings import with_given_settings
from sandbox_core.claude.supervisor.session_folder import SessionFolder
from sandbox_core.confine.platforms import drop_head_start, head_start
from sandbox_core.fs.faults import describe
from sandbox_core.fs.links import real_path
from sandbox_core.host import client_version
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import remove_folder
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.undo import RECORDER

if TYPE_CHECKING:
    from sandbox_core.claude.tools.own_commands import Proposer

_CLOSING_SECONDS = 4
_HEAD_START_SECONDS = 10  # A session that has not taken its sandbox by then may never need one.
_M_ARENA_MAX = -8


def main(propose: Proposer, path: str, start: str, lock: str, listening: str) -> None:
    """Serve the session in the folder `path`. `lock` and `listening` are inherited descriptors."""
    gc.disable()  # Claude Code waits for these imports, and they leave nothing to collect.
    _share_one_heap()
    listener = socket.socket(fileno=int(listening))
    listener.set_inheritable(False)
    _close_all_but(int(lock), listener.fileno())
    os.set_inheritable(int(lock), False)

    folder = SessionFolder(Path(real_path(path)))
    known_as = client_process.identity(folder.pid)
    if known_as is None:
        raise PinfoldError(f"Claude Code's process, number {folder.pid}, is not running.")
    environ = client_process.full_environment(folder.pid)
    # Other processes do these two things while this one loads the rest of its code.
    version = ThreadPoolExecutor(1).submit(client_version.running_version, folder.pid, environ)
    head_start(RECORDER)
    from sandbox_core.claude.supervisor.server import Supervisor

    place = Place.find(folder.claim(known_as, start), environ, _config_dir(environ))
    # The hooks found pinfold by the prefix, which holds even if XDG_DATA_HOME has changed.
    data = Path(real_path(Path(path).parents[2]))
    place = replace(place, folders=replace(place.folders, data=data))
    place = with_given_settings(place, client_process.arguments(folder.pid), folder.session)
    log.log_to(place.folders.log)
    log.info("a supervisor starts, for Claude Code's process %d", folder.pid)

    server = Supervisor(place, environ, folder, version.result(), propose)
    gc.freeze()  # What is loaded now stays, so no call should pause to scan it.
    gc.enable()
    threading.Thread(target=server.serve_forever, args=(listener,), daemon=True).start()
    unused = threading.Timer(_HEAD_START_SECONDS, drop_head_start)
    unused.daemon = True
    unused.start()
    folder.remove_stale_neighbours()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        client_process.wait_for_end(folder.pid, known_as)

    # After a SIGTERM, Claude Code may still run, and its next supervisor then needs the folder.
    is_over = client_process.identity(folder.pid) != known_as
    log.info("the supervisor %s", "ends" if is_over else "gives way to another")
    signal.alarm(_CLOSING_SECONDS)  # Exiting ends every sandboxed process, even if closing hangs.
    try:
        server.session.stop()
        with logged(PinfoldError, OSError):
            server.hooks.close()
        if is_over:
            server.gate.close()
        server.session.close()
    finally:
        if is_over:
            remove_folder(folder.path)
        os._exit(0)


def _config_dir(environ: dict[str, str]) -> str | None:
    """Return the user's settings folder, if it is not the usual one.

    The environment scrub hides CLAUDE_CONFIG_DIR, but the plugin's data folder is inside it.
    """
    inferred = environ.get("CLAUDE_PLUGIN_DATA", "").rpartition("/plugins/data/")[0]
    scrubbed = environ.get("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB")
    return environ.get("CLAUDE_CONFIG_DIR") or (inferred if scrubbed else None)


def _share_one_heap() -> None:
    """Keep glibc from giving threads heaps of their own, each of which would keep its peak."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def _close_all_but(*kept: int) -> None:
    """Close inherited descriptors, since the starter may be waiting for a pipe to close."""
    for fd in map(int, os.listdir("/dev/fd")):
        if fd > 2 and fd not in kept:
            with logged(OSError):
                os.close(fd)


def run(propose: Proposer) -> None:
    """Serve the session that the command line names. `propose` answers pinfold's own commands."""
    try:
        main(propose, *sys.argv[1:])
    except (PinfoldError, OSError) as error:
        # The relay reads this as soon as the socket closes, which is when the error is let go.
        print(*describe(error, sys.argv[1]).split(), file=sys.stderr, flush=True)
        sys.exit(1)
