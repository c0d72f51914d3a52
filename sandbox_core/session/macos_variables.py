"""What tools need to be told on macOS, where the keychain, trustd and the resolver are shut."""

from __future__ import annotations

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from sandbox_core.fs.links import real_path
from sandbox_core.host.certificate_bundles import APPLES_BUNDLE, HOMEBREW_BUNDLES
from sandbox_core.policy.model import Policy

# From 1.27 on, Go then reads SSL_CERT_FILE and does not ask trustd. Earlier ones pass over it.
_GO_READS_THE_FILE = "x509sslcertoverrideplatform=1"


def tool_variables(variables: Mapping[str, str], policy: Policy, proxy_url: str) -> dict[str, str]:
    """The variables to add, so that Go, TLS clients and the JVM find the roots and the proxy."""
    found = {"GODEBUG": f"{_GO_READS_THE_FILE},{variables.get('GODEBUG', '')}".rstrip(",")}
    if not (policy.weaker_network or variables.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}):
        present = filter(os.path.isfile, (*HOMEBREW_BUNDLES, APPLES_BUNDLE))
        readable = (path for path in present if policy.files.access(real_path(path)) != "hide")
        if bundle := next(readable, None):
            found["SSL_CERT_FILE"] = bundle
    for name, options in _java_proxy(proxy_url).items():
        found[name] = " ".join((variables.get(name, ""), *(f"-D{o}" for o in options))).lstrip()
    return found


def git_settings(proxy_url: str) -> tuple[tuple[str, str], ...]:
    """git hands a proxy's password to every credential helper, and the keychain's then fails."""
    proxy = urlsplit(proxy_url)
    return ((f"credential.http://{proxy.hostname}:{proxy.port}.helper", ""),)


def _java_proxy(proxy_url: str) -> dict[str, list[str]]:
    """The JVM reads no proxy variable, so Gradle and Maven are given properties."""
    proxy, schemes = urlsplit(proxy_url), ("http", "https")
    values = {"Host": proxy.hostname, "Port": proxy.port, "User": proxy.username}
    options = [f"{scheme}.proxy{key}={values[key]}" for scheme in schemes for key in values]
    return {
        "GRADLE_OPTS": [*options, "jdk.http.auth.tunneling.disabledSchemes="],
        "MAVEN_OPTS": options,  # it sends no password, and the refusal has a hint
        # The two above become arguments, which `ps` shows to every user of the machine.
        "JAVA_TOOL_OPTIONS": [f"{scheme}.proxyPassword={proxy.password}" for scheme in schemes],
    }
