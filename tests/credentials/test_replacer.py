import re

from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.credentials.replacer import Replacer, StreamReplacer
from tests.credentials.bench import cut

# Two letters make needles overlap themselves and each other.
NEEDLES = st.lists(st.text("ab", min_size=1, max_size=14).map(str.encode), min_size=1, max_size=4)


@given(NEEDLES, st.data(), st.lists(st.integers(0, 200), max_size=30))
def test_any_split_gives_what_a_regular_expression_gives_on_the_whole(needles, data, offsets):
    parts = st.sampled_from([*needles, *(n[:-1] for n in needles), b"a", b"b", b"."])
    text = b"".join(data.draw(st.lists(parts, max_size=12)))
    pairs = {needle: b"<%d>" % number for number, needle in enumerate(needles)}
    expected = re.sub(b"|".join(sorted(pairs, key=len, reverse=True)), lambda m: pairs[m[0]], text)
    stream = StreamReplacer(Replacer(pairs.items()))
    assert b"".join(map(stream.feed, cut(text, offsets))) + stream.feed(b"", final=True) == expected


def test_only_a_possible_start_of_a_match_is_held_back():
    stream = StreamReplacer(Replacer([(b"secret-value-1", b"stand-in")]))
    assert stream.feed(b"data: one\n\n") == b"data: one\n\n"
    assert stream.feed(b"data: secret-val") == b"data: "
    assert stream.feed(b"ley\n") == b"secret-valley\n"
    assert stream.feed(b"secret-value-1") == b"stand-in"
