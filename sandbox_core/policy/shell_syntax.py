"""Splits a command line into commands, each a tuple of words as they were written.

tree-sitter can misread a line without reporting an error. So `plain_commands`, on which calls
leave the sandbox, takes known node types only and then accounts for every byte of the line.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandbox_core.policy.shell_words import is_plain

if TYPE_CHECKING:
    from tree_sitter import Node

Words = tuple[str, ...]

MAX_PLAIN = 10_000  # Claude Code's own limit for judging a command
MAX_PARSED = 64_000
# tree-sitter takes quadratic time and memory over a pipeline, and quadratic time over a run of
# errors, where it reads the rest of the line again and again.
MAX_PIPES = 500
_READ_BYTES, _MAX_READS = 256, 20_000

_KNOWN = frozenset(
    {"program", "list", "pipeline", "redirected_statement", "file_redirect", "file_descriptor"}
    | {"command", "command_name", "variable_assignment", "variable_name"}
    | {"word", "number", "concatenation", "string", "string_content", "raw_string"}
    | {"simple_expansion", "expansion"}
)
_NO_SYNTAX = re.compile(r"[A-Za-z0-9_@%+=:,./~ -]*")
_SPACE = r"[ \t](?:[ \t]|\\\n)*"
_DUPLICATIONS = rf"(?:{_SPACE}[012]?>&[012])*"
_BETWEEN_WORDS = re.compile(_SPACE)
_BETWEEN_COMMANDS = re.compile(
    rf"{_DUPLICATIONS}(?:{_SPACE})?(?:&&|\|\||\|&|[;|&\n])(?:[ \t\n]|\\\n)*"
)
_AT_START = re.compile(r"[ \t\n]*")
_AT_END = re.compile(rf"{_DUPLICATIONS}(?:[ \t]*[;&])?[ \t\n]*")


def plain_commands(line: str) -> list[Words] | None:
    """The commands of a line that holds nothing but plain words, separators and `2>&1`.

    None for any other line: one with a substitution, a redirect, a group or a comment.
    """
    if len(line) > MAX_PLAIN or re.search(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", line):
        return None
    if line.count("|") > MAX_PIPES:
        return None
    if _NO_SYNTAX.fullmatch(line):
        return [tuple(line.split())] if line.strip() else None
    source = line.encode()
    root = _parse(source)
    nodes = list(_nodes(root))
    if root.has_error or any(node.type not in _KNOWN for node in nodes):
        return None
    commands: list[Words] = []
    position, gap = 0, _AT_START
    for command in (node for node in nodes if node.type == "command"):
        words = []
        for child in command.children:
            word = source[child.start_byte : child.end_byte].decode()
            skipped = source[position : child.start_byte].decode()
            if child.start_byte < position or not gap.fullmatch(skipped) or not is_plain(word):
                return None
            words.append(word)
            position, gap = child.end_byte, _BETWEEN_WORDS
        commands.append(tuple(words))
        gap = _BETWEEN_COMMANDS
    return commands if commands and _AT_END.fullmatch(source[position:].decode()) else None


def every_command(line: str) -> list[Words]:
    """Each command that can be made out, at any depth, in order. Never loosen on it."""
    line = line[:MAX_PARSED]
    if _NO_SYNTAX.fullmatch(line):
        return [tuple(line.split())]
    source = line.encode(errors="replace")
    return [
        # A word is cut short, or nested substitutions would be copied once for each level.
        tuple(
            source[word.start_byte : min(word.end_byte, word.start_byte + 4096)].decode(
                errors="replace"
            )
            for word in node.children
            if not word.type.endswith("redirect")
        )
        for node in _nodes(_parse(source))
        if node.type == "command"
    ]


def _parse(source: bytes) -> Node:
    import tree_sitter
    import tree_sitter_bash

    # Past the limit a pipe is read as a line break, which parts the same commands.
    *piped, rest = source.split(b"|", MAX_PIPES)
    text, reads = b"|".join([*piped, rest.replace(b"|", b"\n")]), iter(range(_MAX_READS))

    def read(at: int, _point: object) -> bytes:
        return b"" if next(reads, None) is None else text[at : at + _READ_BYTES]

    # A parser for each call: they are cheap, and not thread-safe.
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    return parser.parse(read).root_node


def _nodes(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.named_children)
