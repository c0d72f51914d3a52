"""Runs every check in one temporary session."""

from __future__ import annotations

from collections.abc import Mapping

from sandbox_core.cli.checks import client, confinement, credentials, hooks, hosts, setup
from sandbox_core.cli.checks.finding import Check, Finding
from sandbox_core.cli.checks.probe import run_probes
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

_TITLES = {
    "setup": "Dependencies and set-up",
    "confinement": "Gate 1, the sandbox confines",
    "credentials": "Gate 2, credentials are hidden or masked",
    "hosts": "Gate 3, hosts are narrow",
}
_UNPROVEN = Finding("fail", "No probe could run, so this is not proven.", "Mend the fault above.")

Found = dict[str, list[Finding]]


def examine(place: Place, environ: Mapping[str, str]) -> list[Check]:
    found: Found = {name: [] for name in _TITLES}
    found["setup"] += setup.dependencies(place)
    try:
        with Session.temporary(place, environ) as session:
            _probe(session, found)
            _review(session, found)
            found["setup"] += client.claude_code(place, session.settings().enabled)
    except (PinfoldError, OSError) as error:
        found["setup"].append(Finding.of_error(error))
    return [Check(name, title, (*found[name],) or (_UNPROVEN,)) for name, title in _TITLES.items()]


def _probe(session: Session, found: Found) -> None:
    place, policy = session.place, session.policy()
    within_reach = credentials.find(place, policy, session.environ)
    try:
        probed = run_probes(session, within_reach.all_files())
    except (PinfoldError, OSError) as error:
        found["confinement"].append(Finding.of_error(error))
        found["credentials"].append(_UNPROVEN)
        found["hosts"].append(_UNPROVEN)
        return
    found["confinement"] += confinement.probes(probed, policy)
    found["confinement"] += (Finding("note", limit) for limit in session.limits())
    found["credentials"] += credentials.probes(probed, within_reach, policy)
    found["hosts"] += hosts.probes(probed)


def _review(session: Session, found: Found) -> None:
    place, policy = session.place, session.policy()
    found["confinement"] += (
        *confinement.sockets(policy),
        *confinement.exclusions(policy),
        *confinement.switches(policy),
        *confinement.search_path(policy, session.environ),
        *hooks.run_outside(place, policy.files.for_commands()),
    )
    found["hosts"] += hosts.breadth(place, policy.network)
    flagged = {finding.origin for finding in found["confinement"]} - {None}
    found["setup"] += setup.bubblewrap(policy)
    found["setup"] += setup.watching(place)
    found["setup"] += (one for one in setup.in_force(policy) if one.origin not in flagged)
