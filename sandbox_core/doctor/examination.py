"""Runs every check in one temporary session."""

from __future__ import annotations

from collections.abc import Mapping

from sandbox_core.doctor import client_check, confinement, set_up, user_hooks
from sandbox_core.doctor import credentials as secrets
from sandbox_core.doctor import hosts as network_gate
from sandbox_core.doctor.finding import Check, Finding
from sandbox_core.doctor.probing import run_probes
from sandbox_core.host.place import Place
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
    found["setup"] += set_up.dependencies(place)
    try:
        with Session.temporary(place, environ) as session:
            _probe(session, found)
            _review(session, found)
            found["setup"] += client_check.claude_code(place, session.settings().enabled)
    except (PinfoldError, OSError) as error:
        found["setup"].append(Finding.of_error(error))
    return [Check(name, title, (*found[name],) or (_UNPROVEN,)) for name, title in _TITLES.items()]


def _probe(session: Session, found: Found) -> None:
    place, policy = session.place, session.policy()
    within_reach = secrets.find(place, policy, session.environ)
    try:
        probed = run_probes(session, within_reach.all_files())
    except (PinfoldError, OSError) as error:
        found["confinement"].append(Finding.of_error(error))
        found["credentials"].append(_UNPROVEN)
        found["hosts"].append(_UNPROVEN)
        return
    found["confinement"] += confinement.probes(probed, policy)
    found["confinement"] += (Finding("note", limit) for limit in session.ready().shortcomings)
    if cause := session.why_no_undo():
        found["confinement"].append(Finding("note", f"Undo is not available: {cause}."))
    found["credentials"] += secrets.probes(probed, within_reach, policy)
    found["hosts"] += network_gate.probes(probed)


def _review(session: Session, found: Found) -> None:
    place, policy = session.place, session.policy()
    found["confinement"] += (
        *confinement.sockets(policy),
        *confinement.exclusions(policy),
        *confinement.switches(policy),
        *confinement.search_path(policy, session.environ),
        *user_hooks.run_outside(place, policy, session.environ),
    )
    found["hosts"] += network_gate.breadth(place, policy.network)
    flagged = {finding.origin for finding in found["confinement"]} - {None}
    found["setup"] += set_up.bubblewrap(policy)
    found["setup"] += set_up.watching(place)
    found["setup"] += set_up.collector(place, policy)
    found["setup"] += (one for one in set_up.in_force(policy) if one.origin not in flagged)
