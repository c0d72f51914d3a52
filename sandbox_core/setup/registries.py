"""Learns from the user's own package managers which registries they use.

No registry is named here, so the answers are right behind a company's mirror too.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from sandbox_core.config.settings.reader import SettingsError, read_settings
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place, trusted_folders
from sandbox_core.host.programs import system_path
from sandbox_core.log import logged
from sandbox_core.policy.patterns import join
from sandbox_core.setup.project_files import ProjectFiles

_SECONDS = 20
_PIP = """
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(options.index_url, *options.extra_index_urls)
if options.index_url.rstrip("/") == PyPI.simple_url:
    print("https://" + PyPI.file_storage_domain)
"""
_QUIET = {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_NOLOGO": "1"}
_SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"
_GRADLE_FACTORY = (
    "org/gradle/api/internal/artifacts/repositories/DefaultBaseRepositoryFactory.class"
)
GRADLE_SCRIPTS = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")


def npm(place: Place, _: ProjectFiles) -> str:
    return _ask(place, "npm", "config", "get", "registry")


def pip(place: Place, _: ProjectFiles) -> str:
    return _ask(place, "python3", "-I", "-c", _PIP)


def go(place: Place, _: ProjectFiles) -> str:
    # Go names its checksum database without a scheme, on a line of its own.
    answer = _ask(place, "go", "env", "GOPROXY", "GOSUMDB")
    return re.sub(r"(?m)^(?=[\w-]+\.[\w.-]+$)", "https://", answer)


def cargo(place: Place, files: ProjectFiles) -> str:
    """cargo cannot be asked, but keeps each index that it used as HOST-HASH."""
    home = _home_of(place, "CARGO_HOME", ".cargo")
    urls = [files.source_lines(join(home, "config.toml"))]
    for file in sorted(Path(home).glob("registry/index/*/config.json")):
        with logged(SettingsError):
            index = file.parent.name.rpartition("-")[0]
            if not (file.parent / ".git").exists():  # An index in git is on a code host.
                urls += (f"https://{index}", str(read_settings(file).get("dl")))
    return "\n".join(urls)


def composer(place: Place, _: ProjectFiles) -> str:
    listing = _ask(place, "composer", "--no-plugins", "--no-interaction", "config", "-g", "--list")
    return "\n".join(re.findall(r"(?m)^\[repositories\..*\.url\] (.*)", listing))


def nuget(place: Place, _: ProjectFiles) -> str:
    listing = _ask(place, "dotnet", "nuget", "list", "source", "--format", "short")
    return "\n".join(re.findall(r"(?m)^E\w* (.*)", listing))  # E marks an enabled source.


def maven(place: Place, files: ProjectFiles) -> str:
    """Maven could be asked only through a plugin that it downloads, so its own files are read."""
    home = _home_of(place, "MAVEN_USER_HOME", ".m2")
    installed = [*_installations(place, "mvn", home)]
    names = (join(home, "settings.xml"), *(f"{each}/conf/settings.xml" for each in installed))
    settings = [files.xml(name) for name in names]
    mirrored = (each.text or "" for tree in settings for each in tree.iterfind(".//{*}mirrorOf"))
    if not any({"*", "external:*", "central"} & {*re.split(r"[,\s]+", of)} for of in mirrored):
        poms = _in_jars(installed, "lib/maven-model-builder*.jar", _SUPER_POM)
        settings += map(ElementTree.fromstring, poms)
    return "\n".join(map(maven_urls, settings))


def maven_urls(tree: ElementTree.Element) -> str:
    """Return the URLs from which a POM or a settings file fetches, and none to which it deploys."""
    lists = ("repositories", "pluginRepositories", "mirrors")
    urls = (url for name in lists for url in tree.iterfind(f".//{{*}}{name}/*/{{*}}url"))
    return "\n".join(url.text or "" for url in urls)


def gradle(place: Place, files: ProjectFiles) -> str:
    """Asking Gradle would run the project's build, so its built-in repositories are read."""
    installed = [*_installations(place, "gradle", _home_of(place, "GRADLE_USER_HOME", ".gradle"))]
    classes = _in_jars(installed, "lib/plugins/gradle-dependency-management-*.jar", _GRADLE_FACTORY)
    urls = map(os.fsdecode, re.findall(rb"https://[\w./-]+", b"\0".join(classes)))
    uses_google = any("google" in files.text(name) for name in GRADLE_SCRIPTS)
    return "\n".join(url for url in urls if uses_google or "/android/" not in url)


def _home_of(place: Place, variable: str, usual: str) -> str:
    return next(iter(place.pointed(variable)), join(place.home, usual))


def _installations(place: Place, program: str, home: str) -> Iterator[Path]:
    """Yield the folders of a JVM build tool: the one on PATH, and those that wrappers fetched."""
    if found := shutil.which(program, path=_search_path(place)):
        prefix = Path(real_path(found)).parent.parent
        yield from (prefix, prefix / "libexec")  # Homebrew puts it in the second.
    for depth in ("*/*", "*/*/*"):
        yield from (lib.parent for lib in sorted(Path(home).glob(f"wrapper/dists/{depth}/lib")))


def _in_jars(folders: list[Path], pattern: str, member: str) -> Iterator[bytes]:
    for jar in (jar for folder in folders for jar in sorted(folder.glob(pattern))):
        with logged(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            yield archive.read(member)


def _search_path(place: Place) -> str:
    return os.pathsep.join((*trusted_folders(place), system_path()))


def _ask(place: Place, name: str, *arguments: str) -> str:
    """Run a package manager in `/`, since in the project it would load what commands wrote."""
    path = _search_path(place)
    if (program := shutil.which(name, path=path)) is None:
        return ""
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd="/",
            env={**os.environ, **_QUIET, "PATH": path},
            input=b"",
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)
