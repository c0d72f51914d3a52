"""How the settings spell paths. The `sandbox` keys and the permission rules differ."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from sandbox_core.fs.links import plain_spelling
from sandbox_core.policy.patterns import PathPattern, escape

_DOUBTS = (
    (r"^\s|\s$", "it begins or ends with a space, which counts as part of the name"),
    (r"\$\{?[A-Za-z_]|^%\w+%", "variables are not expanded; write ~/ for the home folder"),
    (r"^~[^/]", "only ~/ is expanded"),
    (r"^[A-Za-z]:[\\/]|\\[A-Za-z]", "folders are separated by /, and \\ escapes a character"),
    (r"\{.*,.*\}", "braces are not expanded; write one entry for each name"),
)


def is_relative(text: str) -> bool:
    return not text.startswith(("/", "~/")) and text != "~"


def sandbox_path(text: str, home: str, folders: Sequence[str]) -> list[PathPattern]:
    """Read a `sandbox` key's path, a relative one under each of `folders`. Raises ValueError."""
    if not text.strip():
        raise ValueError("it is empty")
    # Python uses the other surrogates for a file name's raw bytes.
    if re.search("[\ud800-\udc7f\udd00-\udfff]", text):
        raise ValueError("it holds half of a character, which no path can")
    if text.startswith("!"):
        raise ValueError("`!` does not make an exception here; use an allowRead entry")
    if is_relative(text):
        patterns = [PathPattern.parse(folder, text) for folder in folders]
    else:
        anchor, rest = (home, text[1:]) if text.startswith("~") else ("/", text)
        patterns = [PathPattern.parse(anchor, rest)]
    return [replace(pattern, base=plain_spelling(pattern.base)) for pattern in patterns]


def denied_path(text: str, home: str, folders: Sequence[str]) -> list[PathPattern]:
    """Read a denial's path as `sandbox_path` does, and in two more ways.

    One takes brackets literally, since `app/[id]` is a common name for a folder. The other composes
    accents as a keyboard types them, which a name copied on a Mac may not have.
    """
    literal = re.sub(r"(?<!\\)\[", r"\\[", text)
    texts = dict.fromkeys((text, literal, unicodedata.normalize("NFC", literal)))
    return [pattern for each in texts for pattern in sandbox_path(each, home, folders)]


def single_path(text: str, home: str, folder: str) -> str:
    """Read a path in which no character is a wildcard. Raises ValueError."""
    return sandbox_path(escape(text), home, [folder])[0].base


def permission_path(
    text: str, home: str, source: Sequence[str], current: Sequence[str], *, denies: bool
) -> list[PathPattern]:
    """Read a permission rule's path. Raises ValueError.

    `//x` is absolute, `/x` lies under each of `source`, and `x` under each of `current`.
    """
    parse = denied_path if denies else sandbox_path
    if text.startswith("/") and not text.startswith("//"):
        return parse("." + text, home, source)
    if is_relative(text) and text and not text.startswith("!"):
        name = text.removeprefix("./").rstrip("/")
        name = name.removesuffix("/**") if denies else name
        if "/" not in name and name not in ("", ".", ".."):
            text = f"**/{name}"
    return parse(text, home, current)


def doubt(text: str) -> str | None:
    """Say why `text`, though valid, is unlikely to name what its author meant."""
    return next((why for pattern, why in _DOUBTS if re.search(pattern, text)), None)
