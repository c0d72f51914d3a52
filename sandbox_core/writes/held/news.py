"""Words the notices about held changes, so that the user hears of each change once."""

from __future__ import annotations

from collections.abc import Callable

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import some
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import HeldCopy
from sandbox_core.writes.held.store import REMOVED, HeldStore


def short(path: str, place: Place) -> str:
    """The path as people are shown it: relative to the project, or else to the home."""
    return path[len(place.root) + 1 :] if inside(path, place.root) else tilde(path, place.home)


def take_news(store: HeldStore, place: Place, log: Callable[[list[str]], None]) -> list[str]:
    """Notices for what the last `sync` found, which then counts as told. It needs the lock."""
    held: list[str] = []
    removed: list[str] = []
    contested: list[str] = []
    # rerere's list of conflicts is held during each one, and is nothing for the user to accept.
    for copy in (each for each in store.copies if not each.root.endswith("/MERGE_RR")):
        now = {below: _mark(copy, below) for below in copy.changed()}
        new = (below for below, mark in now.items() if copy.told.get(below) != mark)
        held += (_named(copy, below, place) for below in new)
        copy.told = now
        copy.save()
    for kept in store.kept:
        if not kept.told:
            (removed if kept.reason == REMOVED else contested).append(short(kept.path, place))
            store.mark(kept._replace(told=True))
    if held or removed:
        log([*held, *removed])
    news = []
    if held:
        news.append(
            f"pinfold: held the changes to {some(held)}, which would run outside the sandbox."
            " Only commands see them.\n"
            "  To apply them, the user reads `pinfold changes` and runs `pinfold accept`."
        )
    if removed:
        news.append(
            f"pinfold: a command removed {some(removed)}. A copy is kept: `pinfold reject` puts it"
            " back, and `pinfold accept` lets it go."
        )
    if contested:
        news.append(
            f"pinfold: the user has changed {some(contested)}, and their version stays."
            " `pinfold changes` shows the one that was held."
        )
    return news


def waiting(place: Place) -> int:
    """The number of changes that wait for the user. It does not wait for running commands."""
    store = HeldStore(place)
    if store.is_empty():
        return 0
    with store.locked():
        store.sync()
        return len(store.kept) + sum(len(copy.changed()) for copy in store.copies)


def too_large(paths: list[str], place: Place) -> str:
    return (
        f"pinfold: refused to write {some([short(path, place) for path in paths])}: held changes"
        f" may take at most {versions.MAX_BYTES >> 20} MiB.\n"
        "  To make room, ask the user to run `pinfold accept` or `pinfold reject`."
    )


def _mark(copy: HeldCopy, below: str) -> str:
    """What has to differ for a change to be told again.

    A job that rewrites one file all day is no news, but another key of git's is.
    """
    return " ".join(copy.keys) if copy.keys else str(below in copy.tree)


def _named(copy: HeldCopy, below: str, place: Place) -> str:
    name = short(copy.root + below, place)
    return f"{name} ({', '.join(copy.keys)})" if copy.keys else name
