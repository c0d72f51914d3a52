"""The part of the user's PATH that is safe to run their own tools from, outside the sandbox."""

from __future__ import annotations

import os

from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import inside


def trusted_folders(place: Place) -> list[str]:
    """PATH less what a sandbox may write: the project, temp, caches and virtual environments."""
    tops = (place.root, *place.temp, str(place.folders.cache))
    writable = [top for top in tops if not inside(place.home, top)]
    return [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not any(inside(real_path(folder), top) for top in writable)
        and not os.path.exists(os.path.join(folder, "../pyvenv.cfg"))
    ]
