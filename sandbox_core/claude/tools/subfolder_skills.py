"""Skills that Claude Code loads, mid-session, from a subfolder that commands can change.

Those are dependency folders, and without the broker any that was not there at the start. Claude
Code loads `.claude/skills` from each folder above a file that is read, written or @-mentioned, and
a skill's hooks run outside the sandbox. It keeps the text that it loaded, under a name that the
text may choose. So neither the disk nor the name tells later which skill a call means.
"""

from __future__ import annotations

import json
import os
import threading
from glob import escape, glob
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.extensions.hook_definitions import front_matter
from sandbox_core.claude.protocol import ToolCall
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.front_matter import front_matter_in, may_have_hooks
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, join, lineage, tilde
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_RECORD = b'"type":"dynamic_skill"'
_RULE = Origin(Scope.BUILTIN, "skills that commands can change")
_FIX = "Read the skill's SKILL.md and follow it instead. A restart of Claude Code ends the doubt."


class SubfolderSkills:
    """Tracks whether such a skill may have brought hooks. If so, each skill needs the user's yes.

    It may be called from any thread.
    """

    def __init__(self, session: Session, dialogs: Dialogs) -> None:
        self._session, self._dialogs = session, dialogs
        self._lock = threading.Lock()
        self._doubted = ""  # The first folder whose skills may have brought hooks.
        self._seen: set[str] = set()  # These folders were looked at before they were loaded.
        self._read_to: dict[str, int] = {}  # How far each transcript has been read.

    def at_start(self, transcript: str) -> None:
        """Skip the transcript so far: what a resumed conversation once loaded is not loaded now."""
        with self._lock:
            for file in _with_subagents(transcript):
                self._read_to.setdefault(file, os.stat(file).st_size if os.path.exists(file) else 0)

    def before_file(self, call: ToolCall, path: str) -> None:
        """Look at the skills that Claude Code will load because a file tool touches `path`."""
        place = self._session.place
        for above in lineage(os.path.dirname(path)):
            if inside(place.start, above) or not (
                inside(above, place.root) or inside(above, call.cwd)
            ):
                continue
            folder = join(above, ".claude/skills")
            is_written = call.tool != "Read" and inside(path, folder)
            if is_written or disk.lexists(folder):
                with self._lock:
                    if folder not in self._seen:
                        self._read_records(call.transcript)
                        self._seen.add(folder)
                    self._examine(
                        folder, trust_the_text=not (is_written and _adds_hooks(call, path))
                    )

    def refusal(self, name: str, transcript: str) -> Decision | None:
        """Return why a skill may not be used, if so. This may wait for the user's answer."""
        with self._lock:
            self._read_records(transcript)
        if not self._doubted:
            return None
        folder = tilde(self._doubted, self._session.place.home)
        form = Form(
            f"pinfold: use the skill {name[:60]}? Its hooks would run OUTSIDE the sandbox.",
            ("It may be one that commands could have written, in:", folder),
        )
        subject = f"the skill {name[:60]}"
        if (answer := self._dialogs.ask(form, [Wish(f"use {subject}")])).yes:
            return None
        reason = f"it may come from {folder} and bring hooks, and {answer.why_not}"
        return Decision(False, "use", subject, reason, _RULE, (f"{_FIX} {answer.advice}".strip(),))

    def _examine(self, folder: str, *, trust_the_text: bool) -> None:
        """Doubt `folder` if commands can write a skill there that has hooks.

        Without `trust_the_text`, what was loaded may differ from the disk, so any skill counts.
        """
        if self._doubted:
            return
        now = self._session.look()
        # With a broker, what the file tools have to ask about is held for commands too.
        rules = now.policy.files if now.brokered else now.command_files

        def is_open(path: str) -> bool:
            return "write" in (rules.access(path), rules.access(real_path(path)))

        files = filter(is_open, (f"{entry.path}/SKILL.md" for entry in disk.entries(folder)))
        texts = map(front_matter, files)
        if any(map(may_have_hooks, texts)) if trust_the_text else is_open(folder) or any(files):
            self._doubted = folder

    def _read_records(self, transcript: str) -> None:
        """Examine the folders that the transcripts say were loaded.

        No hook sees an @-mention, and the model can schedule a prompt that holds one.
        """
        for file in dict.fromkeys((*self._read_to, *_with_subagents(transcript))):
            with logged(FileNotFoundError), open(file, "rb") as stream:  # There may be none.
                stream.seek(self._read_to.setdefault(file, 0))
                for line in (line for line in stream if line.endswith(b"\n")):
                    if _RECORD in line and (folder := _folder_in(line)):
                        self._examine(folder, trust_the_text=folder in self._seen)
                    self._read_to[file] += len(line)


def _adds_hooks(call: ToolCall, path: str) -> bool:
    """Return whether a write may give a skill hooks. The call can load the text that it writes."""
    from sandbox_core.writes.held import versions

    before = versions.read(real_path(path))
    text = call.edited(before.data.decode(errors="replace") if before else "")
    return text is None or may_have_hooks(front_matter_in(text.encode(errors="replace")))


def _with_subagents(transcript: str) -> list[str]:
    if not os.path.isabs(transcript):
        return []
    stem = transcript.partition("/subagents/")[0].removesuffix(".jsonl")
    return [f"{stem}.jsonl", *glob(f"{escape(stem)}/subagents/**/*.jsonl", recursive=True)]


def _folder_in(line: bytes) -> str:
    with logged(ValueError, KeyError, TypeError):
        return str(json.loads(line)["attachment"]["skillDir"])
    return ""
