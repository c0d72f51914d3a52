"""The credentials within reach of a project, and what a command would see of each."""

from __future__ import annotations

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.credentials.envfiles.files import EnvFiles, is_own_dotenv
from sandbox_core.credentials.masking import Masking
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.host.stores import store_rules
from sandbox_core.policy.masks import DOTENV_KEYS
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.patterns import PathPattern, depth_of
from sandbox_core.policy.variables import VariableRules

Kind = Literal["variable", "store", "dotenv", "file"]
_DOTENV_DEPTH = 4
_NOT_THE_PROJECTS = {".git", ".venv", "venv", "node_modules", "target", "vendor"}


@dataclass(frozen=True)
class Credential:
    kind: Kind
    name: str
    state: Literal["exposed", "hidden", "masked"]
    hosts: tuple[str, ...] = ()  # where a masked one is sent
    rule: Origin | None = None


def inventory(
    policy: Policy,
    masking: Masking,
    environ: Mapping[str, str],
    place: Place,
) -> list[Credential]:
    """Return each variable and file that holds a credential, or may, with its state."""
    stores = (rule.pattern for rule in store_rules(place, agent=False))
    listed = {mask.source for mask in policy.credentials.masks}
    variables = [
        _variable(name, value, policy, masking)
        for name, value in sorted(environ.items())
        if name in listed
        or (value and VariableRules().hidden_by(name, value))
        or any(fnmatchcase(name, rule.name) for rule in policy.variables.deny)
    ]
    named = (r for r in policy.files.rules if r.origin.key.startswith("sandbox.credentials"))
    places = (*(PathPattern(s) for s in listed if s.startswith("/")), *(r.pattern for r in named))
    files: dict[str, Kind] = {
        **{path: "file" for pattern in places for path in _existing(pattern)},
        **{path: "store" for pattern in stores for path in _existing(pattern)},
        **{file.path: "store" for file in policy.credentials.tool_files if file.is_secret},
        **dict.fromkeys((*_dotenv_files(place), *masking.dotenvs), "dotenv"),
    }
    return variables + [_file(kind, path, policy, masking) for path, kind in sorted(files.items())]


def masking_now(policy: Policy, place: Place, also: Iterable[str] = ()) -> Masking:
    """Return what a session that started now would mask, and the problems that it would meet.

    `also` has dotenv files that may lie too deep for this quick search.
    """
    # The folder is not in /tmp, where a running sandbox could read and replace what is written.
    with tempfile.TemporaryDirectory(
        dir=place.folders.make_private(place.folders.private)
    ) as folder:
        vault = Vault(Path(folder), os.environ, can_mask_files=REMAPS)
        update = partial(vault.update, writable=within_reach(policy.files, place.root))
        return EnvFiles(place).masking(policy, {*_dotenv_files(place), *also}, update)


def find_masked_dotenvs(policy: Policy, place: Place) -> None:
    """Bring `last_masked` up to date, where no session has done so."""
    if any(_dotenv_files(place)):
        masking_now(policy, place)


def _variable(name: str, value: str, policy: Policy, masking: Masking) -> Credential:
    if name in masking.variables:
        return _masked("variable", name, policy)
    rule = masking.denied_variables.get(name) or policy.variables.hidden_by(name, value)
    return Credential("variable", name, "hidden" if rule else "exposed", rule=rule)


def _file(kind: Kind, path: str, policy: Policy, masking: Masking) -> Credential:
    real = real_path(path)
    redacted = any(file.is_shown and file.real == real for file in policy.credentials.tool_files)
    if real in masking.tools_only and real in masking.denied_files:
        return Credential(kind, path, "hidden", rule=masking.denied_files[real])
    if real in masking.tools_only:
        return Credential(kind, path, "exposed")
    if real in masking.dotenvs:
        origins = (m.origin for m in policy.credentials.masks if real_path(m.source) == real)
        return Credential(kind, path, "masked", masking.hosts[real], next(origins, DOTENV_KEYS))
    if real in masking.files and not redacted:
        return _masked(kind, path, policy)
    refusals = (d.origin for d in map(policy.files.read, (path, real)) if not d.allowed)
    rule = masking.denied_files.get(path) or next(refusals, None)
    return Credential(kind, path, "hidden" if rule else "exposed", rule=rule)


def _masked(kind: Kind, name: str, policy: Policy) -> Credential:
    same = str if kind == "variable" else real_path
    masks = [mask for mask in policy.credentials.masks if same(mask.source) == same(name)]
    hosts = dict.fromkeys(str(host) for mask in masks for host in mask.inject_hosts)
    return Credential(kind, name, "masked", tuple(hosts), masks[0].origin if masks else None)


def _existing(pattern: PathPattern) -> list[str]:
    """Return the paths that match. `**` stands for one level only, to keep a listing quick."""
    return glob.glob(os.path.join(glob.escape(pattern.base), *pattern.parts))


def _dotenv_files(place: Place) -> Iterator[str]:
    for folder, subfolders, names in os.walk(place.root):
        too_deep = depth_of(folder) - depth_of(place.root) >= _DOTENV_DEPTH
        subfolders[:] = [] if too_deep else set(subfolders) - _NOT_THE_PROJECTS
        paths = (os.path.join(folder, name) for name in names if ".env" in name)
        yield from (path for path in paths if is_own_dotenv(path, place))
