import io

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.traffic.websocket import MAX_HELD_FRAME
from tests.credentials.bench import TOKEN, Call, cut, mask, opened

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
FIN, TEXT, PING = 0x80, 1, 9
REAL = TOKEN.encode()


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    vault, masking = opened(tmp_path_factory.mktemp("vault"), {"T": TOKEN}, mask("T"))
    return vault, masking.variables["T"].encode()


def switched(vault, headers=UPGRADE):
    exchange = Call(vault, UPGRADE).exchange
    list(exchange.response(h11.InformationalResponse(status_code=101, headers=[*headers.items()])))
    return exchange


def frame(flags, payload):
    if len(payload) < 126:
        return bytes([flags, len(payload)]) + payload
    return bytes([flags, 127]) + len(payload).to_bytes(8, "big") + payload


def messages(wire):
    """(opcode, payload) for each whole message, in the order in which they end."""
    source, found, pending = io.BytesIO(wire), [], None
    while head := source.read(2):
        size = {126: 2, 127: 8}.get(head[1])
        payload = source.read(int.from_bytes(source.read(size), "big") if size else head[1])
        if head[0] & 8:
            found.append((head[0] & 15, payload))
            continue
        assert (pending is None) == bool(head[0] & 15)
        pending = (pending[0], pending[1] + payload) if pending else (head[0] & 15, payload)
        if head[0] & FIN:
            found, pending = [*found, pending], None
    return found


@given(st.lists(st.integers(0, 300), max_size=6), st.lists(st.integers(0, 900), max_size=30))
def test_no_split_into_fragments_or_packets_lets_the_secret_through(masked, fragments, packets):
    vault, stand_in = masked
    pieces = cut(b"." * 100 + REAL * 2, fragments)
    frames = [
        frame((n == 0) * TEXT | (n == len(pieces) - 1) * FIN, piece)
        for n, piece in enumerate(pieces)
    ]
    wire = frame(FIN | PING, REAL).join(frames)
    received = messages(b"".join(map(switched(vault).upgraded, cut(wire, packets))))
    assert received == [(PING, stand_in)] * len(fragments) + [(TEXT, b"." * 100 + stand_in * 2)]


def test_a_huge_frame_flows_before_it_is_complete(masked):
    vault, stand_in = masked
    filler = b"." * (MAX_HELD_FRAME - 10)
    wire, exchange = frame(FIN | TEXT, filler + REAL + b"end"), switched(vault)
    early = exchange.upgraded(wire[:-1])
    assert len(early) > len(filler)
    assert messages(early + exchange.upgraded(wire[-1:])) == [(TEXT, filler + stand_in + b"end")]


@pytest.mark.parametrize(
    "headers", [{"Upgrade": "h2c"}, {**UPGRADE, "Sec-WebSocket-Extensions": "permessage-deflate"}]
)
def test_a_switch_to_an_unreadable_protocol_is_refused(masked, headers):
    with pytest.raises(Withheld, match="switched to a protocol"):
        switched(masked[0], headers)


@pytest.mark.parametrize("wire", [b"\xc1\x01x", b"\x81\x81abcdx", b"\x89\x7e\x01\x00"])
def test_a_compressed_masked_or_oversized_frame_is_refused(masked, wire):
    with pytest.raises(Withheld, match="WebSocket frame"):
        switched(masked[0]).upgraded(wire)
