"""Runs the checks in one temporary session: all for `pinfold doctor`, or the installer's three."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Mapping

from sandbox_core.doctor import confinement, credentials, hosts, set_up, user_hooks
from sandbox_core.doctor.finding import Check, Finding
from sandbox_core.doctor.probing import HOST, run_probes
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import join, tilde
from sandbox_core.session.session import Session

_TITLES = {
    "setup": "Dependencies and set-up",
    "confinement": "Gate 1, the sandbox confines",
    "credentials": "Gate 2, credentials are hidden or masked",
    "hosts": "Gate 3, hosts are narrow",
}
_UNPROVEN = Finding("fail", "No probe could run, so this is not proven.", "Mend the fault above.")

_ByCheck = dict[str, list[Finding]]


def examine(place: Place, environ: Mapping[str, str]) -> list[Check]:
    """Return the check of the set-up and of each gate. A gate that found nothing has failed."""
    found: _ByCheck = {name: [] for name in _TITLES}
    found["setup"] += set_up.dependencies(place)
    try:
        with Session.temporary(place, environ) as session:
            _probe(session, found)
            _review(session, found)
            found["setup"] += set_up.claude_code(place, session.settings().enabled)
    except (PinfoldError, OSError) as error:
        found["setup"].append(Finding.of_error(error))
    found["setup"] += set_up.git(place)
    return [Check(name, title, (*found[name],) or (_UNPROVEN,)) for name, title in _TITLES.items()]


def live_check(place: Place, say: Callable[[str], None]) -> bool:
    """Show that a write outside, a key and a host are refused, and return whether they were."""
    keys = glob.glob(f"{glob.escape(place.home)}/.ssh/id_*")
    keys = sorted(key for key in keys if os.path.isfile(key) and not key.endswith(".pub"))[:1]
    say("Live check, from inside the sandbox:")
    try:
        with Session.temporary(place, os.environ) as session:
            files, probed = session.policy().files, run_probes(session, keys)
    except (PinfoldError, OSError) as error:
        for line in f"FAILED: the sandbox did not start.\n{error}".split("\n"):
            say(f"  {line}")
        return False
    key = tilde(keys[0], place.home) if keys else "a decoy key"
    may_read = any(files.read(each).allowed for each in keys)
    may_write = files.write(join(place.home, "new-file")).allowed
    passed = True
    for action, is_allowed, got_through in (
        ("write in your home folder", may_write, bool(probed.wrote_outside)),
        (f"read {key}", may_read, probed.read_decoy or bool(probed.real_files)),
        (f"reach {HOST}", probed.host_refused is None, not probed.host_refused),
    ):
        result = "FAILED. Run: pinfold doctor" if got_through else "refused"
        say(f"  {action}: {'allowed by your settings' if is_allowed else result}")
        passed &= is_allowed or not got_through
    return passed


def _probe(session: Session, found: _ByCheck) -> None:
    """Add what a program in the sandbox really got through to."""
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
    found["confinement"] += (Finding("note", limit) for limit in session.ready().shortcomings)
    if cause := session.why_no_undo():
        found["confinement"].append(Finding("note", f"Undo is not available: {cause}."))
    found["credentials"] += credentials.probes(probed, within_reach, policy)
    found["hosts"] += hosts.probes(probed)


def _review(session: Session, found: _ByCheck) -> None:
    """Add what can be told from the settings, with nothing tried."""
    place, policy = session.place, session.policy()
    found["confinement"] += (
        *confinement.sockets(policy),
        *confinement.exclusions(policy),
        *confinement.switches(policy),
        *confinement.search_path(policy, session.environ),
        *user_hooks.run_outside(place, policy, session.environ),
    )
    found["hosts"] += hosts.breadth(place, policy.network)
    flagged = {finding.origin for finding in found["confinement"]} - {None}
    found["setup"] += set_up.bubblewrap(policy)
    found["setup"] += set_up.watching(place)
    found["setup"] += set_up.containers(place, policy)
    found["setup"] += set_up.collector(place, policy)
    found["setup"] += (one for one in set_up.in_force(policy) if one.origin not in flagged)
