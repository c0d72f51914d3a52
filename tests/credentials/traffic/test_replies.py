import gzip
import html
import io
import json
import zlib
from base64 import b64decode, b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus, unquote

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.credentials.masking import Withheld
from tests.credentials.bench import TOKEN, Call, cut, mask, opened

SECRETS = {"TOKEN": TOKEN, "AWKWARD": 'p&ss"w0rd/with+odd=chars é42', "SHORT": "hunter2"}
CHUNKED = {"Transfer-Encoding": "chunked"}
CODINGS = {
    "identity": (bytes, bytes),
    "gzip": (gzip.compress, gzip.decompress),
    "deflate": (zlib.compress, zlib.decompress),
}
OFFSETS = st.lists(st.integers(0, 500), max_size=40)
REAL = TOKEN.encode()


@pytest.fixture(scope="module")
def all_masked(tmp_path_factory):
    return opened(tmp_path_factory.mktemp("vault"), SECRETS, *map(mask, SECRETS))


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    vault, masking = opened(tmp_path_factory.mktemp("vault"), SECRETS, mask("TOKEN"))
    return vault, masking.variables["TOKEN"].encode()


@given(
    parts=st.lists(st.sampled_from(list(SECRETS)) | st.binary(max_size=20), max_size=8),
    offsets=OFFSETS,
    coding=st.sampled_from(list(CODINGS)),
    framing=st.sampled_from([{}, CHUNKED]),
)
def test_no_split_of_a_reply_lets_a_secret_through(all_masked, parts, offsets, coding, framing):
    vault, masking = all_masked
    pack, unpack = CODINGS[coding]
    real, expected = (
        b"".join(values[p].encode() if isinstance(p, str) else p for p in parts)
        for values in (SECRETS, masking.variables)
    )
    reply = Call(vault).reply(cut(pack(real), offsets), {"Content-Encoding": coding, **framing})
    assert unpack(reply.body) == expected


def test_a_reply_sent_byte_by_byte_keeps_its_length(one):
    vault, stand_in = one
    reply = Call(vault).reply([bytes([byte]) for byte in b"<" + REAL + b">"])
    assert (reply.body, reply.header("content-length")) == (b"<" + stand_in + b">", "42")


def test_headers_reason_and_trailers_are_redacted(one):
    vault, stand_in = one
    headers = {"Location": f"/?t={TOKEN}", f"X-{TOKEN}": "1", **CHUNKED}
    reply = Call(vault).reply([b"x"], headers, reason=f"Bad {TOKEN}", trailers=[("X-T", TOKEN)])
    assert reply.header("location").encode() == b"/?t=" + stand_in
    assert (reply.head.reason, reply.trailers) == (b"Bad " + stand_in, [(b"x-t", stand_in)])
    assert len(reply.head.headers) == 2


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda text: quote(text, safe=""), unquote),
        (quote_plus, lambda text: unquote(text.replace("+", " "))),
        (json.dumps, json.loads),
        (lambda text: json.dumps(text).replace("/", "\\/"), json.loads),
        (html.escape, html.unescape),
        (lambda text: text.encode().hex(), lambda text: bytes.fromhex(text).decode()),
        (lambda text: b64encode(text.encode()).decode(), lambda text: b64decode(text).decode()),
    ],
)
def test_an_encoded_echo_decodes_to_the_stand_in(all_masked, name, write, read):
    vault, masking = all_masked
    reply = Call(vault).reply([write(SECRETS[name]).encode()])
    assert read(reply.body.decode()) == masking.variables[name]


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
@pytest.mark.parametrize("before", [b"a", b"ab", b"abc"])
def test_a_secret_inside_longer_base64_is_redacted(one, encode, before):
    vault, stand_in = one
    reply = Call(vault).reply([encode(before + REAL + b" after")])
    assert stand_in[1:-1] in b64decode(reply.body, b"-_")


@pytest.mark.parametrize("name", SECRETS)
def test_an_echoed_basic_header_is_the_one_that_the_client_sent(all_masked, name):
    vault, masking = all_masked
    header = "Basic " + b64encode(f"git:{masking.variables[name]}".encode()).decode()
    call = Call(vault, {"Authorization": header})
    assert call.sent.header("authorization") != header
    assert call.reply([call.sent.header("authorization").encode()]).body == header.encode()


def test_of_two_stand_ins_for_one_secret_the_one_in_the_request_comes_back(tmp_path):
    vault, masking = opened(tmp_path, {"A": TOKEN, "B": TOKEN}, mask("A"), mask("B"))
    for stand_in in masking.variables.values():
        assert Call(vault, {"X-Key": stand_in}).reply([REAL]).body == stand_in.encode()


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_each_streamed_event_is_passed_on_at_once(one, coding):
    exchange = Call(one[0]).exchange
    headers = [*CHUNKED.items(), ("Content-Encoding", coding)]
    assert len(list(exchange.response(h11.Response(status_code=200, headers=headers)))) == 1
    packer, unpacker = zlib.compressobj(wbits=31), zlib.decompressobj(31)
    for event in (b"data: 1\n\n", b"data: 2\n\n"):
        wire = (
            packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if coding == "gzip" else event
        )
        out = b"".join(e.data for e in exchange.response(h11.Data(data=wire)))
        assert (unpacker.decompress(out) if coding == "gzip" else out) == event


def test_a_compressed_download_without_a_secret_keeps_its_bytes(one):
    packed = gzip.compress(b"an archive with a checksum" * 50_000, 9)
    assert Call(one[0]).reply([packed], {"Content-Encoding": "gzip"}).body == packed


@pytest.mark.parametrize("framing", [{}, CHUNKED])
def test_gzip_members_and_names_hide_no_secret(one, framing):
    vault, stand_in = one
    headers = {"Content-Encoding": "gzip", **framing}
    members = gzip.compress(REAL[:9]) + gzip.compress(REAL[9:])
    assert gzip.decompress(Call(vault).reply([members], headers).body) == stand_in
    with gzip.GzipFile(TOKEN, "w", fileobj=(named := io.BytesIO())) as file:
        file.write(b"text")
    body = Call(vault).reply([named.getvalue()], headers).body
    assert REAL not in body and gzip.decompress(body) == b"text"


@pytest.mark.parametrize(
    ("coding", "body", "reason"),
    [
        ("br", b"x", "other than gzip or deflate"),
        ("gzip, gzip", gzip.compress(gzip.compress(REAL)), "other than gzip or deflate"),
        ("gzip", b"not gzip: " + REAL, "damaged"),
        ("gzip", gzip.compress(b"x") + REAL, "damaged"),
        ("gzip", gzip.compress(REAL)[:-12], "cut short"),
        ("gzip", gzip.compress(bytes(1 << 20)) * 100, "expands past 64 MiB"),
    ],
    ids=["brotli", "twice", "mislabelled", "trailing", "truncated", "bomb"],
)
def test_a_reply_that_cannot_be_searched_is_refused(one, coding, body, reason):
    with pytest.raises(Withheld, match=reason) as refusal:
        Call(one[0]).reply([body], {"Content-Encoding": coding})
    assert TOKEN not in str(refusal.value)


def test_a_head_reply_keeps_its_length_whatever_the_encoding(all_masked):
    headers = {"Content-Length": "1234", "Content-Encoding": "br"}
    reply = Call(all_masked[0], method="HEAD").reply([], headers)
    assert reply.header("content-length") == "1234"


def fetch_range(vault, stored, wanted, most=10**9):
    call = Call(vault, {"Range": f"bytes={wanted}"})
    first, _, last = call.sent.header("range").removeprefix("bytes=").partition("-")
    start = int(first) if first else max(0, len(stored) - int(last))
    end = min(int(last) + 1 if first and last else len(stored), len(stored), start + most)
    headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(stored)}"}
    return call.reply(cut(stored[start:end], [7, 90]), headers, status=206)


@given(first=st.integers(0, 439), size=st.integers(1, 60), form=st.sampled_from("ab-"))
def test_any_range_is_that_part_of_the_redacted_whole(one, first, size, form):
    vault, stand_in = one
    stored, redacted = (b"." * 200 + value + b"," * 200 for value in (REAL, stand_in))
    wanted, expected = {
        "a": (f"{first}-{first + size - 1}", redacted[first : first + size]),
        "b": (f"{first}-", redacted[first:]),
        "-": (f"-{440 - first}", redacted[first:]),
    }[form]
    reply = fetch_range(vault, stored, wanted)
    assert reply.body == expected
    assert reply.header("content-range") == f"bytes {first}-{first + len(expected) - 1}/440"


def test_single_bytes_do_not_add_up_to_a_secret_of_another_length(all_masked):
    stored = b"key=hunter2;"
    pieces = [fetch_range(all_masked[0], stored, f"{n}-{n}").body for n in range(len(stored))]
    assert b"".join(pieces) == b"key=%s;" % all_masked[1].variables["SHORT"][:7].encode()


def test_a_range_past_the_end_is_unsatisfiable(one):
    reply = fetch_range(one[0], REAL, "45-50")
    assert (reply.head.status_code, reply.header("content-range"), reply.body) == (
        416,
        "bytes */40",
        b"",
    )


def test_a_server_that_shortens_a_range_shows_no_edge_of_a_secret(one):
    stored = b"." * 200 + REAL + b"," * 200
    assert set(fetch_range(one[0], stored, "0-", most=230).body) == set(b".")
    with pytest.raises(Withheld, match="too narrow"):
        fetch_range(one[0], stored, "200-", most=100)
