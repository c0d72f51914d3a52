"""Reading one settings file, and the values at its dotted keys."""

from __future__ import annotations

import codecs
import json
import os
import stat
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from sandbox_core.fs import disk
from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.links import require_answering
from sandbox_core.policy.decision import PinfoldError, printable

MAX_BYTES = 2 * 1024 * 1024
_CHUNK = 100_000  # every tool call reads these files, and a larger buffer costs an mmap
EMPTIED = "it has become empty (to drop its settings, write {} in it)"

Settings = dict[str, Any]
Container = TypeVar("Container", dict[str, Any], list[Any])


class SettingsError(PinfoldError):
    """A settings file cannot be used."""

    def __init__(self, file: str | os.PathLike[str], cause: str, line: int | None = None) -> None:
        self.file, self.cause, self.line = os.fspath(file), cause, line
        where = self.file if line is None else f"{self.file}, line {line}"
        super().__init__(printable(f"{where}: {cause}. Correct that file and try again."))


class ShapeError(PinfoldError):
    """A key holds a value of the wrong type. `editing` adds the file's name."""


def read_settings(path: str | os.PathLike[str]) -> Settings:
    """Return the file's content, which is {} if it is absent or empty."""
    return parse_settings(read_bounded(path), path)


def _is_covered(folder: str) -> bool:
    """Whether this runs in a sandbox that hides `folder` under an empty, read-only one."""
    with suppress(OSError):
        is_shut = not stat.S_IMODE(os.stat(folder).st_mode)
        return is_shut and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
    return False


def read_bounded(path: str | os.PathLike[str]) -> bytes:
    """Return the bytes of a small regular file, which are empty if it is absent."""
    require_answering(os.fspath(path))
    try:
        # Non-blocking, or a pipe in the file's place would hang every call.
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            mode = os.fstat(fd).st_mode
            if stat.S_ISCHR(mode):  # other sandboxes put /dev/null over absent settings
                return b""
            if not stat.S_ISREG(mode):
                raise SettingsError(path, "it is not a regular file")
            data = b""
            while len(data) <= MAX_BYTES and (chunk := os.read(fd, _CHUNK)):
                data += chunk
        finally:
            os.close(fd)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise_if_fault(error, path)
        if isinstance(error, PermissionError) and _is_covered(os.path.dirname(path)):
            return b""
        raise SettingsError(path, f"it cannot be read ({error.strerror})") from None
    if len(data) > MAX_BYTES:
        raise SettingsError(path, f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def is_emptied(path: str, data: bytes) -> bool:
    """Whether the file that gave `data` is there and holds nothing, as in the middle of a save."""
    return _is_blank(data) and disk.status(path, follow=True) is not None


def _is_blank(data: bytes) -> bool:
    return not data.removeprefix(codecs.BOM_UTF8).strip()


def parse_settings(
    data: bytes, path: str | os.PathLike[str], repeated: Callable[[str], None] | None = None
) -> Settings:
    """Parse a file. If a key is written twice the last counts, and `repeated` is called."""

    def as_object(pairs: list[tuple[str, Any]]) -> Settings:
        result = dict(pairs)
        if repeated and len(result) < len(pairs):
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    repeated(key)
        return result

    if _is_blank(data):
        return {}
    if os.fspath(path).endswith(".plist"):
        data = _plist_as_json(data, path)
    try:
        settings = json.loads(data, object_pairs_hook=as_object, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON ({_mistake(error)}, column {error.colno})"
        raise SettingsError(path, cause, error.lineno) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SettingsError(path, "it is not UTF-8 text", line) from None
    except ValueError as error:
        raise SettingsError(path, f"it is not valid JSON ({error})") from None
    except RecursionError:
        raise SettingsError(path, "it is nested too deeply") from None
    if not isinstance(settings, dict):
        raise SettingsError(path, "it must hold one JSON object, in { }", 1)
    return settings


def value_at(settings: Settings, key: str) -> Any:
    """The value of a dotted key, or None."""
    value: Any = settings
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def container_at(settings: Settings, key: str, kind: type[Container]) -> Container:
    """The object or list at a dotted key, made if it is absent."""
    parent_key, _, name = key.rpartition(".")
    parent = container_at(settings, parent_key, dict) if parent_key else settings
    found = parent.setdefault(name, kind())
    if not isinstance(found, kind):
        raise ShapeError(f"{key} must be {'a list' if kind is list else 'an object'}")
    return found


def _plist_as_json(data: bytes, path: str | os.PathLike[str]) -> bytes:
    """Convert a macOS management profile, which has the same keys in a property list."""
    import plistlib

    pieces, size = [], 0
    try:
        # Piece by piece: a small binary list can name one part a billion times.
        for piece in json.JSONEncoder(default=str).iterencode(plistlib.loads(data)):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BYTES:
                break
    except Exception:  # plistlib lets through whatever its parsers raise
        raise SettingsError(path, "it is not a valid property list") from None
    if size > MAX_BYTES:
        raise SettingsError(path, f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return "".join(pieces).encode()


def _mistake(error: json.JSONDecodeError) -> str:
    """Name the mistake plainly, if it is something that JSON's looser relatives allow."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "comments are not allowed"
    if (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "a comma cannot come last"
    if after.startswith(("'", "\u201c", "\u201d")):
        return 'text goes in straight double quotes, "like this"'
    return error.msg


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
