import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Replacer
from sandbox_core.credentials.traffic.grpc import MessageRedactor
from tests.credentials.bench import cut

REDACTOR = Replacer([(b"real-secret", b"stand-in")])


def framed(message, flag=0):
    return bytes([flag]) + len(message).to_bytes(4, "big") + message


@given(offsets=st.lists(st.integers(0, 200), max_size=8))
def test_messages_keep_their_lengths_however_they_are_cut(offsets):
    body = framed(b"a real-secret") + framed(b"") + framed(gzip.compress(b"real-secret!"), 1)
    messages = MessageRedactor(REDACTOR, b"gzip")
    out = b"".join(part for piece in cut(body, offsets) for part in messages.feed(piece))
    plain = framed(b"a stand-inxxx") + framed(b"")
    last = out[len(plain) + 5 :]
    assert out == plain + framed(last, 1) and gzip.decompress(last) == b"stand-inxxx!"


@pytest.mark.parametrize("body", [b"real-secret", framed(b"snappy", 1), framed(b"cut short")[:-1]])
def test_what_cannot_be_searched_is_withheld(body):
    with pytest.raises(Withheld):
        list(MessageRedactor(REDACTOR, b"snappy").feed(body, final=True))
