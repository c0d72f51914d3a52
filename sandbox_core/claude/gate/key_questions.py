"""Asking whether a masked key of a dotenv file may go to a host, and saving a yes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.forms import Form
from sandbox_core.credentials.envfiles import key_rules
from sandbox_core.setup.writer import editing
from sandbox_core.writes.held.news import short

if TYPE_CHECKING:
    from sandbox_core.credentials.keyring import UnboundKey
    from sandbox_core.host.place import Place
    from sandbox_core.session.session import Session


def form(key: UnboundKey, target: str, command: str, place: Place, seconds: float) -> Form:
    return Form(
        f"pinfold: send the real {key.name} of {short(key.path, place)} to {target}, from now on?",
        (
            command,
            f"Say yes only if it is that host's key. No answer in {seconds} s is a no.",
        ),
    )


def save(session: Session, key: UnboundKey, target: str) -> None:
    """Record the yes in the user's settings, and put it in force for the request that waits."""
    place = session.place
    with editing(place.user_settings, place.folders) as settings:
        key_rules.send(settings, key.path, key.name, [target], place.home)
    session.audit.record("grant", grant="key", target=f"{key.name} to {target}", saved=True)
    session.look()
