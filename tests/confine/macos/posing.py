"""Ways to run pinfold on Linux as it would run on macOS."""

import site
import sys
import venv
from pathlib import Path

from tests.support.seatbelt import Seatbelt

AS_MACOS = (Path(__file__).parents[2] / "support/as_macos.py").read_text()
WITHOUT_THE_PROBE = "from sandbox_core.session import apply; apply.probe = lambda *_: None"


def pose(world, more):
    start = "del sys.argv[1:7]; from sandbox_core.cli.main import main; main()"
    world.wrapper = [sys.executable, "-Ic", f"{AS_MACOS}\n{more}\n{start}"]


def posing_python(world):
    """An interpreter that poses by itself, so that the supervisor which it starts does too."""
    venv.create(folder := world.base / "posing", symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "as_macos.py").write_text(f"{AS_MACOS}\n{WITHOUT_THE_PROBE}")
    ours = site.getsitepackages()[0]
    (packages / "pose.pth").write_text(f"import site; site.addsitedir({ours!r}); import as_macos")
    return folder / "bin/python"


def in_python(world, code, *arguments):
    done = world.call([sys.executable, "-Ic", f"{AS_MACOS}\n{code}", *arguments])
    assert done.returncode == 0, done.stdout
    return done.stdout


def last_profile(world):
    return Seatbelt((world.base / "profile").read_text())
