"""What the settings give commands of the host: Unix sockets, devices, processes and memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator

from sandbox_core.config.rules.openings import Links, through_a_link
from sandbox_core.config.rules.spelling import single_path
from sandbox_core.config.settings.merged import Merged
from sandbox_core.host.place import Place
from sandbox_core.host.symptoms import DOCKER_OUTSIDE
from sandbox_core.host.ways_out import service_at
from sandbox_core.policy.model import (
    DEFAULT_PROCESSES,
    FILE_SIZE,
    MEMORY,
    PROCESSES,
    Limit,
    Limits,
    ListItem,
)

_WARNING = "it is in force, and amounts to the whole host: a command can start programs outside."

_FOR_EACH_PROCESSOR = 128  # builds start a worker for each, and a worker has many threads
_NOT_ON_MACOS = "it is not enforced: macOS cannot count this for one sandbox."


def unix_sockets(
    merged: Merged, place: Place, links: Links, granted: Iterable[ListItem]
) -> Iterator[ListItem]:
    for socket in granted:
        if link := links.planted(socket.value):
            merged.problems.append(through_a_link(link, socket.origin))
        else:
            yield socket
    if merged.value(key := "sandbox.network.allowAllUnixSockets"):
        fix = "List the sockets in allowUnixSockets instead."
        merged.report(merged.items(key)[0].origin, _WARNING, fix)
    for item in merged.items("sandbox.network.allowUnixSockets"):
        try:
            path = single_path(item.value, place.home, item.source.folder)
        except ValueError as error:
            merged.report(item.origin, f"it has no effect: {error}.")
            continue
        if link := links.planted(path):
            merged.problems.append(through_a_link(link, item.origin))
            continue
        if "*" in path or "$" in path:
            merged.report(
                item.origin, f"it names {path}: wildcards and variables are not expanded."
            )
        if service_at(item.value, links.real(path)):
            fix = "An entry in sandbox.excludedCommands is narrower, and asks first."
            merged.report(item.origin, _WARNING, fix)
        yield ListItem(links.real(path), item.origin)


def devices(merged: Merged) -> Iterator[ListItem]:
    for item in merged.items("pinfold.devices"):
        path = os.path.normpath(item.value)
        if path.startswith("/dev/") and "\0" not in path:
            yield ListItem(path, item.origin)
        else:
            merged.report(item.origin, "it has no effect: a device is a path under /dev.")


def containers(merged: Merged, granted: Iterable[ListItem]) -> bool:
    is_set = merged.value(key := "pinfold.containers")
    if sys.platform == "linux":
        return bool([*granted] or is_set)
    if is_set:
        merged.report(merged.items(key)[0].origin, "it has no effect on macOS.", DOCKER_OUTSIDE)
    return False


def limits(merged: Merged) -> Limits:
    """Read `pinfold.limits`, of which the lowest value in any scope wins."""
    usual = max(DEFAULT_PROCESSES, _FOR_EACH_PROCESSOR * (os.cpu_count() or 1))
    if sys.platform == "darwin":
        for item in (*merged.items(PROCESSES), *merged.items(MEMORY)):
            merged.report(item.origin, _NOT_ON_MACOS)
    return Limits(
        _lowest(merged, PROCESSES, usual) or Limit(PROCESSES, usual),
        _lowest(merged, MEMORY),
        _lowest(merged, FILE_SIZE),
    )


def _lowest(merged: Merged, key: str, default: int | None = None) -> Limit | None:
    if not (items := merged.items(key)):
        return None
    lowest = items[0]
    if default and lowest.value > default and not any(i.origin.scope.trusted for i in items):
        for item in items:
            message = f"it is ignored: a repository's file cannot raise it above {default}."
            merged.report(item.origin, message, "To accept it, set it in your own settings.")
        return None
    for item in items:
        if item.value > lowest.value:
            merged.report(item.origin, f"it is ignored: {lowest.origin} is lower.")
    if forced := merged.builtin_forced:
        merged.report(lowest.origin, f"it holds only under `pinfold run`, because of {forced}.")
    return Limit(key, int(lowest.value), lowest.origin)
