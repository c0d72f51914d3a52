"""Turns a plan into mounts: one wherever the rules' answer differs from the folder above."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from sandbox_core.confine.plan import OWN, Plan
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join, lineage

# What can be added to a view in use. Any other mount is made only as a view is built.
RESTRICTIONS = ("hide", "lock", "link", "pin")
_SHOWS = {"lock": "read", "private": "hide", "stand-in": "hide"}


class Mount(NamedTuple):
    """One mount of a view. `kind` says what `path` shows.

    write, read       the host's own file or folder, writable or not
    lock              what is there, read-only
    hide              an empty file or folder of mode 000, or a folder that is `source`, "listable"
    skeleton          an empty folder, but for the way to the mounts inside it
    mountpoint        nothing: a place for a mount inside `source`, a folder that covers another
    stand-in, private the file or the folder `source`
    layer             what is there: the keeper's overlay, if it could mount one
    same-layer        the overlay at `source`. It sorts after a `read` mount of the same path
    link              a link to `source`
    socket, device    the host's, which can be used
    pin               what is there, which cannot be renamed or removed
    """

    path: str
    kind: str
    source: str = ""


class Access:
    """Remembers the rules' answers: a plan changes far more often than its rules."""

    def __init__(self, files: FileRules, hidden: Iterable[str] = ()) -> None:
        self.files = files
        self._known = dict.fromkeys(hidden, "hide")

    def to(self, path: str) -> str:
        if path not in self._known:
            self._known[path] = self.files.access(path)
        return self._known[path]


def mounts_for(plan: Plan, access: Access) -> list[Mount]:
    """The mounts that carry out `plan`, sorted so that parents come first."""
    shown = {"/": "write" if access.to("/") == "write" else "read"}
    mounts = {"/": Mount("/", "write")} if shown["/"] == "write" else {}
    paths = {*plan.places, *plan.private_folders} - {"/"}
    if access.to("/") == "hide":  # A mount on the root itself would not be seen.
        tops = (join("/", name) for name in os.listdir("/"))
        paths.update(top for top in tops if top not in OWN and not os.path.islink(top))
    mountpoints, links = [], set(plan.links)
    for path in sorted(paths):
        above = next(folder for folder in lineage(path) if folder in shown)
        mount = _mount(plan, path, access.to(path), shown[above])
        if mount is None:
            continue
        if mount.kind == "pin":
            links.add(path)
            continue
        if shown[above] == "hide" and not inside(path, "/dev"):
            if mounts[above].kind == "hide":
                mounts[above] = Mount(above, "skeleton")
            mountpoints.append(Mount(path, "mountpoint", above))
        mounts[path] = mount
        shown[path] = _SHOWS.get(mount.kind, mount.kind)
    if shown["/"] == "write":
        mounts.setdefault("/sys", Mount("/sys", "lock"))
    # The broker keeps a held path in its place, and lets its folder go once it is empty.
    shown_ones = (path for path in mounts if access.to(path) != "hide" or path in plan.stand_ins)
    fixed = mounts.keys() - filter(plan.files.held_root, shown_ones if plan.brokered else ())
    pins = _pins({*fixed, *links, *plan.layers}, mounts, access)
    layers = [Mount(path, "layer") for path in plan.layers]
    layers += (Mount(path, "same-layer", source) for path, source in plan.covered.items())
    devices = [Mount(path, "device") for path in plan.devices]
    return sorted([*mounts.values(), *mountpoints, *pins, *layers, *devices])


def as_restriction(mount: Mount, plan: Plan) -> Mount | None:
    """The nearest thing to `mount` that a view in use can take."""
    if mount.kind == "stand-in" and mount.path in plan.additive:
        return None
    if mount.kind == "stand-in" and plan.files.held_root(mount.path):
        return mount  # A development server reads its dotenv file again when the user edits it.
    if mount.kind in ("skeleton", "stand-in"):
        return Mount(mount.path, "hide")
    return mount if mount.kind in RESTRICTIONS else None


def _mount(plan: Plan, path: str, wanted: str, around: str) -> Mount | None:
    """The mount that gives `path` the `wanted` access, in a folder whose access is `around`."""
    if path in plan.private_folders:
        return Mount(path, "private", plan.private_folders[path])
    if path in plan.stand_ins:
        return Mount(path, "stand-in", plan.stand_ins[path])
    if path in plan.redirects and around != "hide":
        return Mount(path, "link", plan.redirects[path])
    kind = plan.places[path].kind if path in plan.places else stat.S_IFDIR
    if kind == stat.S_IFSOCK and _socket_is_open(plan, path):
        return Mount(path, "socket")
    if wanted == around or (wanted == "write" and any(inside(path, own) for own in OWN)):
        return None
    if kind == stat.S_IFLNK and around != "hide":  # Its target has a rule of its own.
        return Mount(path, "pin") if around == "write" else None
    if wanted == "hide" and kind == stat.S_IFDIR and plan.files.lists_as_empty(path):
        return Mount(path, "hide", "listable")
    return Mount(path, "lock" if (wanted, around) == ("read", "write") else wanted)


def _socket_is_open(plan: Plan, path: str) -> bool:
    hiders = plan.files.hiders(plan.files.matches(path))
    ways_out = any(rule.origin.scope is Scope.BUILTIN for rule in hiders)
    return not ways_out and any(inside(path, listed) for listed in plan.unix_sockets)


def _pins(held: set[str], mounts: dict[str, Mount], access: Access) -> list[Mount]:
    """Pins for the folders above `held`, since a rename would carry their mounts away."""
    names: set[str] = set()
    for path in held:
        for name in lineage(path):
            if name in names:
                break
            names.add(name)
    loose = names - {*mounts, "/"}
    return [Mount(name, "pin") for name in loose if access.to(os.path.dirname(name)) == "write"]
