"""Starts the `pinfold` command, for the console script and for `python -m sandbox_core`."""

import os
import sys


def main() -> None:
    # File names are UTF-8 in all of pinfold, as they are in Claude Code, whatever the locale. The
    # mode can only be chosen as Python starts. PYTHONUTF8 would do too, but commands inherit it.
    if not sys.flags.utf8_mode:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    from sandbox_core.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
