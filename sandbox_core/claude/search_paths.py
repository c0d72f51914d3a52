"""Takes what commands can write out of the search paths of a program that runs outside."""

from __future__ import annotations

import re
from collections.abc import Mapping

from sandbox_core.host.programs import sandbox_can_change, system_path
from sandbox_core.policy.files import FileRules

# These variables list places from which programs load code.
LOADED_FROM = re.compile(
    r"PATH|FPATH|BASH_ENV|ENV|ZDOTDIR|LD_(LIBRARY_PATH|PRELOAD|AUDIT)|DYLD_\w+(_PATH|_LIBRARIES)"
    r"|PYTHON(PATH|HOME|USERBASE)|NODE_PATH|PERL5?LIB|RUBYLIB|GEM_(PATH|HOME)|CLASSPATH"
    r"|GIT_EXEC_PATH"
)


def outside_environment(environ: Mapping[str, str], files: FileRules) -> dict[str, str]:
    """Return `environ` without the search paths that sandboxed commands can write."""
    kept = dict(environ)
    for name in filter(LOADED_FROM.fullmatch, environ):
        kept[name] = fixed_places(environ[name], files)
        if not kept[name]:
            del kept[name]
    kept.setdefault("PATH", system_path())  # With no PATH, a shell searches the working folder.
    return kept


def fixed_places(places: str, files: FileRules) -> str:
    """Return the list of folders `places` without those that commands can write."""
    # The last name stands for whatever is loaded from there, which a glob may have opened.
    return ":".join(
        place
        for place in places.split(":")
        if place and not sandbox_can_change(f"{place}/any", files)
    )
