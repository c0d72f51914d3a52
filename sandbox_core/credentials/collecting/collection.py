"""Masks every entry of the settings, and denies each one that cannot be masked."""

from __future__ import annotations

import configparser
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandbox_core.credentials.collecting import unsendable
from sandbox_core.credentials.collecting.entry import Masked, mask_text
from sandbox_core.credentials.keyring import Secret
from sandbox_core.credentials.masking import NoMatch, Unmaskable
from sandbox_core.credentials.source import Writable, read_source
from sandbox_core.credentials.stand_in_files import write_stand_in
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.masks import AwsPair, Mask, is_dotenv
from sandbox_core.policy.origin import Origin

_SEED = "seed.v1"

USUAL_PAIR = AwsPair("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SigningKey = tuple[bytes, Secret]  # the key id as commands see it, and the secret key


class Collection:
    """One reading of every secret that the settings mask. `folder` gets the stand-in files."""

    def __init__(
        self, folder: Path, environ: Mapping[str, str], writable: Writable, can_mask_files: bool
    ) -> None:
        self._folder = folder
        self._environ = environ
        self._writable = writable
        self._can_mask_files = can_mask_files
        self.variables: dict[str, Masked] = {}
        self.files: dict[str, Masked] = {}
        self._texts: dict[str, str] = {}  # These are the real texts of the dotenv files.
        self._links: dict[str, str] = {}
        self.denied_variables: dict[str, Origin] = {}
        self.denied_files: dict[str, Origin] = {}
        self.problems: list[Problem] = []
        self.fatal: list[Problem] = []

    def add_all(self, masks: tuple[Mask, ...]) -> None:
        # The same entry in two settings files is one entry.
        for mask in {replace(mask, origin=masks[0].origin): mask for mask in masks}.values():
            self._add(mask)
        bound = {mask.source for mask in masks if mask.inject_hosts}
        # A dotenv file needs no host: it may be masked only so that a program can load it.
        bound |= {m.source for m in masks if is_dotenv(m.source)}
        for mask in {mask.source: mask for mask in masks if mask.source not in bound}.values():
            fix = 'Add "injectHosts": ["HOST"] to the entry, with the hosts that may receive it.'
            self._report(mask, "has no injectHosts, so its real value is sent nowhere.", fix)
        # Where one of several entries for a source failed, the denial wins.
        for name in self.denied_variables:
            self.variables.pop(name, None)
        for path in self.denied_files:
            self.files.pop(real_path(path), None)

    def _add(self, mask: Mask) -> None:
        try:
            if mask.kind == "variable":
                self._add_variable(mask)
            else:
                self._add_file(mask)
        except UnicodeError:
            self._deny(mask, Unmaskable("it is not UTF-8 text"))
        except Unmaskable as cause:
            if isinstance(cause, NoMatch) and mask.on_no_match == "warn":
                fix = 'Correct the entry, or set its onExtractNoMatch to "deny".'
                self._report(mask, f"is NOT masked: {cause}.", fix)
            else:
                self._deny(mask, cause)

    def secrets(self) -> list[Secret]:
        entries = (*self.variables.values(), *self.files.values())
        return [secret for masked in entries for secret in masked.secrets]

    def unsendable(self) -> tuple[str, ...]:
        shown = {name: masked.shown for name, masked in self.variables.items()}
        found = [*unsendable.in_variables(self._environ, shown)]
        for path in sorted(self._texts.keys() & self.files.keys()):
            found += unsendable.in_dotenv(path, self._texts[path], self.files[path].shown)
        return tuple(found)

    def signing_keys(self, pairs: tuple[AwsPair, ...]) -> list[SigningKey]:
        keys = list(keys_in_variables(pairs, self.variables, self._environ))
        return keys + [key for masked in self.files.values() for key in keys_in_file(masked)]

    def write_stand_ins(self) -> dict[str, str]:
        """Write each masked file's stand-in, and return their paths by the real file's.

        New text gets a new name, because a mount would go on showing a file that was replaced.
        """
        written = {}
        for path, masked in self.files.items():
            content = masked.shown.encode()
            digest = hashlib.sha256(os.fsencode(path) + content).hexdigest()[:16]
            name = f"{digest}{Path(path).suffix[:16]}"
            written[path] = write_stand_in(self._folder / name, content)
        for file in self._folder.glob("*"):
            if file.name != _SEED and str(file) not in written.values():
                file.write_bytes(b"")  # It stays: nothing can be mounted over a deleted file.
        return written | {at: written[to] for at, to in self._links.items() if to in written}

    def _add_variable(self, mask: Mask) -> None:
        if (value := mask.value or self._environ.get(mask.source)) is None:
            raise Unmaskable("it is not set", "Set it, then start the session again.")
        self._keep(self.variables, mask.source, mask, value)

    def _add_file(self, mask: Mask) -> None:
        if not self._can_mask_files:
            fix = "Mask a variable that holds the secret instead."
            raise Unmaskable("this system cannot show a stand-in in place of a file", fix)
        try:
            path, content = read_source(mask.source, self._writable)
        except FileNotFoundError:
            raise Unmaskable("it does not exist") from None
        self._keep(self.files, path, mask, content.decode())
        if is_dotenv(path):
            self._texts[path] = content.decode()
        # A command cannot follow a link in a hidden folder, such as ~/.aws, so the stand-in is
        # shown at the link's own name too.
        folder, name = os.path.split(mask.source)
        self._links[os.path.join(real_path(folder), name)] = path

    def _keep(self, entries: dict[str, Masked], key: str, mask: Mask, text: str) -> None:
        entries[key] = mask_text(mask, entries.get(key, Masked(text)), self._seed())

    def _seed(self) -> bytes:
        """Return the random bytes from which stand-ins are made. They reveal no secret.

        They are kept on disk, so that a restarted supervisor makes the same stand-ins.
        """
        file = self._folder / _SEED
        if not file.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_bytes(os.urandom(32))
        return file.read_bytes()

    def _deny(self, mask: Mask, cause: Unmaskable) -> None:
        denied = self.denied_variables if mask.kind == "variable" else self.denied_files
        denied[mask.source] = mask.origin
        if isinstance(cause, NoMatch) and mask.on_no_match == "error":
            fix = 'Correct the entry, or set its onExtractNoMatch to "deny".'
            self.fatal.append(
                Problem(f"{mask.source} cannot be masked: {cause}.", mask.origin, fix)
            )
        else:
            self._report(mask, f"cannot be masked, so it is hidden: {cause}.", cause.fix)

    def _report(self, mask: Mask, message: str, fix: str) -> None:
        self.problems.append(Problem(f"{mask.source} {message}", mask.origin, fix))


def keys_in_variables(
    pairs: tuple[AwsPair, ...], masked: Mapping[str, Masked], environ: Mapping[str, str]
) -> Iterator[SigningKey]:
    for pair in (USUAL_PAIR, *pairs):
        key_id = masked[pair.key_id].shown if pair.key_id in masked else environ.get(pair.key_id)
        if key_id and key_id.isascii() and pair.secret in masked:
            yield from _keyed(key_id, masked[pair.secret].shown, masked[pair.secret])


def keys_in_file(masked: Masked) -> Iterator[SigningKey]:
    """Yield each profile's signing key, if the file has the form of ~/.aws/credentials."""
    if "aws_secret_access_key" not in masked.shown.lower():
        return
    profiles = configparser.RawConfigParser(strict=False)
    try:
        profiles.read_string(masked.shown)
    except configparser.Error:
        return
    for profile in profiles.values():
        if key_id := profile.get("aws_access_key_id"):
            yield from _keyed(key_id, profile.get("aws_secret_access_key", ""), masked)


def _keyed(key_id: str, stand_in: str, masked: Masked) -> Iterator[SigningKey]:
    for secret in masked.secrets:
        if secret.stand_in == stand_in.strip().encode():
            yield key_id.strip().encode(), secret
