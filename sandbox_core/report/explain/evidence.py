"""Reads a command's output for the kernel's errors, and for what each was about.

The output is the sandbox's own text. It only chooses what the policy is asked.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

MAX_COMPLAINTS = 12
_MAX_LINE = 1000
_MAX_PATHS = 6
_ERRORS = {
    "EROFS": "read-only file system",
    "EBUSY": "resource busy",
    "EACCES": "permission denied",
    "EPERM": "operation not permitted",
    "ENOENT": "no such file or directory",
    "ECONNREFUSED": "connection refused",
}
_ALSO = {"couldn't connect to server": "ECONNREFUSED", "could not connect to": "ECONNREFUSED"}
_NAMES = {**{n.lower(): n for n in _ERRORS}, **{w: n for n, w in _ERRORS.items()}, **_ALSO}
_ANY = re.compile("|".join(_NAMES))
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018\u201c]([^'"`\u2019\u201d]+)['"`\u2019\u201d]""")
_ABSOLUTE = re.compile(r"""(?<![\w.:/~-])~?/[^\s'"`:,()\[\]<>]+""")
_PROSE = re.compile(r"(cannot|can't|could not|couldn't|failed to|unable to) ", re.IGNORECASE)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{0,3}(?:\(\S+\), )?(?:port\W)?(\d{1,5})")


def complaints(output: str) -> list[tuple[str, str]]:
    """The last errors, each as its name and its line. The line before may hold the path."""
    if not _ANY.search(output.lower()):
        return []
    found: dict[tuple[str, str], None] = {}
    earlier: list[str] = []
    for line in filter(None, (line.strip()[:_MAX_LINE] for line in output.splitlines())):
        # ssh's own hint is narrower than opening the folder that holds its keys.
        if (error := _ANY.search(line.lower())) and not line.startswith("unix_listener:"):
            alone = error.start() == 0 and "/" not in line  # as under Rust's "Caused by:"
            found[_NAMES[error[0]], ": ".join((*earlier, line)) if alone else line] = None
        earlier = [*earlier[-1:], line]
    return list(found)[-MAX_COMPLAINTS:]


def paths_in(line: str, exists: Callable[[str], bool] = lambda _: False) -> list[str]:
    """The surest reading that finds any: quoted text, an absolute path, or `NAME: error`."""
    quoted: list[str] = _QUOTED.findall(line)
    before = _before_the_error(line, exists)
    whole = [text for text in before if text.startswith("/")]  # it may hold a space
    absolute = [path.rstrip(".") for path in _ABSOLUTE.findall(line.partition(": ")[2] or line)]
    return (quoted or whole or absolute or before)[-_MAX_PATHS:]


def local_ports_in(line: str) -> Iterator[int]:
    return (port for port in map(int, _LOCAL_PORT.findall(line)) if 0 < port < 65536)


def _before_the_error(line: str, exists: Callable[[str], bool]) -> list[str]:
    fields = line.split(": ")
    at = next((i for i, field in enumerate(fields) if _ANY.search(field.lower())), 0)
    if at == 1 and len(fields) == 3 and fields[0].startswith("zsh"):
        return [fields[2]]
    if at == 0:
        return []
    name = fields[at - 1]
    if name.startswith("/") or (fields[0].endswith("sh") and not _PROSE.match(name)):
        return [name]  # a shell gives the name alone
    # Words may come before the name, which may hold spaces itself.
    words = name.split(" ")
    endings = (" ".join(words[start:]) for start in range(len(words)))
    return [next(filter(exists, endings), words[-1] if _PROSE.match(name) else name)]
