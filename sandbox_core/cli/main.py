"""Starts the `pinfold` command, and turns failures into messages."""

from __future__ import annotations

import gc
import sys
from pathlib import Path

from sandbox_core import log
from sandbox_core.policy.decision import PinfoldError, printable


def main() -> None:
    log.log_to(_log_file)
    try:
        _start(sys.argv[1:])
    except (PinfoldError, OSError) as error:
        if isinstance(error, OSError):
            log.failure("the command line failed", error)
        words = _words(error) if isinstance(error, OSError) else str(error)
        message = "\n".join(map(printable, words.removeprefix("pinfold: ").split("\n")))
        print(f"pinfold: {message}", file=sys.stderr)
        sys.exit(2)


def _log_file() -> Path:
    from sandbox_core.host.folders import Folders

    return Folders.of_user().log()


def _words(error: OSError) -> str:
    from sandbox_core.fs.faults import describe
    from sandbox_core.host.folders import Folders

    own = Folders.of_user()
    return describe(error, str(own.data), str(own.cache), ".")


def _start(words: list[str]) -> None:
    if sys.platform == "win32":
        raise PinfoldError(
            'native Windows has no sandbox that it can use. Use WSL2: run "wsl --install".'
        )
    if words[:2] == ["run", "--"] and words[2:]:
        # There is no option to parse, and a wrapper should be quick: click is a tenth of its time.
        gc.disable()
        from sandbox_core.confine.platforms import head_start
        from sandbox_core.undo import RECORDER

        head_start(RECORDER)
        from sandbox_core.cli.terminal.confined_run import run

        run(tuple(words[2:]))
    if words[:1] in (["undo"], ["redo"], ["review"]):
        gc.disable()  # They leave nothing to collect, and many files would make it slow.
    from sandbox_core.cli.verbs import pinfold

    pinfold(prog_name="pinfold")
