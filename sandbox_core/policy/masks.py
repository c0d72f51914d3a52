"""Secrets that commands may use but not see, as the settings describe them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern

KEY_RULES = "pinfold.dotenv"
DOTENV_KEYS = Origin(Scope.DEFAULT, "the keys of outside services in untracked .env files")
TOOL_FILES = Origin(Scope.DEFAULT, "the secrets in tools' settings and start-up files")

GIT = "git"  # This is the `tool` of git's configuration files.


def is_dotenv(path: str) -> bool:
    return bool(re.fullmatch(r"\.env(rc|\..*)?|.*\.env", path.rpartition("/")[2]))


class KeyRule(NamedTuple):
    """One entry of `pinfold.dotenv`. With no `name`, it is about all the keys in its files."""

    pattern: PathPattern
    name: str = ""
    is_real: bool = False
    hosts: tuple[HostPattern, ...] = ()


@dataclass(frozen=True)
class Mask:
    """One entry with mode `mask`. `source` is a variable's name or an absolute path."""

    kind: Literal["variable", "file"]
    source: str
    origin: Origin
    inject_hosts: tuple[HostPattern, ...] = ()
    inject_body: bool = False
    extract: str | None = None  # a JavaScript regular expression; group 1 is the secret
    on_no_match: Literal["warn", "deny", "error"] = "deny"
    duplicates: bool = False
    jwt: bool = False
    claims: tuple[str, ...] = ()
    # A ticket's secret is given here, and not read from the environment.
    value: str | None = field(default=None, repr=False)
    key_rules: tuple[KeyRule, ...] = ()  # Only a mask whose origin is DOTENV_KEYS has these.


@dataclass(frozen=True)
class ToolFile:
    """A tool's settings file. If it has neither `content` nor a `fault`, it does not exist."""

    tool: str
    path: str
    real: str
    content: bytes | None = field(default=None, repr=False)  # without its secrets
    fault: str = ""  # why it has no `content`
    is_secret: bool = False  # whether it holds a secret, or may
    is_shown: bool = False  # Commands get `content` only if no rule but TOOL_FILES hides the file.


class AwsPair(NamedTuple):
    """The names of the variables that make up one AWS identity."""

    key_id: str
    secret: str
    token: str | None = None


@dataclass(frozen=True)
class TlsTermination:
    """`sandbox.network.tlsTerminate`. By default, TLS ends only where it has to."""

    everywhere: bool = False
    judged: tuple[HostPattern, ...] = ()  # the hosts with rules on requests
    exclude: tuple[HostPattern, ...] = ()
    ca_cert: str | None = None
    ca_key: str | None = None
    extra_ca_certs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Credentials:
    masks: tuple[Mask, ...] = ()
    plaintext: bool = False
    aws_pairs: tuple[AwsPair, ...] = ()
    sigv4_passthrough: frozenset[str] = frozenset()  # of "streaming", "presigned" and "sigv4a"
    tls: TlsTermination = TlsTermination()
    tool_files: tuple[ToolFile, ...] = ()  # those that exist
    key_rules: tuple[KeyRule, ...] = ()
