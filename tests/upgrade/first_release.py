"""What the first release wrote and printed, in the home /home/dev.

`stored.txt` has the files that it left, and `interface.json` its commands, its settings keys and
the fields of its JSON. Neither is ever edited or made again: a later release adds its own.
"""

import hashlib
import json
import re
from itertools import count
from pathlib import Path

import click

HERE = Path(__file__).parent
HOME, PROJECT = "/home/dev", "/home/dev/work/app"


def restore(world):
    """Put the files in `world`'s home. The mirrored rules stay, as the record has their digests."""

    def moved(text):
        text = text.replace(project_key(PROJECT), project_key(world.project))
        return re.sub(rf"(?<!\(/){HOME}", lambda _: str(world.home), text)

    world.host("git worktree add -q -b ticket/T-1/work ../app-tickets/T-1")
    _, *parts = re.split(r"(?m)^=== (.+)\n", (HERE / "stored.txt").read_text())
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        world.write(moved(name), moved(text))


def interface():
    return json.loads((HERE / "interface.json").read_text())


def words_of(command, line="pinfold"):
    """Each command, argument, option and choice, with how many values it takes."""
    yield line
    numbers = count(1)
    for each in command.params:
        is_option = isinstance(each, click.Option)
        takes = "" if is_option and each.is_flag else f" x{each.nargs}{'+' * each.multiple}"
        for name in (*each.opts, *each.secondary_opts) if is_option else [f"<{next(numbers)}>"]:
            yield f"{line} {name}{takes}{' required' * each.required}"
            yield from (f"{line} {name} {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from words_of(command.get_command(context, name), f"{line} {name}")


def keys_of(node, prefix=""):
    """Each key of a schema, and each value that it lists."""
    yield from (f"{prefix} = {json.dumps(value)}" for value in node.get("enum", ()))
    for name, child in node.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from keys_of(child, f"{prefix}.{name}")
    for name, child in node.get("$defs", {}).items():
        yield from keys_of(child, f"#{name}")


def fields_of(output):
    """Each field that is not null, with its type. `output` is one JSON value, or one a line."""
    try:
        return set(_fields(json.loads(output), ""))
    except ValueError:
        return set(_fields([*map(json.loads, output.splitlines())], ""))


def _fields(value, path):
    if value is not None:
        yield f"{path}: {type(value).__name__}"
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _fields(child, f"{path}.{name}")
    for child in value if isinstance(value, list) else ():
        yield from _fields(child, f"{path}[]")


def project_key(project):
    return hashlib.sha256(str(project).encode()).hexdigest()[:16]
