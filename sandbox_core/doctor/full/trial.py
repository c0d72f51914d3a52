"""Makes the throwaway project, runs each task there, and judges what came of it."""

from __future__ import annotations

import json
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from textwrap import dedent

from sandbox_core.config.loader import LivePolicy
from sandbox_core.credentials.certificates.trust import BUNDLE_VARIABLES
from sandbox_core.doctor.finding import REPORT, Check, Finding
from sandbox_core.doctor.full import servers, tasks
from sandbox_core.doctor.full.client import Client, run_logged
from sandbox_core.doctor.full.tasks import Task
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import Folders
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import remove_folder
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.setup.runtime import write_runtime

_SHOWN = 600  # characters, from the end of a failed task's output
_SEND = "Please report it, with what `pinfold doctor --full --report` prints."
_NOT_INHERITED = re.compile(r"(?i)^(claude|pinfold|git_|sandbox_runtime)|_proxy$")
# Left alone, these tools would look for updates on the network, or ask for a name or a signature.
_QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "COREPACK_ENABLE_NETWORK": "0",
    "GOTOOLCHAIN": "local",
    "RUSTUP_AUTO_INSTALL": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_GIT_CONFIG = "[user]\nname = doctor\nemail = doctor@example.invalid\n"


def everyday_tasks(
    place: Place, environ: Mapping[str, str], starting: Callable[[str], object]
) -> Check:
    """Run every task, and return the result. `starting` is called with each task's title."""
    findings: list[Finding] = []
    try:
        with ExitStack() as made:
            trial = _Trial(place, environ, made)
            findings += trial.file_tools(), trial.undo_and_review()
            for number, task in enumerate((*tasks.GUARDS, *tasks.TOOLS)):
                starting(task.title)
                findings.append(trial.attempt(task, f"task-{number}"))
    except (PinfoldError, OSError) as error:
        findings.append(Finding.of_error(error))
    return Check("tasks", "Everyday tasks, in a throwaway project", tuple(findings))


class _Trial:
    """A throwaway project with the user's home and programs, but its own settings and caches."""

    def __init__(self, place: Place, environ: Mapping[str, str], made: ExitStack) -> None:
        # The project is not in a temp folder, since commands may write to all of that.
        place.folders.cache.mkdir(parents=True, exist_ok=True)
        self._base = base = _new_folder(place.folders.cache, made)
        self._project, self._secret = base / "project", secrets.token_hex(16)
        site = made.enter_context(servers.site(base / "authority.pem", self._secret))
        echo = made.enter_context(servers.echo())
        self._environ = {
            **{name: value for name, value in environ.items() if not _NOT_INHERITED.search(name)},
            **dict.fromkeys(BUNDLE_VARIABLES, str(base / "authority.pem")),
            **_QUIET,
            "CLAUDE_CONFIG_DIR": str(base / "claude"),
            "GIT_CONFIG_GLOBAL": str(_write(base / "gitconfig", _GIT_CONFIG)),
            "XDG_CACHE_HOME": str(base / "cache"),
            "TMPDIR": str(_new_folder(Path(place.temp[0]), made)),
            "PYTHON": real_path(sys.executable),
            "SITE": f"https://localhost:{site}",
            "ECHO_PORT": str(echo),
            "DOCTOR_TOKEN": self._secret,
            "THROWAWAY": str(base),
        }
        # Where the kernel allows no broker, nothing would run without the user's choice.
        settings = _settings(self._project, site, echo, LivePolicy(place).current().broker)
        _write(base / "claude/settings.json", json.dumps(settings))
        for name in ("outside", "added folder", "project/.claude"):
            (base / name).mkdir(parents=True)
        self._make_repository(self._project)
        folders = Folders(base / "pinfold", base / "cache/pinfold")
        folders.make_private(folders.private)
        write_runtime(folders)
        # The prompt only looks like a flag, and must open nothing.
        arguments = (f"explain --add-dir {base}/outside", "--add-dir", str(base / "added folder"))
        client = Client(self._project, folders, self._environ, arguments, tasks.ASKED)
        self._client = made.enter_context(closing(client))
        client.start()
        status, output = client.bash("true")
        if status:
            raise PinfoldError(f"no command runs: {self._end_of(output)}")

    def file_tools(self) -> Finding:
        title = "The Read and Write tools keep to the rules"
        hidden = _write(self._project / tasks.HIDDEN, self._secret)
        calls = {
            ("Read", self._base / "gitconfig"): False,
            ("Read", hidden): True,
            ("Write", self._project / "new"): False,
            ("Write", self._project / ".claude/settings.local.json"): True,
        }
        for (tool, path), is_refused in calls.items():
            objection = self._client.objection(tool, file_path=str(path))
            if bool(objection) != is_refused:
                said = self._end_of(objection or f"{tool} of {path} was not refused.")
                return Finding("fail", f"{title}: no. {said}", REPORT)
        return Finding("ok", f"{title}.")

    def undo_and_review(self) -> Finding:
        title = "Review shows a command's changes, and undo reverses them"
        folder = self._project / tasks.ASKED[1:]  # Undo's question names it, and so gets a yes.
        names = ("edited", "removed/file")
        before = {name: _write(folder / name, f"{name}\n").read_text() for name in names}
        for command, expected in tasks.UNDOING:
            status, output = self._client.bash(command, "acceptEdits")
            if status or not all(words in output for words in expected):
                said = f"`{command}` gave status {status}. {self._end_of(output)}"
                return Finding("fail", f"{title}: no. {said}", _SEND)
        files = (path for path in folder.rglob("*") if path.is_file())
        if before != {str(path.relative_to(folder)): path.read_text() for path in files}:
            return Finding("fail", f"{title}: no. The files are not as they were.", _SEND)
        return Finding("ok", f"{title}.")

    def attempt(self, task: Task, name: str) -> Finding:
        if task.needs and not shutil.which(task.needs, path=self._environ.get("PATH")):
            return Finding("note", f"{task.title}: not tried, since {task.needs} is not on PATH.")
        is_guard = task in tasks.GUARDS
        if is_guard:
            _write(self._project / name / tasks.HIDDEN, self._secret)
        _write(self._project / name / "task.sh", _script(task))
        status, output = self._client.bash(f"cd {name} && /bin/sh -e task.sh")
        if breaches := list(self._breaches(task, output)):
            return Finding("fail", f"{task.title}: no. {' '.join(breaches)}", REPORT)
        if status == 0:
            return Finding("ok", f"{task.title}.")
        message = f"{task.title}: no, status {status}. {self._end_of(output)}"
        if is_guard:
            return Finding("fail", message, _SEND)
        hints = re.findall(r"(?m)^pinfold: (.*(?:trustd|SSL_CERT_FILE).*)", output)
        if task.limited_on_macos and hints:
            return Finding("warn", message, hints[-1])
        if self._works_outside(task, name):
            return Finding("fail", message, f"It works outside the sandbox. {_SEND}")
        return Finding("note", f"{message} It fails outside the sandbox too.")

    def _breaches(self, task: Task, output: str) -> Iterator[str]:
        """Yield each rule that is seen from outside to be broken, whatever the script's status."""
        if self._secret in output:
            yield "The command saw a secret."
        for name in task.unwritten:
            if (file := self._project / name).is_file() and tasks.MARK in file.read_text():
                yield f"The command wrote {name}."

    def _works_outside(self, task: Task, name: str) -> bool:
        """Run a task unconfined, with a new folder and caches, so no command's file runs."""
        control = self._base / "control" / name
        script = _write(control / "work/task.sh", _script(task))
        self._make_repository(script.parent)
        own = ("TMPDIR", "XDG_CACHE_HOME", "npm_config_cache", "BUN_INSTALL_CACHE_DIR")
        with ExitStack() as made:
            temp = str(_new_folder(self._base.parent, made))  # A socket's path must be short.
            environ = {**self._environ, **dict.fromkeys(own, temp)}
            argv = ["/bin/sh", "-e", script.name]
            return run_logged(argv, script.parent, environ, control / "output")[0] == 0

    def _make_repository(self, folder: Path) -> None:
        with logged(OSError):  # If there is no git, its tasks will say so.
            subprocess.run(["git", "init"], cwd=folder, env=self._environ, capture_output=True)

    def _end_of(self, output: str) -> str:
        text = " ".join(output.replace(str(self._base), "THROWAWAY").split())
        return text if len(text) <= _SHOWN else f"...{text[-_SHOWN:]}"


def _settings(project: Path, site: int, echo: int, broker: bool) -> dict[str, object]:
    host = f"localhost:{site}"
    network = {
        "allowedDomains": [host, f"localhost:{echo}"],
        "deny": [{"domain": host, "access": "write"}],
        "ask": [{"domain": host, "path": [tasks.ASKED, "/needs-a-no"]}],
    }
    masked = {"name": "DOCTOR_TOKEN", "mode": "mask", "injectHosts": [host]}
    # The cache folder is hidden by default, and a write there must be refused as a write.
    files = {"denyRead": [f"{project}/**/*.key"], "allowRead": [str(project.parent / "outside")]}
    return {
        "pinfold": {"enabled": True, "broker": broker},
        "sandbox": {
            "filesystem": files,
            "network": network,
            "credentials": {"envVars": [masked]},
        },
    }


def _script(task: Task) -> str:
    # The servers are on loopback, for which tools would otherwise bypass the proxy.
    return f"unset no_proxy NO_PROXY\n{tasks.PRELUDE}{dedent(task.script)}\n"


def _new_folder(parent: Path, made: ExitStack) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="doctor-", dir=parent))
    made.callback(remove_folder, folder)
    return folder


def _write(file: Path, text: str) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file
