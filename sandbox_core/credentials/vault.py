"""Holds a session's secrets: stand-ins for the sandbox, real values for the proxy.

Imports wait until they are needed, since most sessions mask nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core.credentials.masking import Masking
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import stamp
from sandbox_core.policy.masks import Credentials, TlsTermination
from sandbox_core.policy.origin import Origin, Scope

if TYPE_CHECKING:
    import ssl

    from sandbox_core.credentials.certificates.authority import Authority
    from sandbox_core.credentials.certificates.termination import Termination
    from sandbox_core.credentials.keyring import Keyring, UnboundKey
    from sandbox_core.credentials.source import Writable
    from sandbox_core.credentials.traffic.exchange import Exchange

_CA_KEY = Origin(Scope.BUILTIN, "the key of the proxy's certificate authority")
_MIN_COPY = 12  # a shorter secret, such as "postgres", may be part of PATH by chance


class Vault:
    """Reads the secrets that the settings mask, and answers the proxy's questions about them.

    It is thread-safe. `environ` is the real environment. `public` is a folder that the sandbox can
    read but not write, and gets the stand-in files and the certificate bundles. `lasting` is a
    folder that outlives the session, and keeps the stand-ins of dotenv files the same in the next.
    `private` is one that commands cannot read, for the copies of the system's trust stores.
    """

    def __init__(
        self,
        public: Path,
        environ: Mapping[str, str],
        *,
        can_mask_files: bool,
        lasting: Path | None = None,
        private: Path | None = None,
    ) -> None:
        self._public, self._lasting, self._private = public, lasting, private
        self._environ = dict(environ)
        self._can_mask_files = can_mask_files
        self._lock = threading.Lock()
        self._inputs: object = (Credentials(), [])
        self._of_masks = Masking()  # This covers the settings' entries alone.
        self._masking = self._of_masks  # This adds the tools' settings files to it.
        self._joined: object = (self._of_masks, ())
        self._keyring: Keyring | None = None
        self._authority: Authority | None = None
        self._tls_inputs: object = None
        self._termination: Termination | None = None

    def update(self, credentials: Credentials, writable: Writable = lambda path: True) -> Masking:
        """Return what commands must be shown, which is the same object while nothing changes.

        `writable` comes from `within_reach`. No link in a folder that it names is followed.
        """
        with self._lock:
            files = [mask.source for mask in credentials.masks if mask.kind == "file"]
            # The stamps are taken before reading, so a change in between is seen next time.
            tls_files = _fingerprints(_tls_files(credentials.tls))
            inputs = (
                replace(credentials, tool_files=(), key_rules=()),
                _fingerprints(files) + tls_files,
            )
            if inputs != self._inputs:
                self._of_masks = self._load(credentials, writable, tls_files)
                self._inputs = inputs
            shown = tuple(file for file in credentials.tool_files if file.is_shown)
            if (self._of_masks, shown) != self._joined:
                from sandbox_core.credentials.stand_in_files import with_tool_files

                folder = self._public / "settings"
                self._masking = with_tool_files(self._of_masks, shown, folder, self._can_mask_files)
                self._joined = (self._of_masks, shown)
            return self._masking

    def authorities(self, settings: TlsTermination, writable: Writable) -> bytes:
        """Return the PEM bundle that commands get once TLS ends at the proxy, even if none does."""
        with self._lock:
            termination = self._terminate(settings, writable, _fingerprints(_tls_files(settings)))
            return Path(termination.variables["SSL_CERT_FILE"]).read_bytes()

    def redact(self, text: str) -> str:
        """Replace each real secret in `text` by its stand-in."""
        if not (keyring := self._keyring):
            return text
        data = keyring.redactor.replace(text.encode(errors="surrogatepass"))
        return data.decode(errors="surrogatepass")

    def ends_tls(self, host: str, port: int) -> bool:
        return self._keyring is not None and self._keyring.ends_tls(host, port)

    def leaves_tls_alone(self, host: str, port: int) -> bool:
        """Whether the settings forbid the proxy to end TLS for this host."""
        return self._keyring is not None and self._keyring.leaves_tls_alone(host, port)

    def unbound(self, host: str, port: int) -> tuple[UnboundKey, ...]:
        """Return the masked keys that have no host, and that the user could send to this one."""
        return self._keyring.unbound(host, port) if self._keyring else ()

    def server_context(self, host: str, *, http2: bool = False) -> ssl.SSLContext:
        """Return the context in which the proxy poses as `host`, for which `ends_tls` is true."""
        assert self._termination
        return self._termination.server_context(host, http2)

    def client_context(self, *, http2: bool = False) -> ssl.SSLContext:
        """Return the context for reaching real servers. It verifies their certificates."""
        assert self._termination
        return self._termination.client_context(http2)

    def exchange(self, host: str, port: int, tls: bool) -> Exchange | None:
        """Return the rewriter for one request and its reply, or None if both pass unchanged."""
        if not (keyring := self._keyring) or not (permit := keyring.permit(host, port, tls)):
            return None
        from sandbox_core.credentials.traffic.exchange import Exchange

        return Exchange(permit, keyring.redactor)

    def _load(
        self, credentials: Credentials, writable: Writable, tls_files: list[object]
    ) -> Masking:
        from sandbox_core.credentials.collecting.collection import Collection
        from sandbox_core.credentials.keyring import Keyring

        folder = self._public / "masks"
        found = Collection(folder, self._environ, writable, self._can_mask_files, self._lasting)
        found.add_all(credentials.masks)
        signing_keys = found.signing_keys(credentials.aws_pairs)
        keyring = Keyring(credentials, found.secrets(), signing_keys, self._keyring, found.unbound)
        ca_key = {credentials.tls.ca_key: _CA_KEY} if credentials.tls.ca_key else {}
        copies = sorted(keyring.secrets, key=lambda secret: -len(secret.real))
        masking = Masking(
            variables={name: masked.shown for name, masked in found.variables.items()},
            files=found.write_stand_ins(),
            denied_variables=found.denied_variables,
            denied_files={**found.denied_files, **ca_key},
            problems=(*found.problems, *keyring.problems()),
            fatal=tuple(found.fatal),
            unsendable=found.unsendable(),
            copies={
                s.real.decode(): s.stand_in.decode() for s in copies if len(s.real) >= _MIN_COPY
            },
            dotenvs=found.dotenvs,
            editable=frozenset(found.editable),
            tools_only=frozenset(() if self._can_mask_files else found.files),
            hosts=found.hosts(),
            unbound=tuple(dict.fromkeys((key.path, key.name) for key in found.unbound)),
        )
        if keyring.needs_tls:
            tls = self._terminate(credentials.tls, writable, tls_files)
            problems = (*masking.problems, *tls.problems)
            masking = replace(
                masking, trust=tls.variables, trust_stores=tls.stores, problems=problems
            )
        # The keyring is set last, because the proxy's threads read it without the lock.
        self._keyring = keyring
        return masking

    def _terminate(
        self, settings: TlsTermination, writable: Writable, tls_files: list[object]
    ) -> Termination:
        from sandbox_core.credentials.certificates.authority import Authority
        from sandbox_core.credentials.certificates.termination import Termination

        if not self._termination or self._tls_inputs != (settings, tls_files):
            self._authority = self._authority or Authority.generate()
            self._termination = Termination(
                self._public / "trust",
                self._environ,
                settings,
                writable,
                self._authority,
                self._private,
            )
            self._tls_inputs = (settings, tls_files)
        return self._termination


def _tls_files(settings: TlsTermination) -> list[str]:
    return [path for path in (settings.ca_cert, settings.ca_key, *settings.extra_ca_certs) if path]


def _fingerprints(paths: list[str]) -> list[object]:
    """Return a value for each path that changes with its content or with its link's target."""
    return [(real := real_path(path), stamp(real)) for path in paths]
