"""Has bubblewrap make the namespaces, which last as long as their init.

Bubblewrap is used because it is the program that AppArmor profiles name. It makes none of the
policy's mounts, since it stops at 9,000 arguments and cannot change them later.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys

from sandbox_core.confine.backend import Unavailable
from sandbox_core.confine.linux import diagnosis
from sandbox_core.host.programs import system_program

_INIT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "init.py")


class Namespaces:
    """Starts bubblewrap. `host_proc` shows the host's /proc, as containers may refuse a new one."""

    def __init__(self, program: str | None, host_proc: bool) -> None:
        found = program or system_program("bwrap")
        if found is None:
            raise Unavailable(diagnosis.missing())
        info, info_end = os.pipe()
        # Not --die-with-parent, which means the parent thread. Init ends with its input instead.
        argv = [
            found, "--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc",
            "--unshare-uts", "--as-pid-1", "--cap-drop", "ALL", "--ro-bind", "/", "/",
            "--dev", "/dev", *([] if host_proc else ["--proc", "/proc"]),
            "--info-fd", str(info_end), "--", sys.executable, "-I", "-S", "-X", "utf8", _INIT,
        ]  # fmt: skip
        self.program, self._report = found, open(info, "rb")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                pass_fds=[info_end], env={}, cwd="/", start_new_session=True, bufsize=0,
            )  # fmt: skip
        except OSError as error:
            self._report.close()
            raise Unavailable(diagnosis.missing(f"{found}: {error.strerror}")) from None
        finally:
            os.close(info_end)
        assert self._process.stdin and self._process.stdout
        self._questions, self._answers = self._process.stdin, self._process.stdout

    def await_init(self) -> int:
        """Wait until init runs, and return its process number. Raises Unavailable."""
        with self._report:
            if not self._answers.read(1):
                output = self._process.communicate()[1].decode(errors="replace")
                raise Unavailable(diagnosis.refused(self.program, output))
            return int(json.load(self._report)["child-pid"])

    def alive(self) -> bool:
        return self._ask() != b""

    def busy(self) -> bool:
        return self._ask() == b"1"

    def close(self) -> None:
        if not self._questions.closed:
            self._process.communicate()
        self._report.close()

    def _ask(self) -> bytes:
        try:
            self._questions.write(b"?")
            return self._answers.read(1)
        except (OSError, ValueError):  # Init is gone, or the pipes are closed.
            return b""
