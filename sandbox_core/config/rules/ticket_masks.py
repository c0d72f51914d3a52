"""A ticket's own credentials, as masked variables."""

from __future__ import annotations

from dataclasses import replace

from sandbox_core.config.settings.sources import Source
from sandbox_core.fs.observations import Observations
from sandbox_core.host import ticket_credentials
from sandbox_core.host.place import Place
from sandbox_core.policy.masks import Credentials
from sandbox_core.policy.origin import Scope


class TicketMasks:
    """They pass through the settings' rules, so every denial and lock holds for them too."""

    def __init__(self, place: Place, observations: Observations, *, is_ticket: bool) -> None:
        self._root = place.root
        self._file = ticket_credentials.file_of(place.folders, place.root)
        self._kept = observations.see(ticket_credentials.kept, self._file) if is_ticket else ()

    def among(self, sources: list[Source]) -> list[Source]:
        """`sources`, with the entries just below the administrator's. These hold no value."""
        if not self._kept:
            return sources
        entries = [{"name": c.name, "mode": "mask", "injectHosts": [*c.hosts]} for c in self._kept]
        hosts = dict.fromkeys(host for credential in self._kept for host in credential.hosts)
        sandbox = {"credentials": {"envVars": entries}, "network": {"allowedDomains": [*hosts]}}
        own = Source(Scope.USER, str(self._file), self._root, {"sandbox": sandbox})
        rank = sum(source.scope is Scope.MANAGED for source in sources)
        return [*sources[:rank], own, *sources[rank:]]

    def filled(self, credentials: Credentials) -> Credentials:
        """No other entry for the same variable gets the ticket's value, or adds a host to it."""
        masks = credentials.masks
        for credential in self._kept:
            same = [m for m in masks if (m.kind, m.source) == ("variable", credential.name)]
            own = [mask for mask in same if mask.origin.file == str(self._file)]
            if own and same[0] is own[0]:
                rest = (mask for mask in masks if mask not in same)
                masks = (*rest, replace(own[0], value=credential.value))
            else:  # the administrator has an entry for it
                masks = tuple(mask for mask in masks if mask not in own)
        return replace(credentials, masks=masks)
