import json
from base64 import b64encode
from urllib.parse import parse_qs, quote, urlencode

import pytest

from sandbox_core.credentials.masking import Withheld
from tests.credentials.bench import HOST, TOKEN, Call, cut, mask, opened

AWKWARD = 'p&ss"w0rd/with+odd=chars\\é 42'


@pytest.fixture
def masked(tmp_path):
    def make(secret=TOKEN, settings=None, **options):
        vault, masking = opened(tmp_path, {"T": secret}, mask("T", **options), **settings or {})
        return vault, masking.variables["T"]

    return make


def basic(login):
    return "Basic " + b64encode(login.encode()).decode()


def test_any_header_gets_the_real_value(masked):
    vault, stand_in = masked()
    sent = Call(vault, {"Authorization": f"Bearer {stand_in}", "X-Api-Key": stand_in}).sent
    assert (sent.header("authorization"), sent.header("x-api-key")) == (f"Bearer {TOKEN}", TOKEN)


@pytest.mark.parametrize("login", ["git:{}", "{}:x-oauth-basic", "{}:"])
@pytest.mark.parametrize("secret", [TOKEN, AWKWARD, "hunter2"])
def test_basic_authentication_gets_the_real_value(masked, login, secret):
    vault, stand_in = masked(secret)
    sent = Call(vault, {"Authorization": basic(login.format(stand_in))}).sent
    assert sent.header("authorization") == basic(login.format(secret))


@pytest.mark.parametrize("value", ["Basic A", "Basic !!", basic("someone:else")])
def test_other_logins_pass_unchanged(masked, value):
    assert Call(masked()[0], {"Authorization": value}).sent.header("authorization") == value


@pytest.mark.parametrize("secret", [TOKEN, AWKWARD])
def test_the_query_gets_the_real_value_encoded_and_the_path_does_not(masked, secret):
    vault, stand_in = masked(secret)
    path = f"/{quote(stand_in)}"
    target = Call(vault, target=f"{path}?{urlencode({'key': stand_in, 'a': 'b'})}").sent.head.target
    sent_path, _, query = target.decode().partition("?")
    assert (sent_path, parse_qs(query)) == (path, {"key": [secret], "a": ["b"]})


def test_a_body_is_swapped_only_where_the_entry_asks(masked):
    vault, stand_in = masked()
    assert Call(vault, pieces=[stand_in.encode()], method="POST").sent.body == stand_in.encode()
    vault, stand_in = masked(inject_body=True)
    pieces = cut(f"a {stand_in} b".encode(), range(50))
    assert Call(vault, pieces=pieces, method="POST").sent.body == f"a {TOKEN} b".encode()


@pytest.mark.parametrize(
    ("media_type", "write", "read"),
    [
        ("application/json; charset=utf-8", json.dumps, json.loads),
        ("application/x-www-form-urlencoded", lambda d: urlencode(d, True), parse_qs),
    ],
)
@pytest.mark.parametrize("framing", [{}, {"Transfer-Encoding": "chunked"}])
def test_a_swapped_body_stays_valid_in_its_format(masked, media_type, write, read, framing):
    vault, stand_in = masked(AWKWARD, inject_body=True)
    pieces = cut(write({"key": [stand_in]}).encode(), [12, 20])
    sent = Call(vault, {"Content-Type": media_type, **framing}, pieces, method="POST").sent
    assert read(sent.body.decode()) == {"key": [AWKWARD]}
    assert bool(sent.header("transfer-encoding")) == bool(framing)


def test_a_large_body_that_changes_length_streams_in_chunks(masked):
    vault, stand_in = masked("hunter2", inject_body=True)
    sent = Call(vault, pieces=[*[bytes(1 << 20)] * 17, stand_in.encode()], method="PUT").sent
    assert sent.header("transfer-encoding") == "chunked"
    assert sent.body == bytes(17 << 20) + b"hunter2"


def test_each_secret_goes_to_its_own_hosts_only(tmp_path):
    masks = mask("A"), mask("B", ["*.other.test"])
    vault, masking = opened(tmp_path, {"A": TOKEN, "B": TOKEN[::-1]}, *masks)
    here, there = (Call(vault, masking.variables, host=h).sent for h in (HOST, "x.other.test"))
    assert (here.header("a"), here.header("b")) == (TOKEN, masking.variables["B"])
    assert (there.header("a"), there.header("b")) == (masking.variables["A"], TOKEN[::-1])


def test_plain_http_gets_the_real_value_only_when_that_is_allowed(masked):
    vault, stand_in = masked()
    assert Call(vault, {"X-Key": stand_in}, tls=False).sent.header("x-key") == stand_in
    vault, stand_in = masked(settings={"plaintext": True})
    assert Call(vault, {"X-Key": stand_in}, tls=False).sent.header("x-key") == TOKEN
    assert vault.exchange("other.test", 80, False) is None


def test_a_secret_with_a_line_break_cannot_split_a_header(masked):
    vault, stand_in = masked("ab\r\nX-Y: z")
    with pytest.raises(Withheld, match="cannot be written in a header") as refusal:
        Call(vault, {"X-Key": stand_in})
    assert "X-Y" not in str(refusal.value)


def test_a_request_asks_only_for_what_can_be_searched(masked):
    headers = {
        "Accept-Encoding": "br, gzip;q=0.8, zstd, *",
        "Upgrade": "h2c",
        "Sec-WebSocket-Extensions": "permessage-deflate",
        "Range": "bytes=0-1,2-3",
    }
    sent = Call(masked()[0], headers).sent
    assert list(sent.head.headers) == [(b"host", b"api.test"), (b"accept-encoding", b"gzip;q=0.8")]
