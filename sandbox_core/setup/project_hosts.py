"""The registries, code hosts and local services that a project uses, for `configure` to offer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from sandbox_core.git.process import GitError, git
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable
from sandbox_core.policy.hosts import authority, parse_host
from sandbox_core.policy.network import is_loopback
from sandbox_core.setup import registries
from sandbox_core.setup.local_services import local_services
from sandbox_core.setup.project_files import ProjectFiles, field, members

_URL = re.compile(r"(?:https?|ssh|git)://[^\s'\",|)<>]+")
_SCP_STYLE = re.compile(r"^(?:[^@/\s]+@)?([^:/\s]+):(?!//)", re.MULTILINE)
_USUAL_PORTS = (None, 22, 80, 443)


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
    manifests: tuple[str, ...]  # These are globs.
    own_urls: Callable[[Place, ProjectFiles], str]
    project_files: tuple[str, ...] = ()  # A project can name a registry of its own in these.
    urls_in: Callable[[ProjectFiles, str], str] = ProjectFiles.source_lines


def _in_maven_file(files: ProjectFiles, name: str) -> str:
    is_xml = name.endswith(".xml")
    return registries.maven_urls(files.xml(name)) if is_xml else files.source_lines(name)


def _in_composer_file(files: ProjectFiles, name: str) -> str:
    content = files.json(name)
    locked = (*members(field(content, "packages")), *members(field(content, "packages-dev")))
    sources = (*members(field(content, "repositories")), *(each.get("dist") for each in locked))
    urls = "\n".join(str(field(source, "url")) for source in sources)
    # GitHub's API answers a request for an archive with a redirect.
    return urls + "\nhttps://codeload.github.com" * ("//api.github.com/" in urls)


def _in_nuget_file(files: ProjectFiles, name: str) -> str:
    sources = files.xml(name).iterfind("packageSources/add")
    return "\n".join(source.get("value", "") for source in sources)


_MANAGERS = (
    _PackageManager(
        "npm",
        ("package.json",),
        registries.npm,
        (".npmrc", ".yarnrc.yml", "package-lock.json", "yarn.lock"),
    ),
    _PackageManager(
        "pip",
        ("pyproject.toml", "requirements.txt", "setup.py", "Pipfile"),
        registries.pip,
        ("requirements.txt", "pyproject.toml", "uv.toml", "uv.lock", "Pipfile"),
    ),
    _PackageManager("go", ("go.mod",), registries.go),
    _PackageManager("cargo", ("Cargo.toml",), registries.cargo, (".cargo/config.toml",)),
    _PackageManager("bundler", ("Gemfile",), lambda *_: "", ("Gemfile.lock",)),
    _PackageManager(
        "Maven",
        ("pom.xml",),
        registries.maven,
        ("pom.xml", ".mvn/wrapper/maven-wrapper.properties"),
        _in_maven_file,
    ),
    _PackageManager(
        "Gradle",
        registries.GRADLE_SCRIPTS,
        registries.gradle,
        (*registries.GRADLE_SCRIPTS, "gradle/wrapper/gradle-wrapper.properties"),
    ),
    _PackageManager(
        "Composer",
        ("composer.json",),
        registries.composer,
        ("composer.json", "composer.lock"),
        _in_composer_file,
    ),
    _PackageManager(
        "NuGet",
        ("*.sln", "*.slnx", "*.??proj", "*/*.??proj", "src/*/*.??proj"),
        registries.nuget,
        ("nuget.config", "NuGet.config", "NuGet.Config"),
        _in_nuget_file,
    ),
)


def offers(place: Place, files: ProjectFiles) -> list[Offer]:
    """Return the hosts on other machines. Finding them starts the user's package managers."""
    return _once_each((*_registries(place, files), *_code_hosts(place)))


def local_offers(files: ProjectFiles) -> list[Offer]:
    return _once_each(Offer(host, printable(why)) for host, why in local_services(files))


def _once_each(offered: Iterable[Offer]) -> list[Offer]:
    found: dict[str, Offer] = {}
    for offer in sorted(offered, key=lambda offer: not offer.recommended):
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


def _registries(place: Place, files: ProjectFiles) -> Iterator[Offer]:
    for manager in _MANAGERS:
        if not any(any(Path(place.root).glob(pattern)) for pattern in manager.manifests):
            continue
        for host in _hosts(manager.own_urls(place, files)):
            yield Offer(host, f"{manager.name}'s registry", recommended=True)
        for name in manager.project_files:
            for host in _hosts(manager.urls_in(files, name)):
                yield Offer(host, f"named in {name}")


def _hosts(text: str) -> Iterator[str]:
    for url in _URL.findall(text):
        try:
            parts = urlsplit(url)
            host, port = parse_host(parts.hostname or ""), parts.port
        except ValueError:
            continue
        if not is_loopback(host):
            yield authority(host, None if port in _USUAL_PORTS else port)
        elif port:  # This machine opens only port by port.
            yield authority(host, port)
