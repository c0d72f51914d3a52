"""The name of a session's folder: Claude Code's process number, `@`, and where that number holds.

Machines and containers that share a home use the same process numbers, so the name also has the
kernel's boot and the process's namespaces. Unlike the host name, which follows the network on a
laptop, none of these can change while Claude Code runs. macOS has no namespaces, and there the
name ends at the `@`.

The hooks' scripts know only the `stem`, which is the folder's path as far as the `@`. The relay
imports this module, so it too makes do with `posix`.
"""

import posix

from sandbox_core.claude.wire import RelayError

# Claude Code sets one of these where it runs each command in a process namespace of its own.
_NESTING = (b"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB", b"SANDBOX_RUNTIME")


def session_folder(stem: str) -> str:
    """Return the session's folder, for a process that is in Claude Code's own namespaces."""
    before = stem.rpartition("@")[0]
    try:
        uts, pid = (posix.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("uts", "pid"))
    except FileNotFoundError:
        return f"{before}@"
    return f"{before}@{_boot()}-{uts}-{pid}"


def session_folder_of_command(stem: str) -> str:
    """Return the session's folder, for a command that Claude Code may have put in a sandbox.

    That sandbox has a process namespace of its own, from which Claude Code's cannot be seen. The
    rest of the name is the same there, so it is matched against the folders that exist.
    """
    own = session_folder(stem)
    may_be_nested = any(map(posix.environ.get, _NESTING)) and not own.endswith("@")
    sessions, _, name = own.rpartition("/")
    if not may_be_nested or posix.access(own, posix.F_OK) or not posix.access(sessions, posix.R_OK):
        return own
    shared = name.rpartition("-")[0] + "-"
    found = [other for other in posix.listdir(sessions) if other.startswith(shared)]
    if len(found) > 1:
        raise RelayError(
            "nothing ran: another Claude Code with this home has the same process number, and"
            " from Claude Code's own sandbox the two cannot be told apart. End one of them."
        )
    return f"{sessions}/{found[0]}" if found else own


def _boot() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
            return file.read(8).decode()
    except OSError:  # A service manager can hide /proc/sys.
        return ""
