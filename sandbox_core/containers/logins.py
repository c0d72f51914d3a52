"""Gives the docker command the stand-ins of the user's logins, once those are masked."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.log import logged


def with_logins(variables: Mapping[str, str], stand_in: str | None, public: Path) -> dict[str, str]:
    """`stand_in` is the masked copy of the user's config.json, if there is one.

    The folder is the session's own, since each session has other stand-ins. The rest of the user's
    file is left out, as it names their own engine and credential helpers.
    """
    with logged(OSError, ValueError, LookupError, TypeError):
        if stand_in:
            logins = {"auths": json.loads(Path(stand_in).read_bytes())["auths"]}
            os.makedirs(folder := public / "docker", exist_ok=True)
            atomic.replace(folder / "config.json", json.dumps(logins).encode())
            builders = f"{variables['DOCKER_CONFIG']}/buildx"  # This one has to be writable.
            return {**variables, "DOCKER_CONFIG": str(folder), "BUILDX_CONFIG": builders}
    return dict(variables)
