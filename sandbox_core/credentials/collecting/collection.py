"""Masks every entry of the settings, and denies each one that cannot be masked."""

from __future__ import annotations

import configparser
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandbox_core.credentials.collecting import dotenv, unsendable
from sandbox_core.credentials.collecting.entry import Masked, mask_text
from sandbox_core.credentials.envfiles import masker
from sandbox_core.credentials.envfiles.syntax import decoded, encoded
from sandbox_core.credentials.keyring import Secret, UnboundKey
from sandbox_core.credentials.masking import NoMatch, Unmaskable
from sandbox_core.credentials.source import MAX_DOTENV, Writable, read_source
from sandbox_core.credentials.stand_in_files import write_stand_in
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.masks import DOTENV_KEYS, AwsPair, KeyRule, Mask, is_dotenv
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern

_SEED = "seed.v1"
_LOADED_IN_DEVELOPMENT = re.compile(r"\.env(\.(dev|development|test|testing))?(\.local)?")
_NOT_FOR_DEVELOPMENT = Origin(Scope.BUILTIN, "a .env file with keys, which no app needs to start")

USUAL_PAIR = AwsPair("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SigningKey = tuple[bytes, Secret]  # the key id as commands see it, and the secret key


class Collection:
    """One reading of every secret that the settings mask. `folder` gets the stand-in files."""

    def __init__(
        self,
        folder: Path,
        environ: Mapping[str, str],
        writable: Writable,
        can_mask_files: bool,
        lasting: Path | None = None,
    ) -> None:
        self._folder, self._lasting = folder, lasting or folder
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
        self.editable: set[str] = set()
        self.unbound: list[UnboundKey] = []
        self._signing_keys: list[SigningKey] = []
        self._extracts: dict[str, list[str]] = {}  # These are the dotenv files' patterns.

    @property
    def dotenvs(self) -> tuple[str, ...]:
        return tuple(sorted(self._texts.keys() & self.files.keys()))

    def add_all(self, masks: tuple[Mask, ...]) -> None:
        by_default = [mask for mask in masks if mask.origin == DOTENV_KEYS]
        masks = tuple(mask for mask in masks if mask.origin != DOTENV_KEYS)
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
        self._add_keys(by_default)
        for path in self.dotenvs:
            self._hide_unreadable(path)

    def _add_keys(self, masks: list[Mask]) -> None:
        """Mask the keys that the settings' entries have left in each of these dotenv files."""
        # A command's copy of a masked file holds stand-ins, which must stay as they are. So a
        # first round finds out what the stand-ins are.
        known = {secret.stand_in.decode() for secret in self.secrets()}
        known.update(
            each for _, keys in self._keys(masks, known) for each in keys.stand_ins.values()
        )
        for mask, keys in self._keys(masks, known):
            path = mask.source
            if keys.shown == self._texts[path] and not masker.hides_lines(keys.shown):
                continue
            secrets = keys.secrets
            if not self._can_mask_files:
                self._do_without_a_stand_in(path)
                secrets = []
            elif secrets:
                self.unbound += keys.unbound
                self._signing_keys += keys.signing_keys
            earlier = self.files[path].secrets if path in self.files else ()
            self.files[path] = Masked(keys.shown, (*earlier, *secrets))

    def _do_without_a_stand_in(self, path: str) -> None:
        """Hide a dotenv file from commands, unless an app in development needs it to start.

        Its values cannot be passed as variables. Those outrank every file, so tests would get the
        database of `.env` and not that of `.env.test`. Many loaders also stop without their file.
        """
        if _LOADED_IN_DEVELOPMENT.fullmatch(os.path.basename(path)):
            self.problems.append(_open_to_commands(path))
        else:
            unmask = f"pinfold credentials unmask {shlex.quote(path)}"
            fix = f"To let commands read it with its real keys, ask the user to run: {unmask}"
            self.denied_files[path] = replace(_NOT_FOR_DEVELOPMENT, way_out=fix)

    def _keys(self, masks: list[Mask], known: set[str]) -> list[tuple[Mask, masker.MaskedKeys]]:
        found = []
        for mask in (each for each in masks if each.source not in self.denied_files):
            path = mask.source
            try:
                if path not in self._texts:
                    real, content = read_source(path, lambda _: False, MAX_DOTENV)
                    if real != path:
                        raise Unmaskable("it has just become a link")
                    self._texts[path] = decoded(content)
                text = self.files[path].shown if path in self.files else self._texts[path]
                extracts = self._extracts.get(path, ())
                spared = (name for each in extracts for name in dotenv.names_left_real(each, text))
                rules = (*mask.key_rules, *(KeyRule(PathPattern(path), n, True) for n in spared))
                seed = self._seed(self._lasting)
                found.append((mask, masker.MaskedKeys(path, text, rules, seed, known)))
            except FileNotFoundError:
                continue
            except Unmaskable as cause:
                fix = f"To show it, run: pinfold credentials unmask {shlex.quote(path)}"
                self._deny(mask, Unmaskable(str(cause), fix))
                self.files.pop(path, None)
        return found

    def _hide_unreadable(self, path: str) -> None:
        """Hide what no pattern could have searched. The user's own pattern shows the rest."""
        if all(map(dotenv.is_default, self._extracts.get(path, ()))):
            shown = masker.without_unreadable(
                self.files[path].shown, is_script=path.endswith("/.envrc")
            )
            if shown != self.files[path].shown:
                message = f"{path} has lines that cannot be read as NAME=value, so they are hidden."
                fix = "Write them that way, and save the file as UTF-8 with LF or CRLF line ends."
                self.problems.append(Problem(message, fix=fix))
            self.files[path] = replace(self.files[path], shown=shown)
            self.editable.add(path)

    def hosts(self) -> dict[str, tuple[str, ...]]:
        """Return the hosts that get some secret of each masked file."""
        return {
            path: tuple(dict.fromkeys(str(h) for secret in masked.secrets for h in secret.hosts))
            for path, masked in self.files.items()
        }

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
        for path in self.dotenvs:
            found += unsendable.in_dotenv(path, self._texts[path], self.files[path].shown)
        return tuple(found)

    def signing_keys(self, pairs: tuple[AwsPair, ...]) -> list[SigningKey]:
        keys = list(keys_in_variables(pairs, self.variables, self._environ))
        keys += self._signing_keys
        return keys + [key for masked in self.files.values() for key in keys_in_file(masked)]

    def write_stand_ins(self) -> dict[str, str]:
        """Write each masked file's stand-in, and return their paths by the real file's.

        New text gets a new name, because a mount would go on showing a file that was replaced.
        """
        written = {}
        for path, masked in self.files.items():
            content = encoded(masked.shown)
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
            self._extracts.setdefault(path, []).append(mask.extract or "")
        # A command cannot follow a link in a hidden folder, such as ~/.aws, so the stand-in is
        # shown at the link's own name too.
        folder, name = os.path.split(mask.source)
        self._links[os.path.join(real_path(folder), name)] = path

    def _keep(self, entries: dict[str, Masked], key: str, mask: Mask, text: str) -> None:
        seed = self._seed(self._lasting if is_dotenv(key) else self._folder)
        entries[key] = mask_text(mask, entries.get(key, Masked(text)), seed)

    @staticmethod
    def _seed(folder: Path) -> bytes:
        """Return the random bytes from which stand-ins are made. They reveal no secret.

        They are kept on disk, so that a restarted supervisor makes the same stand-ins. Those of a
        dotenv file outlast the session, since a held change to it does.
        """
        file = folder / _SEED
        if not file.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            atomic.replace(real_path(file), os.urandom(32))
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


def _open_to_commands(path: str) -> Problem:
    return Problem(
        f"{path} holds keys. They are kept from the file tools, but commands read the real "
        "file, since this system cannot show them a stand-in.",
        fix="To keep it from commands too, add it to sandbox.filesystem.denyRead.",
    )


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
