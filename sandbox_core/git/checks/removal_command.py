"""Refusing the git commands that would stop halfway where no broker runs."""

from __future__ import annotations

import os
from itertools import pairwise

from sandbox_core.git.discovery.survey import Survey
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.shell_syntax import program_of, unwrapped, value_of

_REMOVE, _MIGRATE = ("worktree", "remove"), ("refs", "migrate")


def refuse_unless_whole(command: str, survey: Survey) -> None:
    """Raises PinfoldError if the line would remove a guarded worktree, or migrate the refs."""
    if not any(all(word in command for word in verb) for verb in (_REMOVE, _MIGRATE)):
        return
    from sandbox_core.policy.shell_syntax import every_command

    linked = {
        os.path.basename(folder)
        for folder, git_dir in survey.checkouts.items()
        if survey.common_dir(git_dir) != git_dir
    }
    for words in map(unwrapped, every_command(command)):
        program = program_of(words[0]) if words else ""
        if program in ("sh", "bash", "zsh") and "-c" in words[:-1]:
            refuse_unless_whole(value_of(words[words.index("-c") + 1], {}) or "", survey)
        elif program == "git" and _MIGRATE in pairwise(words):
            raise _refusal(_MIGRATE)
        elif program == "git" and linked and _REMOVE in pairwise(words):
            named = (w for w in words[words.index("remove") + 1 :] if not w.startswith("-"))
            names = (os.path.basename(os.path.normpath(value_of(w, {}) or ".")) for w in named)
            if any(name in (*linked, ".", "..") for name in names):
                raise _refusal(_REMOVE)


def _refusal(verb: tuple[str, str]) -> PinfoldError:
    return PinfoldError(
        f"nothing was run: without the broker, `git {' '.join(verb)}` would stop halfway."
        "\n  Ask the user to run it in their own terminal."
    )
