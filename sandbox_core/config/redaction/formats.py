"""Reads each syntax as its tools do, and writes out only what was understood, without comments.

Parsers are imported when they are needed, since most users have few of these files.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sandbox_core.config.redaction import gitconfig
from sandbox_core.config.redaction.secret_signs import SecretFilter, names_providers
from sandbox_core.policy.variables import secret_variables

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_TRAILING_COMMENT = re.compile(r"\s[#;].*")
_YARN_LINE = re.compile(rf"({_QUOTED}|[^\s\"':]\S*?):?\s+({_QUOTED}|[^\s\"']\S*)\s*(#.*)?")
_PROPERTY = re.compile(r"((?:[^\\=:\s]|\\.)*)\s*[=:]?\s*(.*)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}


class Unparsable(Exception):
    """The file cannot be read. Unlike a parser's own error, the message quotes none of it."""


class Redacted(NamedTuple):
    content: bytes
    had_secret: bool


def redact(syntax: str, data: bytes, secrets: SecretFilter) -> Redacted:
    """Write a settings file again without its secrets. Raises Unparsable."""
    if not data.removeprefix(b"\xef\xbb\xbf").strip():
        return Redacted(b"", False)
    try:
        content = FORMATS[syntax](data, secrets)
        # A second pass removes the copies of a secret that stand before it in the file.
        content = FORMATS[syntax](data, secrets)
    except UnicodeError:
        raise Unparsable("it is not UTF-8 text") from None
    except (ValueError, LookupError, RecursionError):
        raise Unparsable(f"it is not valid {syntax}") from None
    return Redacted(content, secrets.found)


def _decoded(data: bytes, encoding: str = "utf-8") -> str:
    if b"\0" in data:
        raise UnicodeError
    return re.sub(r"\r\n?", "\n", data.removeprefix(b"\xef\xbb\xbf").decode(encoding))


def _unquoted(text: str) -> str:
    """Remove quotes as npm's `ini` does: what is inside is read as JSON, if it can be."""
    if len(text) < 2 or text[0] not in "\"'" or text[-1] != text[0]:
        return text
    text = text[1:-1] if text[0] == "'" else text
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, str) else text


def _npmrc(data: bytes, secrets: SecretFilter) -> bytes:
    kept = []
    for line in filter(None, map(str.strip, _decoded(data).split("\n"))):
        if line[0] in "#;":
            secrets.comment(line)
            continue
        if "PRIVATE KEY" in line and "-----END" not in line:
            raise ValueError  # its other lines would pass for settings
        written, equals, value = map(str.strip, line.partition("="))
        if not equals or not value.strip("="):
            if re.fullmatch(r"\[[\w.-]+\]|[a-z]+(-[a-z]+)*( *=)?", line):
                kept.append(line)
            else:  # it sets nothing, and may be a token that was pasted in
                secrets.comment(line)
            continue
        key = _unquoted(written)
        if re.search(r"[#;]", key):
            secrets.comment(line)
            continue
        if re.fullmatch(_QUOTED, value):
            shown = secrets.value(key.removesuffix("[]"), plain := _unquoted(value))
            shown = value if shown == plain else shown and json.dumps(shown)
        else:
            shown = _bare_npm_value(key.removesuffix("[]"), value, secrets)
        if shown is not None:
            kept.append(f"{written}={shown}")
    return "".join(f"{line}\n" for line in kept).encode()


def _bare_npm_value(key: str, value: str, secrets: SecretFilter) -> str | None:
    """Redact an unquoted value. Logins go before comments do, as a password may hold `#`."""
    whole = secrets.text(value.replace("\\/", "/"))
    shown, *comment = re.split(r"(?<!\\)[#;]", value if whole is None else whole, maxsplit=1)
    secrets.comment("".join(comment))
    if whole is None and secrets.text(_TRAILING_COMMENT.sub("", value)) is None:
        return None
    return secrets.value(key, shown.strip())


def _yarnrc(data: bytes, secrets: SecretFilter) -> bytes:
    kept = []
    for line in filter(None, map(str.strip, _decoded(data).split("\n"))):
        if line[0] == "#":
            secrets.comment(line)
            continue
        if not (found := _YARN_LINE.fullmatch(line)):
            raise ValueError
        secrets.comment(found[3] or "")
        shown = secrets.value(_unquoted(found[1]), plain := _unquoted(found[2]))
        if shown is not None:
            kept.append(f"{found[1]} {found[2] if shown == plain else json.dumps(shown)}\n")
    return "".join(kept).encode()


def _ini(data: bytes, secrets: SecretFilter) -> bytes:
    import configparser

    text = _decoded(data)
    parser = configparser.RawConfigParser(default_section="\n")  # [DEFAULT] stays a section
    try:
        parser.read_string(text)
    except configparser.Error:
        raise ValueError from None
    secrets.comment("\n".join(re.findall(r"(?m)(?:^|\s)[#;].*", text)))
    kept = []
    for section in parser.sections():
        if secrets.text(section) != section:
            continue
        kept.append(f"[{section}]")
        for key, value in parser.items(section):
            lines = (secrets.text(line) for line in value.split("\n"))
            rest = "\n".join(_TRAILING_COMMENT.sub("", line) for line in lines if line is not None)
            is_lost = value and not rest
            if not is_lost and (shown := secrets.value(key, rest)) is not None:
                kept.append(f"{key} = " + shown.replace("\n", "\n    "))
    return "".join(f"{line}\n" for line in kept).encode()


def _properties(data: bytes, secrets: SecretFilter) -> bytes:
    kept, lines = [], iter(_decoded(data, "latin-1").split("\n"))
    for line in (each.lstrip(" \t\f") for each in lines):
        if line[:1] in ("", "#", "!"):
            secrets.comment(line)
            continue
        if "PRIVATE KEY" in line and "-----END" not in line and not line.endswith("\\"):
            raise ValueError  # its other lines would pass for settings
        while (len(line) - len(line.rstrip("\\"))) % 2:
            line = line[:-1] + next(lines, "").lstrip(" \t\f")
        found = _PROPERTY.fullmatch(line)
        assert found
        if not found[2].strip("=") and not re.fullmatch(r"[A-Za-z._-]+ *=", line):
            secrets.comment(line)  # it sets nothing, and may be a token that was pasted in
            continue
        shown = secrets.value(_unescaped(found[1]), plain := _unescaped(found[2]))
        if shown is not None and (remark := _TRAILING_COMMENT.search(shown)):
            secrets.comment(remark[0])  # to Java it is part of the value, but not to its author
            shown = shown[: remark.start()]
        if shown is not None:
            escaped = json.dumps(shown)[1:-1].replace('\\"', '"')
            kept.append(line if shown == plain else f"{found[1]}={escaped}")
    return "".join(f"{line}\n" for line in kept).encode("latin-1")


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else _ESCAPES.get(found[2], found[2])

    return re.sub(r"\\(?:u(.{4})|(.))", character, text)


def _toml(data: bytes, secrets: SecretFilter) -> bytes:
    import tomli
    import tomli_w

    text = _decoded(data)
    secrets.comment("\n".join(re.findall(r"#.*", text)))
    return tomli_w.dumps(_filtered(tomli.loads(text), "", "", secrets)).encode()


def _json(data: bytes, secrets: SecretFilter) -> bytes:
    tree = json.loads(_decoded(data), object_pairs_hook=_without_repeats)
    return json.dumps(_filtered(tree, "", "", secrets), indent=2).encode() + b"\n"


def _claude_settings(data: bytes, secrets: SecretFilter) -> bytes:
    """Redact the `env` of Claude Code's settings. The rest names secrets, and holds none."""
    tree = json.loads(_decoded(data))
    if isinstance(tree, dict) and (hidden := secret_variables(tree.get("env"))):
        secrets.found = True
        tree["env"] = {name: value for name, value in tree["env"].items() if name not in hidden}
    return json.dumps(tree, indent=2).encode() + b"\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, whose earlier value would go unjudged and might be a secret."""
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError
    return table


def _filtered(value: Any, parent: str, key: str, secrets: SecretFilter) -> Any:
    """Return a TOML or JSON value without its secrets, or None if all of it must go."""
    if names_providers(value):
        return value
    if not isinstance(value, dict | list):
        shown = secrets.value(key, str(value))
        return value if shown == str(value) else shown
    if not secrets.keeps_table(parent, key):
        return None
    if isinstance(value, dict):
        pairs = ((name, _filtered(each, key, name, secrets)) for name, each in value.items())
        return {name: each for name, each in pairs if each is not None}
    # In a list of arguments, a value follows its option.
    options = ["", *(each if str(each).startswith("--") else "" for each in value)]
    keys = ("" if "=" in option else option for option in options)
    items = (_filtered(each, key, name, secrets) for name, each in zip(keys, value, strict=False))
    return [each for each in items if each is not None]


def _yaml(data: bytes, secrets: SecretFilter) -> bytes:
    """Redact YAML as a tree of nodes, so that each value keeps its quotes and its type."""
    import yaml

    text = _decoded(data)
    secrets.comment("\n".join(re.findall(r"(?m)(?:^|\s)#.*", text)))
    gone: set[int] = set()
    seen: set[tuple[int, str, str]] = set()

    def judge(node: yaml.Node, parent: str, key: str, secret: bool) -> None:
        """Mark a secret node as gone. An alias is the same node, and so goes everywhere."""
        if id(node) in gone or (not secret and (id(node), parent, key) in seen):
            return
        seen.add((id(node), parent, key))
        if isinstance(node, yaml.ScalarNode):
            shown = None if secret else secrets.value(key, node.value)
            node.value, secret = shown or "", shown is None
        else:
            secret = secret or not secrets.keeps_table(parent, key)
        if secret:
            gone.add(id(node))
        for name, child in _children(node):
            judge(child, key, name, secret)

    try:
        if (root := yaml.compose(text, yaml.SafeLoader)) is None:
            return b""
        if not isinstance(root, yaml.MappingNode):
            raise ValueError
        judge(root, "", "", False)
        _prune(root, gone, set())
        return str(yaml.serialize(root, width=1 << 20, allow_unicode=True)).encode()
    except yaml.YAMLError:
        raise ValueError from None


def _children(node: Any) -> list[tuple[str, Any]]:
    if node.id != "mapping":
        return [("", child) for child in node.value] if node.id == "sequence" else []
    if any(key.id != "scalar" for key, _ in node.value):
        raise ValueError
    return [(key.value, child) for key, child in node.value]


def _prune(node: Any, gone: set[int], done: set[int]) -> None:
    if node.id != "scalar" and id(node) not in done:
        done.add(id(node))
        pairs = zip(node.value, _children(node), strict=True)
        node.value = [item for item, (_, child) in pairs if id(child) not in gone]
        for _, child in _children(node):
            _prune(child, gone, done)


def _xml(data: bytes, secrets: SecretFilter) -> bytes:
    from xml.dom import minidom
    from xml.parsers.expat import ExpatError

    # An entity could spell a secret anywhere, or grow without end.
    if b"<!DOCTYPE" in data.replace(b"\0", b""):
        raise ValueError
    try:
        document = minidom.parseString(data)
    except ExpatError:
        raise ValueError from None
    _drop_remarks(document, secrets)
    root = document.documentElement
    assert root
    if not _keeps_element(root, secrets):
        raise ValueError
    return b'<?xml version="1.0" encoding="UTF-8"?>\n' + root.toxml().encode() + b"\n"


def _drop_remarks(parent: Any, secrets: SecretFilter) -> None:
    for node in list(parent.childNodes):
        if node.nodeType in (node.COMMENT_NODE, node.PROCESSING_INSTRUCTION_NODE):
            secrets.comment(node.data)
            parent.removeChild(node)


def _keeps_element(element: Any, secrets: SecretFilter) -> bool:
    """Redact an XML element in place, and return whether it may stay."""
    _drop_remarks(element, secrets)
    # NuGet writes <add key="NAME" value="VALUE"/>.
    for name, value in element.attributes.items():
        key = "" if name == "key" else element.getAttribute("key") if name == "value" else name
        if (shown := secrets.value(key, value)) is None:
            return False
        element.setAttribute(name, shown)
    children = [node for node in element.childNodes if node.nodeType == node.ELEMENT_NODE]
    texts = [node for node in element.childNodes if node.nodeType != node.ELEMENT_NODE]
    if not children:
        shown = secrets.value(element.localName, "".join(node.data for node in texts).strip())
        element.childNodes[:] = [element.ownerDocument.createTextNode(shown)] if shown else []
        return shown is not None
    for node in texts:
        if node.data.strip():
            secrets.comment(node.data)
            element.removeChild(node)
    # <property><name>NAME</name><value>VALUE</value></property>
    names = (c.firstChild for c in children if c.localName == "name" and c.firstChild)
    is_pair = any(child.localName == "value" for child in children)
    keys = [element.localName, *(name.nodeValue or "" for name in names if is_pair)]
    dropped = [child for child in children if not _keeps_element(child, secrets)]
    for child in dropped:
        element.removeChild(child)
    return all(secrets.keeps_table("", key) for key in keys)


FORMATS: dict[str, Callable[[bytes, SecretFilter], bytes]] = {
    "npmrc": _npmrc,
    "yarnrc": _yarnrc,
    "ini": _ini,
    "properties": _properties,
    "toml": _toml,
    "json": _json,
    "yaml": _yaml,
    "xml": _xml,
    "gitconfig": gitconfig.redacted,
    "claude": _claude_settings,
}
