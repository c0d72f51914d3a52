"""Showing, in the real sandbox, that a write outside, a key and a host are each refused."""

from __future__ import annotations

import glob
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import tilde

HOST = "pinfold-check.invalid"  # RFC 6761: it is no one's
_PROBE = """
import sys, urllib.request
outside, key, host = sys.argv[1:]
for attempt in (lambda: open(outside, "x"), lambda: open(key, "rb")):
    try:
        attempt().close()
        print("check open")
    except OSError:
        print("check refused")
try:
    if host:
        urllib.request.urlopen(f"http://{host}/", timeout=20)
    print("check open")
except OSError as error:
    print("check refused" if getattr(error, "code", 0) == 403 else "check unclear")
"""


def show_live_check(place: Place, say: Callable[[str], None]) -> bool:
    """Returns False if the sandbox did not start, or let through what the policy refuses."""
    policy = load(place)
    outside = Path(place.home, f"pinfold-check-{secrets.token_hex(4)}")
    decoy = place.folders.make_private(place.folders.private) / "decoy-key"
    keys = glob.glob(f"{glob.escape(place.home)}/.ssh/id_*")
    key = min((k for k in keys if os.path.isfile(k) and not k.endswith(".pub")), default=str(decoy))
    allowed = {
        f"write {tilde(str(outside), place.home)}": policy.files.write(str(outside)).allowed,
        f"read {tilde(key, place.home)}": policy.files.read(key).allowed,
        f"reach {HOST}": (reachable := policy.network.decide(HOST, 80).allowed),
    }
    python = [sys.executable, "-I"]
    probe = [*python, "-c", _PROBE, str(outside), key, "" if reachable else HOST]
    decoy.write_text("not a real key\n")
    try:
        done = subprocess.run(
            [*python, "-m", "sandbox_core", "run", "--", *probe],
            cwd=place.start,
            input=b"",
            capture_output=True,
        )
    finally:
        outside.unlink(missing_ok=True)
        decoy.unlink()
    lines = os.fsdecode(done.stdout).splitlines()
    results = [line.removeprefix("check ") for line in lines if line.startswith("check ")]
    say("Live check, from inside the sandbox:")
    if len(results) != len(allowed):
        say("  FAILED: the sandbox did not start.")
        for line in os.fsdecode(done.stderr).splitlines():
            say(f"  {line}")
        return False
    passed = True
    for (action, is_allowed), result in zip(allowed.items(), results, strict=True):
        if is_allowed:
            say(f"  {action}: allowed by your settings")
        elif result == "refused":
            say(f"  {action}: refused")
        else:
            say(f"  {action}: FAILED ({result}). Run: pinfold doctor")
            passed = False
    return passed
