"""An HTTP request, the ways in which a server may read it, and whether a rule applies to it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote_plus

from sandbox_core.policy.hosts import HostPattern, authority
from sandbox_core.policy.network import covers
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.requests import paths
from sandbox_core.policy.requests.paths import Segments, UrlPattern

MAX_READINGS = 64
_MAX_SHOWN = 200
_OTHER_METHOD = re.compile(r"(x-)?(http-)?method(-override)?")
_OTHER_PATH = re.compile(r"x-(original|rewrite)-ur[il]")

MAX_CONDITION = 2000
_VARIABLES = tuple(
    f"request_{name}" for name in ("method", "host", "port", "path", "query", "headers")
)


class Request(NamedTuple):
    """A request's head, with header names in lower case. No `method` means it is not HTTP."""

    host: str
    port: int
    method: str = ""
    target: str = "/"
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def subject(self) -> str:
        """Its name in messages and logs. That leaves out the query, which often holds a token."""
        where = authority(self.host, None if self.port in (80, 443) else self.port)
        path = self.path if len(self.path) <= _MAX_SHOWN else f"{self.path[:_MAX_SHOWN]}…"
        return f"{self.method[:20]} {where}{path}" if self.method else where

    @property
    def is_opaque(self) -> bool:
        """Whether rules cannot see what it carries: it is not HTTP, or upgrades to anything."""
        return not self.method or any(name == "upgrade" for name, _ in self.headers)

    @property
    def methods(self) -> list[str]:
        """Its method, and those that a header or the query asks the server to use instead."""
        fields = parse_qsl(self.target.partition("?")[2].replace(";", "&"))
        in_query = (value for name, value in fields if name.lower() in ("_method", ".method"))
        texts = (self.method, *self._values(_OTHER_METHOD), *in_query)
        return [*dict.fromkeys(each.strip().upper() for text in texts for each in text.split(","))]

    @property
    def paths(self) -> list[str]:
        """Its path, and those that a header asks the server to use instead."""
        others = (value.partition("?")[0] for value in self._values(_OTHER_PATH))
        return [*dict.fromkeys((self.path, *others))]

    def _values(self, names: re.Pattern[str]) -> Iterator[str]:
        return (value for name, value in self.headers if names.fullmatch(name.replace("_", "-")))

    def readings(self, with_path: bool) -> list[Reading]:
        """Return each method and path that a server could take it for. Raises ValueError."""
        ways = [way for path in self.paths for way in paths.readings(path)] if with_path else [()]
        has_body = any(
            name == "transfer-encoding" or (name == "content-length" and value.strip("0"))
            for name, value in self.headers
        )
        found = [
            Reading(self, method, path, method in ("GET", "HEAD") and not has_body)
            for method, path in product(self.methods, dict.fromkeys(ways))
        ]
        if len(found) > MAX_READINGS:
            raise ValueError("it can be read in too many ways")
        return found


class Reading(NamedTuple):
    """One method and path that a server could take a request for."""

    request: Request
    method: str
    path: Segments
    is_read: bool

    def variables(self, in_any_spelling: bool) -> Iterator[dict[str, object]]:
        """Yield the variables for a rule's `when`, once for each spelling that is to be tried."""
        request, path = self.request, "/" + "/".join(self.path)
        headers: dict[str, str] = {}
        for name, value in request.headers:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        query = request.target.partition("?")[2]
        spellings = [(path, unquote_plus(query))]
        if in_any_spelling:
            spellings += [(paths.folded(path), unquote_plus(query)), (f"{path}/", query)]
        for path, query in dict.fromkeys(spellings):
            yield {
                "request_method": self.method,
                "request_host": request.host,
                "request_port": request.port,
                "request_path": path,
                "request_query": query,
                "request_headers": headers,
            }


class Match(NamedTuple):
    """The conditions of a rule, or of an exception to it. All that are given must hold."""

    hosts: tuple[HostPattern, ...] = ()
    access: str = ""
    paths: tuple[UrlPattern, ...] = ()
    when: str = ""

    def __str__(self) -> str:
        parts = (
            f"{self.access}s of" if self.access else "",
            ", ".join(map(str, self.hosts)),
            ", ".join(each.text for each in self.paths),
            f"when {self.when}" if self.when else "",
        )
        return " ".join(filter(None, parts))

    def names(self, host: str, port: int | None) -> bool:
        return not self.hosts or any(covers(pattern, host, port) for pattern in self.hosts)

    def opens(self, reading: Reading) -> bool:
        """Whether it matches for certain, as it must to let a request through."""
        return (
            self._fits(reading)
            and (not self.paths or any(each.opens(reading.path) for each in self.paths))
            and (not self.when or all(self._results(reading, False)))
        )

    def catches(self, reading: Reading) -> bool:
        """Whether it may match, which is enough to stop a request."""
        return (
            self._fits(reading)
            and (not self.paths or any(each.takes_in(reading.path) for each in self.paths))
            and (not self.when or any(r is not False for r in self._results(reading, True)))
        )

    def _fits(self, reading: Reading) -> bool:
        has_access = self.access in ("", "read" if reading.is_read else "write")
        return has_access and self.names(reading.request.host, reading.request.port)

    def _results(self, reading: Reading, in_any_spelling: bool) -> Iterator[bool | None]:
        return (_evaluate(self.when, v) for v in reading.variables(in_any_spelling))


class RequestRule(NamedTuple):
    effect: Literal["allow", "ask", "deny"]
    match: Match
    origin: Origin
    unless: tuple[Match, ...] = ()
    reason: str = ""
    yes_lasts: bool = False  # The user's yes holds for the session, and not for one request.
    yes_covers: tuple[UrlPattern, ...] = ()  # A yes covers these paths, and not just one URL.

    @property
    def reads_the_path(self) -> bool:
        return any(each.paths or each.when for each in (self.match, *self.unless)) or bool(
            self.yes_covers
        )

    def applies(self, reading: Reading) -> bool:
        if self.effect == "allow":
            return self.match.opens(reading) and not any(m.catches(reading) for m in self.unless)
        return self.match.catches(reading) and not any(m.opens(reading) for m in self.unless)


def check_condition(text: object) -> str:
    """Return a rule's `when` if it is valid Common Expression Language. Raises ValueError."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_CONDITION:
        raise ValueError(f"`when` is an expression of at most {MAX_CONDITION} characters")
    _program(text)
    return text


def _evaluate(text: str, values: Mapping[str, Any]) -> bool | None:
    """Return the value of a `when`, or None if it fails or is neither true nor false."""
    from celpy import celtypes
    from celpy.adapter import json_to_cel

    try:
        result = _program(text).evaluate({name: json_to_cel(v) for name, v in values.items()})
    except Exception:  # the library lets Python's own errors through, of every kind
        return None
    return bool(result) if isinstance(result, celtypes.BoolType | bool) else None


@lru_cache(maxsize=256)
def _program(text: str) -> Any:
    import celpy  # With its grammar, it takes a fifth of a second to load.
    from celpy.celparser import CELParseError

    environment = celpy.Environment()
    try:
        tree = environment.compile(text)
    except (CELParseError, RecursionError):
        raise ValueError("its `when` is not an expression in CEL") from None
    names = (str(node.children[0]) for node in tree.iter_subtrees() if node.data == "ident")
    if unknown := next((n for n in names if n.startswith("request") and n not in _VARIABLES), ""):
        raise ValueError(f"its `when` reads {unknown}, and not one of {', '.join(_VARIABLES)}")
    return environment.program(tree)
