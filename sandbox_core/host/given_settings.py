"""The settings that `claude --settings` gave one session.

Claude Code reads them once, as it starts. So a session keeps a copy, for a supervisor that
replaces its first, and for the reports that it runs.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError, printable

VERSION = 1
FLAG = "Claude Code's --settings flag"
COPY = "given-settings.json"  # in a session's folder
VARIABLE = "PINFOLD_GIVEN_SETTINGS"  # names that copy to a report


@dataclass(frozen=True)
class GivenSettings:
    file: str = ""  # none for JSON on the command line
    text: str = field(default="", repr=False)
    fault: str = ""  # why they could not be read

    @property
    def name(self) -> str:
        return self.file or FLAG

    def save(self, copy: Path) -> None:
        atomic.replace(copy, json.dumps({"version": VERSION, **asdict(self)}).encode(), 0o600)

    @classmethod
    def saved(cls, copy: Path) -> GivenSettings | None:
        try:
            fields = json.loads(copy.read_bytes())
            if fields.pop("version") == VERSION:
                return cls(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise PinfoldError(printable(f"{copy} cannot be read. Restart Claude Code."))

    @classmethod
    def named_in(cls, environ: Mapping[str, str], folders: Folders) -> GivenSettings | None:
        """A repository can set a variable, so only a session's own copy counts."""
        named = environ.get(VARIABLE, "")
        if not os.path.isabs(named) or os.path.basename(copy := real_path(named)) != COPY:
            return None
        is_a_sessions = Path(copy).parent.parent.parent == folders.sessions
        return cls.saved(Path(copy)) if is_a_sessions else None
