"""Where well-known tools keep their secrets, and which hosts take them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from sandbox_core.credentials.collecting.entry import REFERENCE
from sandbox_core.credentials.collecting.extract import find_spans
from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.credentials.source import Writable, read_source
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import PinfoldError

_YAML_VALUE = r""": *(?:!!null )?["']?([^\s"'!][^\s"']*)"""
_INI_VALUE = r"""[ \t]*=[ \t]*["']?([^\s"'](?:[^\r\n"']*[^\s"'])?)"""
_NPM_LOGIN = re.compile(
    r"^[ \t]*(//([^/\s]+)/\S*?:_auth(?:Token)?)[ \t]*=[ \t]*(\S+)", re.MULTILINE
)
_NPM_VARIABLES = ("NPM_TOKEN", "NODE_AUTH_TOKEN")
_PROXY_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"
_DOCKER_AUTH = r'"\s*:\s*\{[^{}]*?"auth"\s*:\s*"'
_DOCKER_LOGIN = re.compile(rf'"([\w.:/-]+){_DOCKER_AUTH}')
Hosts = tuple[str, ...]


@dataclass(frozen=True)
class SecretSource:
    """A variable, or the part of a file that `extract` finds, in which a tool keeps a secret.

    With no hosts, it is masked and its real value is sent nowhere.
    """

    name: str
    hosts: Hosts = ()
    extract: str | None = None
    usual: bool = False  # gets an entry even if the tool's secret is found nowhere

    @property
    def is_file(self) -> bool:
        return self.name.startswith("/")


@dataclass(frozen=True)
class User:
    """The user's home and variables, in which a recipe looks for a tool's secrets."""

    home: str
    environ: Mapping[str, str]
    writable: Writable

    def path(self, variable: str, *default: str) -> str:
        named = self.environ.get(variable, "")
        return named if os.path.isabs(named) else os.path.join(self.home, *default)

    def read(self, path: str) -> str:
        try:
            return read_source(path, self.writable)[1].decode(errors="replace")
        except FileNotFoundError:
            return ""
        except Unmaskable as cause:
            raise PinfoldError(f"{path} cannot be masked: {cause}. {cause.fix}".strip()) from None

    def has(self, source: SecretSource) -> bool:
        if not source.is_file:
            return bool(self.environ.get(source.name))
        text = self.read(source.name)
        return bool(text and (source.extract is None or find_spans(source.extract, text)))


def _github(user: User, own: Hosts) -> Iterator[SecretSource]:
    file = user.path("GH_CONFIG_DIR", user.path("XDG_CONFIG_HOME", ".config"), "gh") + "/hosts.yml"
    server = own[0] if own else "github.com"
    hosts = own or (server, "api.github.com", "uploads.github.com")
    # gh keeps the tokens of a company's own server apart from the others, and so must we.
    hosted = re.fullmatch(r"(.+\.)?(github|ghe)\.com(:\d+)?", server.lower())
    for program in ("GH", "GITHUB"):
        name = f"{program}_TOKEN" if hosted else f"{program}_ENTERPRISE_TOKEN"
        yield SecretSource(name, hosts, usual=program == "GH")
    section = rf"(?:^|\n){re.escape(server)}:.*\n(?:[ \t].*\n)*?"
    yield SecretSource(file, hosts, section + " {2,4}oauth_token" + _YAML_VALUE)
    yield SecretSource(file, extract="token" + _YAML_VALUE)  # other accounts and other servers


def _gitlab(user: User, own: Hosts) -> Iterator[SecretSource]:
    hosts = own or ("gitlab.com",)
    yield SecretSource("GITLAB_TOKEN", hosts, usual=True)
    yield SecretSource("GITLAB_ACCESS_TOKEN", hosts)
    folder = user.path("GLAB_CONFIG_DIR", user.path("XDG_CONFIG_HOME", ".config"), "glab-cli")
    section = rf"\n +{re.escape(hosts[0])}:.*\n(?: *#.*\n| +\w+:.*\n)*?"
    yield SecretSource(f"{folder}/config.yml", hosts, section + " +token" + _YAML_VALUE)
    yield SecretSource(f"{folder}/config.yml", extract="(?:token|secret)" + _YAML_VALUE)


def _aws(user: User, own: Hosts) -> Iterator[SecretSource]:
    hosts = own or ("*.amazonaws.com",)
    yield SecretSource("AWS_ACCESS_KEY_ID", hosts, usual=True)
    yield SecretSource("AWS_SECRET_ACCESS_KEY", hosts, usual=True)
    yield SecretSource("AWS_SESSION_TOKEN", hosts)
    file = user.path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")
    yield SecretSource(file, hosts, "_(?:access_key|token|ACCESS_KEY|TOKEN)" + _INI_VALUE)


def _npm(user: User, own: Hosts) -> Iterator[SecretSource]:
    """Read only the user's .npmrc: a repository's must not say where a secret goes."""
    file = user.path("NPM_CONFIG_USERCONFIG", user.path("npm_config_userconfig", ".npmrc"))
    text = user.read(file)
    named = set()
    for key, host, value in _NPM_LOGIN.findall(text):
        yield SecretSource(file, (host,), re.escape(key) + _INI_VALUE)
        if variable := REFERENCE.search(value):
            named.add(variable[1])
            yield SecretSource(variable[1], (host,), usual=True)
    yield SecretSource(file, extract="(?:_authToken|_auth|_password|key)" + _INI_VALUE)
    yield SecretSource(file, extract=_PROXY_PASSWORD)
    if others := [name for name in _NPM_VARIABLES if name not in named]:
        registry = own or _npm_registry(user, text)
        yield from (
            SecretSource(name, registry, usual=name == "NPM_TOKEN" and not named) for name in others
        )


def _npm_registry(user: User, npmrc: str) -> Hosts:
    """Return the registry's host, or nothing if neither the user's settings nor npm name one."""
    in_file = re.findall(r"""^[ \t]*registry[ \t]*=[ \t]*["']?([^\s"']+)""", npmrc, re.MULTILINE)
    url = user.environ.get("npm_config_registry") or user.environ.get("NPM_CONFIG_REGISTRY")
    try:
        host = urlsplit(url or (in_file[-1] if in_file else _ask_npm(user))).netloc
    except ValueError:
        raise PinfoldError("npm's `registry` setting is not a URL. Name it with --host.") from None
    return (host.rpartition("@")[2],) if host else ()


def _ask_npm(user: User) -> str:
    folders = filter(os.path.isabs, user.environ.get("PATH", "").split(os.pathsep))
    path = os.pathsep.join(f for f in folders if not user.writable(real_path(f)))
    npm = shutil.which("npm", path=path)
    if not npm or user.writable(real_path(npm)):
        return ""
    argv = [npm, "config", "get", "registry", "--no-update-notifier"]
    environ = {**user.environ, "PATH": path}
    try:
        done = subprocess.run(
            argv, cwd="/", env=environ, capture_output=True, text=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout.strip()


def _docker(user: User, own: Hosts) -> Iterator[SecretSource]:
    """Each login goes to its own registry and that one's token service. `own` picks registries."""
    file = user.path("DOCKER_CONFIG", ".docker") + "/config.json"
    for key in _DOCKER_LOGIN.findall(user.read(file)):
        host = key.split("://")[-1].partition("/")[0]
        if not own or host in own:
            hosts = tuple(dict.fromkeys((host, *_token_service(host))))
            yield SecretSource(file, hosts, f'"{re.escape(key)}{_DOCKER_AUTH}([^"]+)')
    yield SecretSource(file, extract=r'"(?:auth|\w*token|password|Authorization)"\s*:\s*"([^"]+)')
    yield SecretSource(file, extract=_PROXY_PASSWORD)


def _token_service(registry: str) -> Hosts:
    """Ask a registry, with no login, which host checks its logins."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    with suppress(OSError, ValueError, HTTPException):
        try:
            urlopen(f"https://{registry}/v2/", timeout=10).close()
        except HTTPError as reply:
            challenge = reply.headers.get("WWW-Authenticate", "")
            return tuple(re.findall(r'realm="https://([\w.:-]+)[/"]', challenge)[:1])
    return ()


RECIPES: dict[str, Callable[[User, Hosts], Iterator[SecretSource]]] = {
    "github": _github,
    "gitlab": _gitlab,
    "aws": _aws,
    "npm": _npm,
    "docker": _docker,
}


def sources_of(tool: str, user: User, hosts: Hosts = ()) -> list[SecretSource]:
    """Return where this user keeps the tool's secret. `hosts` names a server of their own."""
    known = list(RECIPES[tool](user, hosts))
    found = [source for source in known if user.has(source)]
    # Masking shows the rest of a file, which is pointless if nothing in it can be used.
    usable = {source.name for source in found if source.hosts or not source.is_file}
    return [s for s in found if s.name in usable] or [s for s in known if s.usual]


def names_of(tool: str, user: User) -> set[str]:
    """Return every variable and real path that `sources_of` may name, for any server."""
    sources = (s for own in (("github.com",), ("own.invalid",)) for s in RECIPES[tool](user, own))
    return {real_path(source.name) if source.is_file else source.name for source in sources}


def hosts_of(variable: str, user: User) -> Hosts:
    """Return the hosts that take the variable, if it is that of a well-known tool."""
    tools = [_npm] if variable in _NPM_VARIABLES else [_github, _gitlab, _aws]
    return next((s.hosts for tool in tools for s in tool(user, ()) if s.name == variable), ())
