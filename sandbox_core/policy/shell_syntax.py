"""Splits a command line into commands and words, and reads those words that are plain.

A plain word is one that bash and zsh read alike, and that runs nothing when it is expanded.

tree-sitter can misread a line without reporting an error. So `plain_commands`, which decides
whether a line may leave the sandbox, takes known node types only and then accounts for every byte.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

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

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*(?![A-Za-z0-9_])|\{[A-Za-z_][A-Za-z0-9_]*\})"
_BARE = r"[^\x00-\x20\x7f\"'`$&|;<>()\\]"
_QUOTED = rf'"(?:[^"\\$`]|\\[^\n]|{_VARIABLE})*"'
_PIECE = re.compile(rf"{_BARE}|\\[^\n]|'[^']*'|{_QUOTED}|{_VARIABLE}")
_WORD = re.compile(rf"(?!#)(?:{_PIECE.pattern})+")
_IN_QUOTES = re.compile(rf'\\[\\$`"]|{_VARIABLE}')
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

# Each of these takes options, perhaps a duration or a level, and then the program to run.
WRAPPERS = frozenset(
    {"builtin", "command", "doas", "env", "exec", "nice", "noglob", "nohup", "stdbuf", "sudo"}
    | {"time", "timeout", "xargs"}
)


def plain_commands(line: str) -> list[Words] | None:
    """Return the commands of a line that holds only plain words, separators and `2>&1`.

    Return None for any other line: one with a substitution, a redirect, a group or a comment.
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
    # The parser's tree is not trusted: each word, and each gap between two, is checked again.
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


def every_command(line: str, assignments: bool = False) -> list[Words]:
    """Return each command that can be made out, at any depth. Nothing may be allowed on it.

    With `assignments`, each of those is listed too, as a command of one word.
    """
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
            for word in (node.children if node.type == "command" else [node])
            if not word.type.endswith("redirect")
        )
        for node in _nodes(_parse(source))
        if node.type == "command" or (assignments and node.type == "variable_assignment")
    ]


def _parse(source: bytes) -> Node:
    import tree_sitter
    import tree_sitter_bash

    # Past MAX_PIPES, a pipe is read as a line break, which separates the same commands.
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


def is_plain(word: str) -> bool:
    """Whether `word` is made of text, quotes and bare `$NAME`s alone."""
    if not _WORD.fullmatch(word):
        return False
    # zsh reads $NAME[...] as arithmetic, which can assign to PATH.
    return not ("[" in word and variables_in(word))


def is_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word))


def variables_in(word: str) -> set[str]:
    """Return the names of the variables that a plain word expands."""
    pieces = (piece for piece in _PIECE.findall(word) if piece[0] in '"$')
    found = (text for piece in pieces for text in _IN_QUOTES.findall(piece))
    return {text.strip("${}") for text in found if text[0] == "$"}


def value_of(word: str, variables: Mapping[str, str]) -> str | None:
    """Return what a program receives for `word`, wildcards aside, or None if that is unknown."""
    if not is_plain(word) or not variables_in(word) <= variables.keys():
        return None

    def expanded(match: re.Match[str]) -> str:
        text = match[0]
        return text[1] if text[0] == "\\" else variables[text.strip("${}")]

    def unquoted(match: re.Match[str]) -> str:
        piece = match[0]
        if piece[0] == '"':
            return _IN_QUOTES.sub(expanded, piece[1:-1])
        if piece[0] in "\\$":
            return expanded(match)
        return piece[1:-1] if piece[0] == "'" else piece

    value = _PIECE.sub(unquoted, word)
    if word == "~" or word.startswith("~/"):
        return variables["HOME"] + value[1:] if "HOME" in variables else None
    return value


def program_of(word: str) -> str:
    """Return the name of the program that a command's first word starts, or ""."""
    return (value_of(word, {}) or "").rpartition("/")[2]


def unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    """Guess the command behind `sudo`, `timeout` and the like. Nothing may be allowed on it."""
    wrapped = False
    for index, word in enumerate(words):
        if program_of(word) in WRAPPERS:
            wrapped = True
        elif not (is_assignment(word) or (wrapped and re.match(r"[-0-9]", word))):
            return words[index:]
    return ()
