"""Advice for Ubuntu, where AppArmor lets only programs with a profile use user namespaces.

It names Ubuntu's own profile for bubblewrap and no other. When two profiles attach to one program,
AppArmor applies neither, and the desktop, which loads its images through bubblewrap, fails.

That profile denies capabilities to bubblewrap's children. The sandbox's init needs none, and the
keeper, which makes the mounts, is not one of them.
"""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from pathlib import Path

PROFILES = Path("/etc/apparmor.d")
_UBUNTUS = "bwrap-userns-restrict"
_PROGRAM = "/usr/bin/bwrap"  # Ubuntu's profile attaches to this path alone.
_ATTACHES = re.compile(rf'(?m)^\s*(profile\s+\S+\s+)?"?{_PROGRAM}"?\s[^\n]*\{{\s*$')
_OURS = "bwrap-pinfold"  # The first release had users write this one.


def advice(program: str, profiles: Path = PROFILES) -> str:
    """The cause, and the commands that let `program` make namespaces."""
    cause = "AppArmor restricts user namespaces here, as on Ubuntu 24.04 and later."
    if program != _PROGRAM:
        return (
            f"{cause}\n  Ubuntu's profile for bubblewrap covers {_PROGRAM}, and not {program}.\n"
            f"  Remove {program}, or sandbox.bwrapPath if that names it, and run: "
            "sudo apt-get install bubblewrap"
        )
    steps = "".join(f"\n    {step}" for step in _steps(profiles, _others(profiles)))
    text = f"{cause}\n  To load Ubuntu's own profile for bubblewrap, run:{steps}"
    if not (profiles / _UBUNTUS).exists():
        text += "\n  It also applies to Flatpak, whose programs may then fail to save files."
    return text


def leftover(profiles: Path = PROFILES) -> tuple[str, str] | None:
    """The danger and the fix, if a profile for bubblewrap collides with Ubuntu's, or will."""
    others = _others(profiles)
    if not (profiles / _UBUNTUS).exists():
        others = [file for file in others if file.name == _OURS]
    if not others:
        return None
    return (
        f"{others[0]} collides with the AppArmor profile for bubblewrap that Ubuntu has from "
        "25.04. That stops the sandbox, and can break the login screen.",
        "To use Ubuntu's alone, run: " + " && ".join(_steps(profiles, others)),
    )


def _steps(profiles: Path, others: list[Path]) -> list[str]:
    ubuntus, steps = profiles / _UBUNTUS, []
    if not ubuntus.exists():  # 24.04 ships it apart, and does not load it.
        steps += [
            "sudo apt-get install apparmor-profiles",
            f"sudo install -m 644 /usr/share/apparmor/extra-profiles/{_UBUNTUS} {ubuntus}",
        ]
    for file in (shlex.quote(str(file)) for file in others):
        steps += [f"sudo apparmor_parser -R {file}", f"sudo rm {file}"]
    if (disabling := profiles / "disable" / _UBUNTUS).is_symlink():
        steps.append(f"sudo rm {disabling}")
    return [*steps, f"sudo apparmor_parser -r {ubuntus}"]


def _others(profiles: Path) -> list[Path]:
    """The files, other than Ubuntu's, with a profile that attaches to bubblewrap."""
    found = []
    for file in sorted(profiles.glob("*")):
        if file.name != _UBUNTUS and not (profiles / "disable" / file.name).is_symlink():
            with suppress(OSError):  # It is a folder, or only root may read it.
                if _ATTACHES.search(file.read_text(errors="replace")):
                    found.append(file)
    return found
