"""Making the entry Claude Code's shell prefix, without losing the prefix that was there."""

from __future__ import annotations

from collections.abc import Iterable

from sandbox_core.config.settings.reader import Settings, value_at
from sandbox_core.config.settings.record import Record
from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError, printable

VARIABLE = "CLAUDE_CODE_SHELL_PREFIX"
KEY = f"env.{VARIABLE}"
CHAINED_KEY = "env.PINFOLD_CHAINED_PREFIX"
_INHERITED = "inherited-prefix"


def put_prefix(record: Record, folders: Folders, below: Iterable[object], inherited: str) -> None:
    """Make the entry the shell prefix, and chain to the prefix that would otherwise be in effect.

    `below` holds each lower settings file's prefix or None, highest first. `inherited` is the one
    in the environment.
    """
    if " -" in str(folders.entry):
        cause = f'Claude Code would take the " -" in {folders.entry} for the start of an option.'
        raise PinfoldError(printable(f"{cause} Set XDG_DATA_HOME elsewhere, and install again."))
    values = (record.users_value(KEY), *below)
    earlier = next((v for v in values if isinstance(v, str) and not _is_an_entry(v)), None)
    if earlier is None and inherited and not _is_an_entry(inherited):
        earlier = inherited
        record.note(_INHERITED)
    elif earlier is not None:
        record.note(_INHERITED, False)
    if earlier:
        record.put(CHAINED_KEY, earlier)
    elif not record.knows(_INHERITED):  # In a session, the entry hides an inherited prefix.
        record.restore(CHAINED_KEY)
    record.put(KEY, str(folders.entry))


def drop_unrecorded(settings: Settings) -> None:
    """Take out an entry that the record does not list, as after the user deleted the record."""
    if _is_an_entry(str(value_at(settings, KEY))):
        del settings["env"][VARIABLE]


def _is_an_entry(prefix: str) -> bool:
    """Recognise any installation's entry, since a project may be shared with a container."""
    return prefix.endswith("/pinfold/entry")
