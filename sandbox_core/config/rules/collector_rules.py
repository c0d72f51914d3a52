"""`pinfold.otlp`: the collector, and the rules that keep its headers from commands."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import urlsplit

from sandbox_core.config.rules.spelling import single_path
from sandbox_core.config.settings.merged import Item, Merged
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.hosts import parse_authority
from sandbox_core.policy.model import Collector
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern

_ENDPOINT, _HEADERS = "pinfold.otlp.endpoint", "pinfold.otlp.headersFile"
_LOGS = "/v1/logs"
_HOLDS_A_TOKEN = Origin(Scope.BUILTIN, "the headers for the audit log's collector")


def collector(merged: Merged, place: Place) -> Collector | None:
    """Read both keys from the same file, so that nobody's token goes to another's collector."""
    endpoint = next(iter(merged.items(_ENDPOINT)), None)
    headers = None
    for item in merged.items(_HEADERS):
        if endpoint and item.source is endpoint.source:
            headers = item
        else:
            merged.report(item.origin, "it has no effect: its file does not choose the endpoint.")
    if endpoint is None:
        return None
    try:
        parts = urlsplit(endpoint.value)
        host, _ = parse_authority(parts.netloc)
        if headers and parts.scheme == "http" and not is_loopback(host):
            raise ValueError("headers go to another machine only over https")
        file = _path(headers, place) if headers else None
    except ValueError as error:
        merged.report(endpoint.origin, f"the audit log is not sent: {error}.")
        return None
    url = endpoint.value.rstrip("/").removesuffix(_LOGS) + _LOGS
    return Collector(url, endpoint.origin, file)


def hidden_headers(merged: Merged, place: Place) -> Iterator[PathRule]:
    """Hide every file of headers that the settings name, whether it is in use or not."""
    for item in merged.items(_HEADERS):
        try:
            pattern = PathPattern(_path(item, place))
        except ValueError:  # `collector` reports it
            continue
        yield PathRule(Effect.DENY_READ, pattern, _HOLDS_A_TOKEN)


def _path(item: Item, place: Place) -> str:
    if not item.value.startswith(("/", "~/")):
        raise ValueError("headersFile must begin with / or ~/")
    return single_path(item.value, place.home, item.source.folder)
