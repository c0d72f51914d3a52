"""The program that `claude/supervisor/launch.py` starts: the supervisor, given pinfold's verbs.

The verbs build on the supervisor's code, so it cannot import them. It is handed them here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.supervisor.main import run

if TYPE_CHECKING:
    from sandbox_core.policy.proposal import Proposal
    from sandbox_core.session.session import Session


def _propose(session: Session, arguments: tuple[str, ...], cwd: str) -> Proposal | None:
    # Most sessions never run a pinfold command, and should not wait for click to load.
    from sandbox_core.cli.in_session import propose

    return propose(session, arguments, cwd)


if __name__ == "__main__":
    run(_propose)
