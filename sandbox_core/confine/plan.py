"""What a sandbox must look like, as data that any backend can carry out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_core.fs.stamps import Stamp
from sandbox_core.policy.files import FileRules

OWN = ("/dev", "/proc")  # a view has its own, so the host's are never shown


class Layer(NamedTuple):
    """Folders whose content shows at one path. `upper` takes every change."""

    lowers: tuple[str, ...]  # the first one wins
    upper: str
    workplace: str  # a folder for the backend's own files, which no command can write
    inodes: tuple[int, ...]  # of those folders: once one is replaced, this is another layer


@dataclass(frozen=True)
class Plan:
    """Paths are absolute, and only their last component may be a link."""

    files: FileRules  # with the targets of links, and without what is for tools only
    # What exists and is named by a rule or below, for a backend that cannot match patterns.
    places: Mapping[str, Stamp] = field(default_factory=dict)
    # Newer stamps for some of those. They are apart since /tmp's differs after each command.
    restamped: Mapping[str, Stamp] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()  # of the places, some that `files` is known to hide
    links: frozenset[str] = frozenset()  # they lead to a denied path, so must stay as they are

    # These four need `platforms.REMAPS`, and are empty without it.
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # the file or folder to show
    redirects: Mapping[str, str] = field(default_factory=dict)  # shown as a link to a private copy
    private_folders: Mapping[str, str] = field(default_factory=dict)  # the folder to show instead
    layers: Mapping[str, Layer] = field(default_factory=dict)  # a backend may do without any

    brokered: bool = False  # whether a broker makes the commands' writes
    # What it must ask about besides: see screen.py.
    watched: tuple[str, str, frozenset[str]] = ("", "", frozenset())
    unix_sockets: tuple[str, ...] = ()  # the host's, or folders of them
    all_unix_sockets: bool = False
    devices: tuple[str, ...] = ()

    # These are for a backend that shares the host's network.
    host_ports: tuple[int, ...] = ()  # on loopback: the proxy's, and each listed `localhost:PORT`
    local_binding: bool = False
    mach_lookup: tuple[str, ...] = ()
    weaker_network: bool = False

    def stamp(self, path: str) -> Stamp | None:
        return self.restamped.get(path) or self.places.get(path)
