"""The project's code host under all its names, which a profile can deny."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

from sandbox_core.git.process import git
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.log import logged
from sandbox_core.policy.hosts import HostPattern, as_address, parse_host

_FAMILIES = (
    (
        "github.com", "githubusercontent.com", "githubassets.com", "github.io", "github.dev",
        "github.blog", "github.net", "githubapp.com", "githubcopilot.com", "githubpreview.dev",
        "git.io",
    ),
    ("gitlab.com", "gitlab.io", "gitlab.net", "gitlab-static.net"),
    ("bitbucket.org", "bitbucket.io", "bitbucket.com", "bytebucket.org"),
    ("dev.azure.com", "visualstudio.com", "vsassets.io"),
    ("codeberg.org", "codeberg.page"),
    ("sr.ht", "srht.site", "sourcehut.org"),
)  # fmt: skip
_SCP_LIKE = re.compile(r"(?:[^/@]*@)?(\[[^\]/]+\]|[^/:]+):")  # git-clone(1), "GIT URLS"


def remote_hosts(place: Place) -> list[str]:
    """Return the hosts of every remote, before and after `insteadOf` and ssh's aliases."""
    if place.git_dir is None:
        return []
    where = f"--git-dir={place.git_dir}"
    query = [where, "config", "--get-regexp", r"^remote\..*\.(push)?url$"]
    shown = b""
    for env in ({"HOME": place.home}, place.git_sources.environment()):
        shown += git([where, "remote", "-v"], place.root, env=env).stdout
        shown += git(query, place.root, env=env, check=False).stdout
    lines = (line.split() for line in os.fsdecode(shown).splitlines())
    hosts = []
    for url in dict.fromkeys(words[1] for words in lines if len(words) > 1):
        with suppress(ValueError):  # a remote that names no host
            name, over_ssh = _host_of(url)
            hosts.append(parse_host(name))
            if over_ssh:
                hosts.append(parse_host(_behind_alias(name, place)))
    return list(dict.fromkeys(hosts))


def all_names(host: str) -> list[HostPattern]:
    if as_address(host) is not None:
        return [HostPattern(host)]
    # A known domain also counts as a prefix: "github.com-work" is the usual ssh alias.
    known = (f for f in _FAMILIES if any(re.search(rf"(^|\.){re.escape(d)}($|-)", host) for d in f))
    service = re.sub(r"^(ssh|altssh|www)\.(?=.+\.)", "", host)
    domains = next(known, (service,))
    return [HostPattern(name) for domain in domains for name in (domain, f"*.{domain}")]


def _host_of(url: str) -> tuple[str, bool]:
    """Return a remote's host, and whether ssh reaches it. Raises ValueError for a local path."""
    url = re.sub(r"^[\w+.-]+::", "", url)  # a remote helper's name
    if "://" in url:
        parts = urlsplit(url)
        return parts.hostname or "", "ssh" in parts.scheme
    if match := _SCP_LIKE.match(url):
        return match[1], True
    raise ValueError(url)


def _behind_alias(name: str, place: Place) -> str:
    ssh, config = system_program("ssh"), f"{place.home}/.ssh/config"
    if ssh is None or not os.path.isfile(config):
        return name
    with logged(OSError, subprocess.TimeoutExpired):
        argv = [ssh, "-G", "-F", config, "--", name]  # prints the settings, and connects nowhere
        shown = subprocess.run(argv, cwd="/", input=b"", capture_output=True, timeout=10).stdout
        if match := re.search(rb"^hostname (\S+)$", shown, re.MULTILINE):
            return os.fsdecode(match[1])
    return name
