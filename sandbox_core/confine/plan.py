"""What a sandbox must look like, as data that any backend can carry out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_core.fs.stamps import Stamp
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.tool_names import ToolNames

OWN = ("/dev", "/proc")  # a view has its own, so the host's are never shown


class Layer(NamedTuple):
    """Folders whose content is shown together at one path. `upper` takes every change."""

    lowers: tuple[str, ...]  # the first one wins
    upper: str
    workplace: str  # a folder for the backend's own files, which no command can write
    # These are the folders' inodes, so that replacing one makes a different layer.
    inodes: tuple[int, ...]
    also_at: str = ""  # If set, commands see it over this read-only folder too, which is a lower.
    version: int = 0  # A layer of another version is mounted anew.


@dataclass(frozen=True)
class Plan:
    """What commands may see and do. Paths are absolute, and only their last name may be a link."""

    files: FileRules  # These cover links' targets too, and leave out the file tools' own rules.
    # These are the existing paths that a rule names, for a backend that cannot match patterns.
    places: Mapping[str, Stamp] = field(default_factory=dict)
    # These are newer stamps for some places. They are kept apart because /tmp's changes after each
    # command, which would otherwise mean a new copy of all the places.
    restamped: Mapping[str, Stamp] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()  # `files` is already known to hide these places.
    links: frozenset[str] = frozenset()  # These lead to a denied path, so they must not change.

    # These five need `platforms.REMAPS`, and are empty without it.
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # the file or folder to show
    # A running job keeps what it has at these stand-ins, since they only add to the real file.
    additive: frozenset[str] = frozenset()
    redirects: Mapping[str, str] = field(default_factory=dict)  # shown as a link to a private copy
    private_folders: Mapping[str, str] = field(default_factory=dict)  # the folder to show instead
    layers: Mapping[str, Layer] = field(default_factory=dict)  # a backend may do without any

    brokered: bool = False  # whether a broker makes the commands' writes
    # What it must ask about besides: see screen.py.
    watched: tuple[str, str, frozenset[str], dict[str, str]] = ("", "", frozenset(), {})
    tool_names: ToolNames = field(default_factory=ToolNames)  # It holds writes at these too.
    # These two are for a backend that refuses new repositories by name.
    git_dirs: tuple[str, ...] = ()  # the existing ones, whose hooks and keys have rules
    lone_heads: tuple[str, ...] = ()  # folders that hold a HEAD, and are no repository yet
    unix_sockets: tuple[str, ...] = ()  # the host's, or folders of them
    all_unix_sockets: bool = False
    devices: tuple[str, ...] = ()

    # These are for a backend that shares the host's network.
    host_ports: tuple[int, ...] = ()  # on loopback: the proxy's, and each listed `localhost:PORT`
    local_binding: bool = False
    mach_lookup: tuple[str, ...] = ()
    weaker_network: bool = False

    def held_root(self, path: str) -> str | None:
        """The outermost path around `path` whose writes are held, by a rule or by its name."""
        if self.files.access(path) == "write":
            return self.tool_names.root_of(path)
        return self.files.held_root(path)

    def is_held_by_name(self, root: str) -> bool:
        """Whether `root` is held though no rule names it, so that its folder may come and go."""
        return self.tool_names.root_of(root) == root and self.files.access(root) == "write"

    @property
    def covered(self) -> dict[str, str]:
        """The folders of the user's over which a layer is shown, each with that layer's path."""
        return {layer.also_at: path for path, layer in self.layers.items() if layer.also_at}

    def stamp(self, path: str) -> Stamp | None:
        return self.restamped.get(path) or self.places.get(path)
