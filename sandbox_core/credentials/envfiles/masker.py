"""Writes a dotenv file as commands see it, and collects the keys that were taken out of it."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from urllib.parse import unquote

from sandbox_core.credentials.collecting.entry import MAX_SECRET, MAX_SECRETS, MIN_SECRET
from sandbox_core.credentials.collecting.stand_ins import MIN_SHAPED, stand_in
from sandbox_core.credentials.envfiles import keys
from sandbox_core.credentials.envfiles.syntax import Statement, encoded, statements
from sandbox_core.credentials.keyring import Secret, UnboundKey
from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.log import logged
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import KeyRule

_HIDDEN = "# pinfold hides line {}, which it cannot read as NAME=value."
_AWS_SECRET = re.compile(r"(\w*?)(?:SECRET_ACCESS_KEY|(SESSION_TOKEN))")


def has_keys(text: str) -> bool:
    return hides_lines(text) or any(keys.keys_in(s) for s in statements(text) if s.is_readable)


def hides_lines(text: str) -> bool:
    """Whether a line that cannot be read may hold a key."""
    return any(keys.may_hold_a_key(s.text) for s in statements(text) if not s.is_readable)


def without_unreadable(text: str, *, is_script: bool) -> str:
    """Return `text` with a comment for each line that cannot be read, and so cannot be masked.

    In a shell script such lines are the rule, so there only one with a sign of a key is hidden.
    """
    pieces, number = [], 1
    for each in statements(text):
        hides = not each.is_readable and (not is_script or keys.may_hold_a_key(each.text))
        pieces += [_HIDDEN.format(number) if hides else each.text, each.end]
        number += (each.text + each.end).count("\n")
    return "".join(pieces)


class MaskedKeys:
    """The masking of the keys in one file's readable statements. Making one raises Unmaskable.

    A value that is among `known` is a stand-in already, and stays.
    """

    def __init__(
        self, path: str, text: str, rules: tuple[KeyRule, ...], seed: bytes, known: Container[str]
    ) -> None:
        self._path, self._rules, self._seed, self._known = path, rules, seed, known
        self._statements = [*statements(text)]
        self._hosts_named = tuple(dict.fromkeys(_patterns(*keys.web_hosts(text))))
        self._values = {s.name: s.text[slice(*s.unquoted)] for s in self._assignments()}
        self._numbers: dict[str, int] = {}
        self.stand_ins: dict[str, str] = {}  # by the real value
        self.secrets: list[Secret] = []
        self.unbound: list[UnboundKey] = []
        self._signing: list[tuple[str, Secret]] = []
        masked = [*map(self._masked, self._statements)]
        self.shown = "".join(
            (text if self._stays_real(each) else self._without_copies(text)) + each.end
            for each, text in zip(self._statements, masked, strict=True)
        )

    @property
    def signing_keys(self) -> list[tuple[bytes, Secret]]:
        """Each AWS secret key, with the id under which commands sign with its stand-in."""
        return [(encoded(self.stand_ins.get(id_, id_)), secret) for id_, secret in self._signing]

    def _assignments(self) -> Iterator[Statement]:
        return (each for each in self._statements if each.name and not each.is_comment)

    def _stays_real(self, statement: Statement) -> bool:
        named = any(rule.is_real and rule.name == statement.name for rule in self._rules)
        return named and not statement.is_comment

    def _masked(self, statement: Statement) -> str:
        text, pieces, done = statement.text, [], 0
        is_ours = statement.is_readable and not self._stays_real(statement)
        for key in keys.keys_in(statement) if is_ours else ():
            start, end = key.span
            if (real := text[start:end]) not in self._known:
                pieces += [text[done:start], self._stand_in(real, statement.name)]
                done = end
                if key.is_sendable and not statement.is_comment:
                    self._keep(real, statement, key)
        return "".join([*pieces, text[done:]])

    def _stand_in(self, real: str, name: str) -> str:
        """A stand-in depends on its variable's name, so that it outlasts edits to other lines."""
        if real not in self.stand_ins:
            if len(self.stand_ins) >= MAX_SECRETS or len(real) > MAX_SECRET:
                limits = f"over {MAX_SECRETS} keys, or one of over {MAX_SECRET >> 10} KiB"
                raise Unmaskable(f"it holds {limits}")
            number = self._numbers[name] = self._numbers.get(name, 0) + 1
            seed = self._seed + ascii((self._path, name, number)).encode()
            self.stand_ins[real] = stand_in(encoded(real).decode(errors="replace"), seed)
        return self.stand_ins[real]

    def _keep(self, real: str, statement: Statement, key: keys.KeySpan) -> None:
        """Hand the key to the proxy, with the hosts that its shape or the user has named."""
        name, hosts = statement.name, [*_patterns(*key.hosts)]
        aws = _AWS_SECRET.fullmatch(name)
        key_id = self._values.get(f"{aws[1]}ACCESS_KEY_ID", "") if aws else ""
        if key_id.startswith(("AKIA", "ASIA")):
            hosts += _patterns(*keys.AWS)
        hosts += (host for rule in self._rules if rule.name == name for host in rule.hosts)
        # A client decodes the password of a URL before it sends it.
        sent = unquote(real) if "://" in statement.text[: key.span[0]] else real
        if len(sent) < MIN_SECRET or not sent.isascii():
            return
        shown = self.stand_ins[real].encode()
        secret = Secret(sent.encode(), shown, tuple(hosts), name=f"{self._path}#{name}")
        self.secrets.append(secret)
        if key_id and aws and not aws[2]:
            self._signing.append((key_id, secret))
        if not hosts:
            self.unbound.append(UnboundKey(self._path, name, secret, self._hosts_named))

    def _without_copies(self, text: str) -> str:
        """Mask a key's copies under other names. A short one may be an ordinary word."""
        for real, shown in self.stand_ins.items():
            if len(real) >= MIN_SHAPED:
                text = text.replace(real, shown)
        return text


def _patterns(*hosts: str) -> Iterator[HostPattern]:
    for host in hosts:
        with logged(ValueError):  # A URL may name its host by a variable.
            yield HostPattern.parse(host)
