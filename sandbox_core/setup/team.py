"""The opt-in that a team commits. It holds no path of its author's machine."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    container_at,
    read_settings,
    value_at,
)
from sandbox_core.fs.links import real_path
from sandbox_core.git.process import git
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import inside
from sandbox_core.setup.plugin import PLUGIN_ID
from sandbox_core.setup.writer import editing

_MARK = ": pinfold guard 1; "
# Claude Code skips a missing plugin in silence, so a committed hook, the guard, checks for it. It
# uses only shell built-ins, since PATH may start with a folder of the project. It is one shell
# line, since a Claude Code that does not know `args` would skip the check. The environment scrub
# hides CLAUDE_CONFIG_DIR, but the event's transcript is inside that folder.
_GUARD = _MARK + (
    "d=${CLAUDE_CONFIG_DIR:-$HOME/.claude}; "
    'if [ -n "$CLAUDE_CODE_SUBPROCESS_ENV_SCRUB" ]; then read -r d; '
    'd=${d#*transcript_path???}; d=${d%%\\"*}; d=${d%/projects/*}; fi; '
    '[ -f "${XDG_DATA_HOME:-$HOME/.local/share}/pinfold/runtime.sh" ] && '
    'while read -r line || [ -n "$line" ]; do case $line in *\\"pinfold@*) exit 0;; esac; done '
    '2>/dev/null <"$d/plugins/installed_plugins.json"; '
)
_REMOTE = re.compile(r"(https?|ssh|git)://[\w.@:/~%+-]+|\w[\w.-]*@[\w.-]+:[\w./~+-]+", re.ASCII)


def share(place: Place, *, profile: str | None, source: str | None) -> None:
    """Write the opt-in and its guard. `source` is the git URL that teammates install from."""
    file = place.project_settings
    if not inside(real_path(file), place.root):
        raise SettingsError(file, "it leads out of the project, so a commit would not carry it")
    if real_path(file) == real_path(place.user_settings):
        raise PinfoldError("this is your home, not a team's project. Try: pinfold enable --user")
    with editing(file, place.folders) as settings:
        block = container_at(settings, "pinfold", dict)
        block |= {"enabled": True} | ({"profile": profile} if profile else {})
        container_at(settings, "enabledPlugins", dict)[PLUGIN_ID] = True
        hooks = container_at(settings, "hooks.PreToolUse", list)
        if not source:  # A guard that is there keeps the URL that someone chose.
            source = _source_in(hooks) if any(map(_is_guard, hooks)) else own_source()
        if guard(source) not in hooks:
            hooks[:] = [*(hook for hook in hooks if not _is_guard(hook)), guard(source)]


def unshare(place: Place) -> None:
    with editing(place.project_settings, place.folders) as settings:
        hooks = value_at(settings, "hooks.PreToolUse")
        if isinstance(hooks, list) and any(map(_is_guard, hooks)):
            hooks[:] = [hook for hook in hooks if not _is_guard(hook)]
            if not hooks:
                _remove(settings, "hooks", "PreToolUse")
        _remove(settings, "enabledPlugins", PLUGIN_ID)
        _remove(settings, "pinfold", "enabled")


def is_guard_line(line: str) -> bool:
    """Return whether `line` is exactly the command of a guard that some release writes."""
    found = _REMOTE.search(line) if line.startswith(_GUARD) else None
    source = _without_login(found[0]) if found else None
    # Teams have committed this earlier form too.
    earlier = f"{_GUARD}echo {shlex.quote(_message(source))} >&2; exit 2"
    return line in (guard(source)["hooks"][0]["command"], earlier)


def has_guard(settings: Settings) -> bool:
    hooks = value_at(settings, "hooks.PreToolUse")
    return isinstance(hooks, list) and any(map(_is_guard, hooks))


def shared_source(place: Place) -> str | None:
    """Return where the guard in the shared file tells teammates to get pinfold."""
    return _source_in(value_at(read_settings(place.project_settings), "hooks.PreToolUse") or ())


def _source_in(hooks: Iterable[object]) -> str | None:
    found = _REMOTE.search(json.dumps([*filter(_is_guard, hooks)]))
    return found[0] if found else None


def is_ignored(place: Place) -> bool:
    """Return whether git would leave the shared file out of a commit."""
    query = ["check-ignore", "--quiet", place.project_settings]
    return bool(place.git_dir) and git(query, place.root, check=False).returncode == 0


def guard(source: str | None) -> Settings:
    """Return the hook that stops every tool call where pinfold is not installed."""
    if source and not (_REMOTE.fullmatch(source) and source == _without_login(source)):
        raise PinfoldError(printable(f"{source} is not a remote git URL without a login."))
    # The screen cuts a refusal's reason short, or folds it away, but shows a system message whole.
    reply = """printf '{"systemMessage": "%s"}\\n' "$m\""""
    command = f'{_GUARD}m={shlex.quote(_message(source))}; {reply}; echo "$m" >&2; exit 2'
    return {
        "matcher": "*",
        "hooks": [{"type": "command", "command": command, "onFailure": "block"}],
    }


def _message(source: str | None) -> str:
    """Return the guard's words. They must not change: `is_guard_line` knows a guard by them."""
    how = "clone pinfold and run its ./install.sh"
    if source:
        how = f"run: git clone {shlex.quote(source)} ~/pinfold && ~/pinfold/install.sh"
    return (
        "pinfold is required here and is not installed, so no tool may run. "
        "If you do have it, run `pinfold install`. "
        f"Otherwise leave Claude Code, and in your own terminal {how}"
    )


def own_source() -> str | None:
    """Return the remote git URL that this pinfold came from, by pip's note of it (PEP 610)."""
    from importlib import metadata  # It is slow, and each session loads this module.

    try:
        note = metadata.distribution("pinfold").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    url = json.loads(note or "{}").get("url", "")
    folder = unquote(urlsplit(url).path)
    if url.startswith("file:") and os.path.exists(os.path.join(folder, ".git")):
        origin = git(["config", "--get", "remote.origin.url"], folder, check=False)
        url = os.fsdecode(origin.stdout).strip()
    url = _without_login(url)
    return url if _REMOTE.fullmatch(url) and not url.endswith((".whl", ".tar.gz")) else None


def _without_login(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def _is_guard(hook: object) -> bool:
    """Recognise a guard of any version. A group that someone has added a hook to is theirs."""
    group = hook.get("hooks") if isinstance(hook, dict) else None
    alone = isinstance(group, list) and len(group) == 1
    return alone and '"command": ": pinfold guard ' in json.dumps(group)


def _remove(settings: Settings, section: str, name: str) -> None:
    if isinstance(settings.get(section), dict) and name in settings[section]:
        del settings[section][name]
        if not settings[section]:
            del settings[section]
