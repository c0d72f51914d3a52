"""Which masked secret is the AWS signing key for which key id."""

from __future__ import annotations

import configparser
from collections.abc import Iterator, Mapping

from sandbox_core.credentials.collecting.entry import Masked
from sandbox_core.credentials.secret import Secret
from sandbox_core.policy.masks import AwsPair

USUAL_PAIR = AwsPair("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SigningKey = tuple[bytes, Secret]  # the key id as commands see it, and the secret key


def keys_in_variables(
    pairs: tuple[AwsPair, ...], masked: Mapping[str, Masked], environ: Mapping[str, str]
) -> Iterator[SigningKey]:
    for pair in (USUAL_PAIR, *pairs):
        key_id = masked[pair.key_id].shown if pair.key_id in masked else environ.get(pair.key_id)
        if key_id and key_id.isascii() and pair.secret in masked:
            yield from _keyed(key_id, masked[pair.secret].shown, masked[pair.secret])


def keys_in_file(masked: Masked) -> Iterator[SigningKey]:
    """One for each profile, if the file has the form of ~/.aws/credentials."""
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
