"""A request, and whether one rule takes it in."""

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
    """With no `method`, it stands for traffic that is not HTTP. Header names are in lower case."""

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
        """Without the query, which often holds a token."""
        where = authority(self.host, None if self.port in (80, 443) else self.port)
        path = self.path if len(self.path) <= _MAX_SHOWN else f"{self.path[:_MAX_SHOWN]}…"
        return f"{self.method[:20]} {where}{path}" if self.method else where

    @property
    def is_opaque(self) -> bool:
        """After an upgrade, the connection can carry anything."""
        return not self.method or any(name == "upgrade" for name, _ in self.headers)

    @property
    def methods(self) -> list[str]:
        """Its own, and then those that a header or the query asks the server to use instead."""
        fields = parse_qsl(self.target.partition("?")[2].replace(";", "&"))
        in_query = (value for name, value in fields if name.lower() in ("_method", ".method"))
        texts = (self.method, *self._values(_OTHER_METHOD), *in_query)
        return [*dict.fromkeys(each.strip().upper() for text in texts for each in text.split(","))]

    @property
    def paths(self) -> list[str]:
        """Likewise."""
        others = (value.partition("?")[0] for value in self._values(_OTHER_PATH))
        return [*dict.fromkeys((self.path, *others))]

    def _values(self, names: re.Pattern[str]) -> Iterator[str]:
        return (value for name, value in self.headers if names.fullmatch(name.replace("_", "-")))

    def readings(self, with_path: bool) -> list[Reading]:
        """Each thing that a server could take it for. Raises ValueError."""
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
    request: Request
    method: str
    path: Segments
    is_read: bool

    def variables(self, in_any_spelling: bool) -> Iterator[dict[str, object]]:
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
    """All that is given must hold."""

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
        """As an allow rule or an exception: any doubt is a no."""
        return (
            self._fits(reading)
            and (not self.paths or any(each.opens(reading.path) for each in self.paths))
            and (not self.when or all(self._results(reading, False)))
        )

    def catches(self, reading: Reading) -> bool:
        """As a deny or an ask rule: any doubt is a yes."""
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
    yes_lasts: bool = False  # for the session, and not for one request
    yes_covers: tuple[UrlPattern, ...] = ()  # in place of one URL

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
    """Raises ValueError."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_CONDITION:
        raise ValueError(f"`when` is an expression of at most {MAX_CONDITION} characters")
    _program(text)
    return text


def _evaluate(text: str, values: Mapping[str, Any]) -> bool | None:
    """None if it fails, or gives something else than true or false."""
    from celpy import celtypes
    from celpy.adapter import json_to_cel

    try:
        result = _program(text).evaluate({name: json_to_cel(v) for name, v in values.items()})
    except Exception:  # the library lets Python's own errors through, of every kind
        return None
    return bool(result) if isinstance(result, celtypes.BoolType | bool) else None


@lru_cache(maxsize=256)
def _program(text: str) -> Any:
    import celpy  # a fifth of a second, with its grammar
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
