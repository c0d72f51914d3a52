import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.claude import wire

messages = st.lists(st.binary().map(lambda b: b.replace(b"\0", b"")), min_size=1, max_size=8)


def decoded(chunks):
    decoder, found = wire.Decoder(), []
    for chunk in chunks:
        decoder.feed(chunk)
        while (message := decoder.take()) is not None:
            found.append(message)
    return found


@given(st.lists(messages, max_size=4), st.integers(1, 40))
def test_messages_survive_any_split(sent, size):
    stream = b"".join(wire.encode(*message) for message in sent)
    assert decoded(stream[i : i + size] for i in range(0, len(stream), size)) == sent


@given(st.lists(st.sampled_from([b"1", b"2", b"0", b"\0", b"1\0", b"-", b"\xff"]) | st.binary()))
def test_any_bytes_are_refused_or_read_as_what_they_spell(chunks):
    try:
        found = decoded(chunks)
    except wire.BadMessage:
        return
    assert all(b"\0".join(message) + b"\0" in b"".join(chunks) for message in found)
    assert sum(len(message) + 2 for message in found) <= b"".join(chunks).count(0)


def test_an_endless_field_is_refused_at_the_limit():
    at_limit = wire.encode(b"x" * (wire.MAX_BYTES - 5))
    assert len(decoded([at_limit])) == 1
    with pytest.raises(wire.BadMessage, match="16 MiB"):
        decoded([at_limit[:-1], b"xx"])


def test_a_huge_count_is_refused_from_the_header():
    with pytest.raises(wire.BadMessage, match="20000 fields"):
        decoded([b"1\x00999999999\0"])


def test_another_version_is_told_from_nonsense():
    with pytest.raises(wire.BadMessage, match="Restart this session"):
        decoded([b"2\x001\0x\0"])


def test_a_field_cannot_smuggle_in_another():
    with pytest.raises(wire.BadMessage):
        wire.encode(b"a\0b")
