"""Copies of a Linux system's trust stores with the session's authority added, to show to commands.

They reach the clients that heed no variable, such as wget, and those started without variables,
as under `env -i`, tox or Bazel. The real stores are never changed.
"""

from __future__ import annotations

import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from sandbox_core.credentials.certificates.trust import as_pem
from sandbox_core.fs.links import real_path
from sandbox_core.host.certificate_bundles import JAVA_STORES, SYSTEM_BUNDLES, SYSTEM_FOLDERS
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside

_UTF8_STRING = 0x0C


def stand_ins(
    folder: Path, chain: Sequence[x509.Certificate], java_store: bytes, root: str = ""
) -> dict[str, str]:
    """Make the copies in `folder`, and return them by the real path that each is shown at.

    Commands must not see `folder`, since a rule may hide a file that is copied there.
    """

    def existing(patterns: Sequence[str]) -> list[str]:
        found = (real_path(p) for each in patterns for p in glob.glob(glob.escape(root) + each))
        return [path for path in dict.fromkeys(found) if os.path.exists(path)]

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    new = tempfile.mkdtemp(dir=folder)  # A running job may still have the earlier copies.
    shown: dict[str, str] = {}
    for real in existing(SYSTEM_FOLDERS):
        with logged(OSError):  # A store that cannot be copied stays as it is.
            _copy_folder(real, new + real)
            for certificate in chain:
                _add(Path(new + real), certificate)
            shown[real] = new + real
    stores = existing(JAVA_STORES)
    for real in (*existing(SYSTEM_BUNDLES), *stores):
        with logged(OSError):
            bundle = b"" if real in stores else Path(real).read_bytes() + b"\n"
            os.makedirs(os.path.dirname(new + real), exist_ok=True)
            Path(new + real).write_bytes(bundle + as_pem(chain).encode() if bundle else java_store)
            if not any(inside(real, outer) for outer in shown):
                shown[real] = new + real
    return shown


def _copy_folder(real: str, copy: str) -> None:
    """Copy a folder without its modes, since some systems make these read-only."""
    os.makedirs(copy, exist_ok=True)
    for entry in os.scandir(real):
        target = os.path.join(copy, entry.name)
        if entry.is_symlink():
            os.symlink(os.readlink(entry), target)
        elif not os.access(entry, os.R_OK):
            continue
        elif entry.is_dir():
            _copy_folder(entry.path, target)
        elif entry.is_file():
            shutil.copyfile(entry, target)


def _add(folder: Path, certificate: x509.Certificate) -> None:
    """Add it under the name by which OpenSSL looks it up. p11-kit and Go read any name."""
    stem, number = _subject_hash(certificate.subject), 0
    while os.path.lexists(file := folder / f"{stem}.{number}"):
        number += 1
    file.write_text(as_pem([certificate]))


def _subject_hash(name: x509.Name) -> str:
    """Return what `openssl x509 -subject_hash` prints, for which `cryptography` has no call.

    That is a digest of the name's parts, each as a UTF8String in lower case with single spaces.
    """
    parts = b""
    for attribute in name:
        value = b" ".join(str(attribute.value).encode().lower().split())
        alone = x509.Name([x509.NameAttribute(attribute.oid, value.decode())]).public_bytes()
        part = bytearray(alone[2 if alone[1] < 0x80 else 2 + alone[1] - 0x80 :])
        if len(value) < 0x80:  # The few kinds that get another type of string are all short.
            part[-len(value) - 2] = _UTF8_STRING
        parts += part
    return hashlib.sha1(parts, usedforsecurity=False).digest()[3::-1].hex()
