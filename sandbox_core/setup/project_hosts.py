"""The code hosts and package registries that a project uses, for `configure` to offer."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from sandbox_core.config.settings.reader import SettingsError, read_settings
from sandbox_core.git.process import GitError, git
from sandbox_core.host.place import Place, trusted_folders
from sandbox_core.host.programs import system_path
from sandbox_core.log import logged
from sandbox_core.policy.hosts import authority, parse_host
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.patterns import join

_URL = re.compile(r"(?:https?|ssh|git)://[^\s'\",|)<>]+")
_SCP_STYLE = re.compile(r"^(?:[^@/\s]+@)?([^:/\s]+):(?!//)", re.MULTILINE)
# A line that says where packages come from, unlike one that names a home page or a sponsor.
_SOURCE_LINE = re.compile(r"registry|index|resolved|remote:|\burl *=|^-[if] ", re.IGNORECASE)
_USUAL_PORTS = (None, 22, 80, 443)
_SECONDS = 20
_MAX_CHARACTERS = 200_000
_PIP = """
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(options.index_url, *options.extra_index_urls)
if options.index_url.rstrip("/") == PyPI.simple_url:
    print("https://" + PyPI.file_storage_domain)
"""


@dataclass(frozen=True)
class Offer:
    """A host that the project seems to need, and how that is known."""

    host: str
    why: str
    # True of a registry that the user's own tools name. Anything else came with the repository, or
    # is a code host, where a command could upload to any account.
    recommended: bool = False


@dataclass(frozen=True)
class _PackageManager:
    name: str
    manifests: tuple[str, ...]
    question: tuple[str, ...]  # The command that prints its registries.
    project_files: tuple[str, ...] = ()  # A project can name a registry of its own in these.


_MANAGERS = (
    _PackageManager(
        "npm",
        ("package.json",),
        ("npm", "config", "get", "registry"),
        (".npmrc", ".yarnrc.yml", "package-lock.json", "yarn.lock"),
    ),
    _PackageManager(
        "pip",
        ("pyproject.toml", "requirements.txt", "setup.py", "Pipfile"),
        ("python3", "-I", "-c", _PIP),
        ("requirements.txt", "pyproject.toml", "uv.toml", "uv.lock", "Pipfile"),
    ),
    _PackageManager("go", ("go.mod",), ("go", "env", "GOPROXY", "GOSUMDB")),
    _PackageManager("cargo", ("Cargo.toml",), (), (".cargo/config.toml",)),
    _PackageManager("bundler", ("Gemfile",), (), ("Gemfile.lock",)),
)


def offers(place: Place) -> list[Offer]:
    found: dict[str, Offer] = {}
    for offer in (*_registries(place), *_code_hosts(place)):
        found.setdefault(offer.host, offer)
    return list(found.values())


def _code_hosts(place: Place) -> Iterator[Offer]:
    if place.git_dir is None:
        return
    try:
        listing = git(["remote", "--verbose"], place.root).stdout
    except GitError:
        return
    urls = "\n".join(line.partition("\t")[2] for line in os.fsdecode(listing).splitlines())
    for host in _hosts(_SCP_STYLE.sub(r"ssh://\1/", urls)):
        yield Offer(host, "a git remote; opens every account there")


def _registries(place: Place) -> Iterator[Offer]:
    for manager in _MANAGERS:
        if not any(os.path.exists(join(place.root, name)) for name in manager.manifests):
            continue
        # Go names its checksum database without a scheme, on a line of its own.
        answer = re.sub(r"(?m)^(?=[\w-]+\.[\w.-]+$)", "https://", _ask(manager.question, place))
        if manager.name == "cargo":
            answer = _cargos_registries(place)
        for host in _hosts(answer):
            yield Offer(host, f"{manager.name}'s registry", recommended=True)
        for name in manager.project_files:
            for host in _hosts(_source_lines(join(place.root, name))):
                yield Offer(host, f"named in {name}")


def _ask(question: tuple[str, ...], place: Place) -> str:
    """Run a package manager in `/`, since in the project it would load what commands wrote."""
    path = os.pathsep.join((*trusted_folders(place), system_path()))
    program = shutil.which(question[0], path=path) if question else None
    if program is None:
        return ""
    try:
        done = subprocess.run(
            [program, *question[1:]],
            cwd="/",
            env={**os.environ, "PATH": path},
            input=b"",
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)


def _cargos_registries(place: Place) -> str:
    """Return cargo's URLs. It cannot be asked, but keeps each index that it used as HOST-HASH."""
    home = next(iter(place.pointed("CARGO_HOME")), join(place.home, ".cargo"))
    urls = [_source_lines(join(home, "config.toml"))]
    for file in sorted(Path(home).glob("registry/index/*/config.json")):
        with logged(SettingsError):
            index = file.parent.name.rpartition("-")[0]
            if not (file.parent / ".git").exists():  # An index in git is on a code host.
                urls += (f"https://{index}", str(read_settings(file).get("dl")))
    return "\n".join(urls)


def _source_lines(file: str) -> str:
    """Return the lines that say where packages come from. Of a large file, the start is enough."""
    if os.path.islink(file) or not os.path.isfile(file):
        return ""
    try:
        with open(file, errors="replace") as opened:
            text = opened.read(_MAX_CHARACTERS)
            if opened.read(1):
                text = text.rpartition("\n")[0]  # Half a host's name must not be offered.
    except OSError:
        return ""
    lines = (re.sub(r"(^|\s)[#;].*", "", line) for line in text.splitlines())
    return "\n".join(line for line in lines if _SOURCE_LINE.search(line))


def _hosts(text: str) -> Iterator[str]:
    for url in _URL.findall(text):
        try:
            parts = urlsplit(url)
            host, port = parse_host(parts.hostname or ""), parts.port
        except ValueError:
            continue
        yield authority(host, None if port in _USUAL_PORTS and not is_loopback(host) else port)
