"""Reads and writes git's configuration files. git handles any that is not plainly written."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from sandbox_core.git.process import GitError, git

# A key can have several values. None stands for one with no `=`, which means true.
Values = tuple[str | None, ...]
Settings = Mapping[str, Values]
_USUAL_SIZE = 8192
_MAX_LISTING = 64 << 20
_UNUSUAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SECTION = re.compile(r'\[([A-Za-z0-9-]+)(?: "([^"\\]*)")?\]')
_ENTRY = re.compile(
    r'([A-Za-z][A-Za-z0-9-]*)(?:[ \t]*=[ \t]*(?![ \t])(?:"([^"\\]*)"|([^"\\#;\t]*)))?'
)


def parse(data: bytes) -> Settings:
    """The keys and values of a file, without its includes. Raises GitError if git refuses it."""
    return (_parse_usual if len(data) <= _USUAL_SIZE else _parse_large)(data)


def parse_plain(data: bytes) -> Settings | None:
    """Parse without starting git. Returns None wherever there is room for two readings."""
    text, prefix = os.fsdecode(data), ""
    if _UNUSUAL.search(text):
        return None
    found: dict[str, list[str | None]] = {}
    for line in text.split("\n"):
        if not (bare := line.strip(" \t")) or bare[0] in "#;":
            continue
        if section := _SECTION.fullmatch(bare):
            prefix = section[1].lower() + ("." if section[2] is None else f".{section[2]}.")
        elif prefix and (entry := _ENTRY.fullmatch(bare)):
            value = entry[3] if entry[2] is None else entry[2]
            found.setdefault(prefix + entry[1].lower(), []).append(value)
        else:
            return None
    return {key: tuple(values) for key, values in found.items()}


def parse_with_git(data: bytes) -> Settings:
    listing = git(["config", "--file", "-", "--no-includes", "--null", "--list"], "/", input=data)
    found: dict[str, list[str | None]] = {}
    for entry in os.fsdecode(listing.stdout).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        found.setdefault(key, []).append(value if has_value else None)
    return {key: tuple(values) for key, values in found.items()}


def _parse(data: bytes) -> Settings:
    lines = data.split(b"\n")
    sections = (len(line) for line in lines if b"[" in line.partition(b"=")[0])
    # git's listing repeats a section's name for each key in it.
    if len(lines) * max(sections, default=0) > _MAX_LISTING:
        raise GitError("its section names are too long.")
    plain = parse_plain(data)
    return parse_with_git(data) if plain is None else plain


# There are two caches, so that many repositories fit and large files cannot fill the memory.
_parse_usual = lru_cache(maxsize=1024)(_parse)
_parse_large = lru_cache(maxsize=8)(_parse)


def split(key: str) -> tuple[str, str | None, str]:
    """A key's section, subsection and name."""
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    return section, subsection if has_subsection else None, name


def render(settings: Settings) -> bytes:
    lines = []
    for key, values in settings.items():
        section, subsection, name = split(key)
        lines.append(f"[{section}]" if subsection is None else f"[{section} {quoted(subsection)}]")
        lines += (f"\t{name}" if v is None else f"\t{name} = {quoted(v)}" for v in values)
    return os.fsencode("".join(f"{line}\n" for line in lines))


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def edited(data: bytes, changes: Settings, private: Path) -> bytes:
    """`data` with each key set to its values, or unset for none. Comments and order are kept."""
    import tempfile

    with tempfile.TemporaryDirectory(dir=private) as folder:
        file = Path(folder, "config")
        file.write_bytes(data)
        command = ["config", "--file", str(file)]
        for key, values in changes.items():
            if not values:
                # This fails if the key is already unset, which does no harm.
                git([*command, "--unset-all", "--", key], "/", check=False)
            for number, value in enumerate(values):
                how = "--add" if number else "--replace-all"
                git([*command, how, "--", key, "true" if value is None else value], "/")
        return file.read_bytes()
