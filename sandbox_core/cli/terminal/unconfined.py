"""Some verbs need what the sandbox hides, and would give a wrong answer from inside it."""

from __future__ import annotations

import os

from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.environment import MARK


def insist_on_outside(verb: str) -> None:
    if MARK in os.environ:
        raise PinfoldError(
            f"{verb} cannot work from inside the sandbox. Run `pinfold {verb}` alone on its line, "
            "or in your own terminal."
        )
