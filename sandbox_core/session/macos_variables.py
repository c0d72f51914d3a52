"""What tools need to be told on macOS, where the keychain, trustd and the resolver are shut."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from sandbox_core.config.rules.tool_settings import LOAD_FUNCTIONS
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.host.certificate_bundles import APPLES_BUNDLE, HOMEBREW_BUNDLES
from sandbox_core.policy.model import Policy

# From 1.27 on, Go then reads SSL_CERT_FILE and does not ask trustd. Earlier ones pass over it.
_GO_READS_THE_FILE = "x509sslcertoverrideplatform=1"
_KEEP_PATH = "pinfold_login_path=$PATH\n"
_ZSH_FILES = {
    ".zshenv": ":",
    ".zprofile": "PATH=$pinfold_login_path",
    ".zshrc": LOAD_FUNCTIONS,
    ".zlogin": ":",
}


def tool_variables(
    variables: Mapping[str, str], policy: Policy, proxy_url: str, public: Path
) -> dict[str, str]:
    """The variables to add, so that Go, TLS clients and the JVM find the roots and the proxy.

    `public` is the session's folder that commands can read, and other users cannot.
    """
    found = {"GODEBUG": f"{_GO_READS_THE_FILE},{variables.get('GODEBUG', '')}".rstrip(",")}
    if not (policy.weaker_network or variables.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}):
        present = filter(os.path.isfile, (*HOMEBREW_BUNDLES, APPLES_BUNDLE))
        readable = (path for path in present if policy.files.access(real_path(path)) != "hide")
        if bundle := next(readable, None):
            found["SSL_CERT_FILE"] = bundle
    for name, options in _java_proxy(proxy_url, public).items():
        found[name] = " ".join((variables.get(name, ""), *options)).lstrip()
    found["ZDOTDIR"] = _zsh_folder(variables.get("ZDOTDIR") or policy.files.home, public)
    return found


def git_settings(proxy_url: str) -> tuple[tuple[str, str], ...]:
    """git hands a proxy's password to every credential helper, and the keychain's then fails."""
    proxy = urlsplit(proxy_url)
    return ((f"credential.http://{proxy.hostname}:{proxy.port}.helper", ""),)


def _java_proxy(proxy_url: str, public: Path) -> dict[str, list[str]]:
    """The JVM reads no proxy variable, so Gradle and Maven are given properties."""
    proxy, schemes = urlsplit(proxy_url), ("http", "https")
    values = {"Host": proxy.hostname, "Port": proxy.port, "User": proxy.username}
    options = [f"-D{scheme}.proxy{key}={values[key]}" for scheme in schemes for key in values]
    # The first two variables become arguments, which `ps` shows to every user of the machine, and
    # a JVM prints those that it reads itself. So the password is in a file of arguments.
    secret = "".join(f"-D{scheme}.proxyPassword={proxy.password}\n" for scheme in schemes)
    file = _written(public / "java-proxy", secret)
    return {
        "GRADLE_OPTS": [*options, "-Djdk.http.auth.tunneling.disabledSchemes="],
        "MAVEN_OPTS": options,  # it sends no password, and the refusal has a hint
        "JDK_JAVA_OPTIONS": ['"@' + file.replace('"', '"\'"\'"') + '"'],
    }


def _zsh_folder(real_folder: str, public: Path) -> str:
    """Write stand-ins for zsh's hidden start-up files. Each reads the real one, if that is open.

    /etc/zprofile puts Apple's programs first on PATH, and the user's own file would undo that.
    Without it, a login shell would run Apple's python3 and ruby for Homebrew's or pyenv's.
    """
    folder = public / "zsh"
    folder.mkdir(exist_ok=True)
    for name, instead in _ZSH_FILES.items():
        real = shlex.quote(os.path.join(real_folder, name))
        text = f"if {{ true <{real}; }} 2>/dev/null; then . {real}; else\n{instead}\nfi\n"
        _written(folder / name, text + _KEEP_PATH * (name == ".zshenv"))
    return str(folder)


@lru_cache(maxsize=16)
def _written(file: Path, text: str) -> str:
    atomic.replace(str(file), os.fsencode(text))
    return str(file)
