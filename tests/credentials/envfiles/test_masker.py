"""Which values of a dotenv file are masked, and how an edited one gets its real values back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.credentials.envfiles.masker import MaskedKeys, has_keys, without_unreadable
from sandbox_core.credentials.envfiles.restoring import restored
from sandbox_core.credentials.envfiles.syntax import decoded, encoded, statements
from sandbox_core.credentials.masking import Unmaskable
from tests.credentials.bench import TOKEN

KEY = "plum-Otter-4471-Zq7Lm2"


def masked(text):
    return MaskedKeys("/app/.env", text, (), b"seed", ())


def shown(text):
    return without_unreadable(masked(text).shown, is_script=False)


@pytest.mark.parametrize(
    "line",
    [
        "ACME_TOKEN={}",
        "export acme_api_key = '{}' # the old one",
        'S3_SECRET_ACCESS_KEY="{}"',
        "\ufeffA_APIKEY=`{}`\r",
        "# OLD_TOKEN={}",
        "# use OLD_TOKEN: {} for staging",
        "PORT=1 A_TOKEN={}",
        'BLOCK="one\nA_TOKEN={}\ntwo"',
        "A_TOKEN=${{OTHER:-{}}}",
        "A_TOKEN=Bearer {}",
        "A_TOKEN=#{}",
        "DATABASE_URL=postgres://app:{}@db.example.com:5432/shop",
        "DATABASE_URL=postgres://localhost:{}@10.1.2.3/shop",
        "URL=https://example.com/v1?key={}",
        "A_TOKEN={0}\nCOPY=x{0}",
        "A_TOKEN: {}",
        "PORT=1\rA_TOKEN={}\r",
        'A_TOKEN="{}',
    ],
)
def test_a_key_is_never_shown_and_the_other_lines_are(line):
    text = f"{line.format(KEY)}\nPORT=3000\n"
    assert has_keys(text) and KEY not in shown(text)
    assert shown(text).endswith("\nPORT=3000\n")
    assert restored(encoded(shown(text)), encoded(shown(text)), encoded(text)) == encoded(text)


@pytest.mark.parametrize(
    "line",
    [
        f"JWT_SECRET={KEY}",
        f"DB_PASSWORD={KEY}",
        f"STRIPE_WEBHOOK_SECRET=whsec_{KEY}",
        *(
            f"DATABASE_URL=postgres://app:{KEY}@{host}:5432/shop"
            for host in ("localhost", "127.0.0.1", "[::1]", "db", "host.docker.internal")
        ),
        "URL=https://example.com/@scope/name",
        "A_TOKEN=\nB_TOKEN= # none yet",
        "A_TOKEN=${OTHER}\nB_TOKEN=$(gh auth token)",
        "A_API_KEY=your-api-key-here\nB_API_KEY=<key>\nC_ACCESS_KEY=minioadmin\nMAX_TOKEN=100000",
        "a line that is no assignment",
    ],
)
def test_what_an_app_needs_stays_real(line):
    assert not has_keys(line) and masked(line).shown == line


def test_once_a_file_is_masked_each_line_that_cannot_be_read_is_hidden():
    text = f"A_TOKEN={KEY}\nJWT_SECRET: one-1234\nA=1\rB=two-1234\nc2VjcmV0dG9r1234=\nPORT=1\n"
    assert "1234" not in shown(text) and "hides line 3" in shown(text)
    script = without_unreadable(f"use nix\nlogin {TOKEN}\n", is_script=True)
    assert script.startswith("use nix\n#") and TOKEN not in script


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_file_in_another_encoding_shows_no_key(encoding):
    real = f"# café\r\nA_TOKEN={KEY}\r\n".encode(encoding)
    seen = encoded(shown(decoded(real)))
    assert has_keys(decoded(real)) and KEY.encode() not in seen.replace(b"\0", b"")
    assert restored(seen + b"\nA=1", seen, real) == real + b"\nA=1"


def test_a_key_goes_to_its_provider_or_its_urls_host_and_any_other_nowhere():
    keys = masked(
        f"ANY={TOKEN}\nURL=https://me:{KEY}1@pkg.example.com/a\nACME_TOKEN={KEY}2\n"
        f"AWS_ACCESS_KEY_ID=AKIAQ3EGRJ5TXW2LMN7B\nAWS_SECRET_ACCESS_KEY={KEY}3\n"
        f"DB=mysql://me:{KEY}4@db.example.com\n# OLD_TOKEN={KEY}5\n"
    )
    hosts = [[str(host) for host in secret.hosts][:1] for secret in keys.secrets]
    aws = ["*.amazonaws.com"]
    assert hosts == [["github.com"], ["pkg.example.com:443"], [], aws, aws]
    assert [key.name for key in keys.unbound] == ["ACME_TOKEN"]
    ((key_id, secret),) = keys.signing_keys
    assert f"ID={key_id.decode()}\n" in keys.shown and secret.real == f"{KEY}3".encode()


def test_an_edit_keeps_the_real_values_and_the_hidden_lines():
    real = f"A_TOKEN={KEY}\r\nB: hidden\r\nPORT=1\r\n"
    seen = shown(real)
    first, second, _ = seen.splitlines()
    edited = f"NEW=1\n{second}\nexport {first}\nPORT=2\n"
    expected = f"NEW=1\nB: hidden\nexport A_TOKEN={KEY}\nPORT=2\n"
    assert restored(*map(encoded, (edited, seen, real))) == encoded(expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [("A_TOKEN", "PUBLIC"), ("db.example.com", "localhost"), ("PORT=1", 'PORT=1"')],
)
def test_an_edit_that_would_uncover_a_key_is_refused(old, new):
    real = f'A_TOKEN={KEY}\nDB=pg://me:{KEY[::-1]}@db.example.com\nC="open\nPORT=1\n'
    seen = shown(real)
    with pytest.raises(Unmaskable):
        restored(*map(encoded, (seen.replace(old, new), seen, real)))


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"\n\r\"'`\\#= \ufeff", "A", "\r\n", f"\nA_TOKEN={KEY}"])))
def test_any_text_splits_without_loss_and_shows_no_key(pieces):
    text = "".join(pieces)
    assert "".join(each.text + each.end for each in statements(text)) == text
    assert KEY not in shown(text)
