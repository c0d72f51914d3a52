"""Version control programs that not every machine has. `.ci/run` installs them."""

import os
import shutil
from pathlib import Path

import pytest

NEWER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pinfold-tests/vcs/bin")


def use_newer_programs(world):
    """Put jj and a git that has reftable first on the world's PATH, or skip the test."""
    if not (NEWER / "jj").exists():
        pytest.skip("needs jj and git 2.46 or later, which .ci/run installs if it finds micromamba")
    for name in ("git", "jj"):
        link = world.path(f"~/.local/bin/{name}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(NEWER / name)
    world.env |= {"JJ_USER": "Dev", "JJ_EMAIL": "dev@example.test"}


def use_mercurial(world):
    if not shutil.which("hg"):
        pytest.skip("needs Mercurial")
    world.write("~/.hgrc", "[ui]\nusername = Dev\n[extensions]\nrebase =\nshare =\nstrip =\n")
