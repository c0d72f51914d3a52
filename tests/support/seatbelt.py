"""A model of Seatbelt: reads a profile, and says what it allows. It shares no code with pinfold.

It accepts only the operations, filters and regular expression syntax that published profiles use.
Two things are not documented, so every question is answered each way, and the answers must agree:
whether a regular expression reads bytes or characters, and whether a rule for `file-write-data`
beats a later one for `file-write*`.
"""

import os
import re
from functools import cache

OPERATIONS = {
    "default", "file-read*", "file-read-data", "file-read-xattr", "file-write*",
    "file-write-create", "file-write-data", "file-write-unlink", "mach-register",
    "file-clone", "file-link", "file-ioctl",
    "process-exec*", "process-fork", "process-info*", "signal", "pseudo-tty", "system-fcntl",
    "system-socket", "sysctl-read", "sysctl-write", "mach-lookup", "iokit-open", "ipc-posix-sem",
    "ipc-posix-shm*", "network-bind", "network-inbound", "network-outbound",
}  # fmt: skip
OPEN_UNLESS_NAMED = ("process-info", "system-fcntl", "file-link", "file-clone")
# Filters that compare one fact about the request, which `allows` takes as a keyword.
FACTS = {
    "vnode-type": "kind",
    "target": "target",
    "extension": "extension",
    "global-name": "name",
    "sysctl-name": "name",
    "iokit-registry-entry-class": "name",
    "socket-domain": "name",
    "ioctl-command": "name",
    "fcntl-command": "name",
}
_TOKEN = re.compile(r'\s*(?:([()])|"((?:[^"\\]|\\.)*)"|([\w*-]+))', re.DOTALL)
_REGEX_TOKEN = re.compile(r"\[\^?[^]\[\\^-](?:-?[^]\[\\^-])*\]|\\[^\w\s]|[^\\\[\]{}.]", re.DOTALL)


class Text(str):
    """A string, as opposed to a symbol."""


def parse(source):
    stack, at = [[]], 0
    source = source.rstrip()
    while at < len(source):
        token = _TOKEN.match(source, at)
        assert token, f"cannot read {source[at : at + 40]!r}"
        at = token.end()
        if token[1] == "(":
            stack.append([])
        elif token[1] == ")":
            done = stack.pop()
            stack[-1].append(done)
        elif token[2] is not None:
            text = re.sub(r"\\(x..|.)", _unescaped, token[2])
            assert len(os.fsencode(text)) < 1024, "sandbox-exec reads no longer string"
            stack[-1].append(Text(text))
        else:
            stack[-1].append(token[3])
    (forms,) = stack
    return forms


def _unescaped(escape):
    if escape[1][0] == "x":
        return chr(int(escape[1][1:], 16))
    return {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}[escape[1]]


@cache
def regex(source, as_bytes):
    tokens = _REGEX_TOKEN.findall(source)
    assert "".join(tokens) == source, f"syntax that Seatbelt may lack: {source!r}"
    assert tokens[0] == "^" and "^" not in tokens[1:] and "?" not in tokens, source
    assert all(token.isascii() for token in tokens if token[0] == "["), source
    python = "".join(r"\Z" if token == "$" else token for token in tokens)
    return re.compile(os.fsencode(python) if as_bytes else python)


def compiled(form):
    """A filter, as a function of the request."""
    head, *args = form
    if head.startswith("require-"):
        parts = [compiled(arg) for arg in args]
        assert len(parts) == 1 if head == "require-not" else parts
        join = {"require-all": all, "require-any": any, "require-not": lambda r: not any(r)}[head]
        return lambda ask: join(part(ask) for part in parts)
    if head in ("local", "remote"):
        return _endpoint(head, *args)
    if head in FACTS:
        return lambda ask: str(ask.get(FACTS[head])) in args
    (text,) = args
    assert isinstance(text, Text)
    if head in ("global-name-prefix", "sysctl-name-prefix"):
        return lambda ask: ask["name"].startswith(text)
    if head == "regex":
        by_byte, by_char = regex(text, True), regex(text, False)
        return lambda ask: bool(
            by_byte.match(os.fsencode(ask["path"])) if ask["bytes"] else by_char.match(ask["path"])
        )
    assert text == "/" or (text.startswith("/") and not text.endswith("/")), text
    below = {"literal": (), "subpath": text.rstrip("/") + "/"}[head]
    return lambda ask: ask["path"] == text or ask["path"].startswith(below)


def _endpoint(end, protocol, place):
    if protocol == "unix-socket":
        inner = compiled(place)
        return lambda ask: "path" in ask and inner(ask)
    host, port = place.split(":")
    assert protocol in ("ip", "tcp", "udp") and host in ("localhost", "*")
    return lambda ask: (
        end in ask
        and protocol in ("ip", ask.get("protocol", "tcp"))
        and host in ("*", ask[end][0])
        and port in ("*", str(ask[end][1]))
    )


class Seatbelt:
    def __init__(self, source):
        version, *forms = parse(source)
        assert version == ["version", "1"]
        self.rules = []
        for verdict, *rest in forms:
            assert verdict in ("allow", "deny")
            filters = [compiled(item) for item in rest if isinstance(item, list)]
            for operation in (item for item in rest if not isinstance(item, list)):
                assert operation in OPERATIONS, operation
                self.rules.append((operation, verdict == "allow", filters))

    def answers(self, operation, **ask):
        """The set of answers, over the ways that the profile could be read."""
        rules = [
            rule
            for rule in reversed(self.rules)
            if rule[0] == operation or (rule[0][-1] == "*" and operation.startswith(rule[0][:-1]))
        ]
        specific_first = sorted(rules, key=lambda rule: (rule[0] != operation, not rule[2]))
        return {
            self._first(order, operation, {"kind": "REGULAR-FILE", **ask, "bytes": as_bytes})
            for order in (rules, specific_first)
            for as_bytes in (True, False)
        }

    def allows(self, operation, **ask):
        (answer,) = self.answers(operation, **ask)
        return answer

    def _first(self, rules, operation, ask):
        for _, allowed, filters in rules:
            if not filters or any(matches(ask) for matches in filters):
                return allowed
        return operation.startswith(OPEN_UNLESS_NAMED) or ("default", True, []) in self.rules
