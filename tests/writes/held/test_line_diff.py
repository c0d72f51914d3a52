"""The diff that held changes, undo and review share."""

import difflib
import random

import pytest

from sandbox_core.writes.held import line_diff


def texts(seed):
    chance = random.Random(seed)
    return ([str(chance.randrange(9)) for _ in range(chance.randrange(40))] for _ in "ab")


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_difflib(seed):
    old, new = texts(seed)
    for pair in ((old, new), ([], new), (old[:1], []), (old, old)):
        assert line_diff.unified(*pair) == [*difflib.unified_diff(*pair, lineterm="")][2:]


def test_past_its_limit_the_rest_shows_as_replaced(monkeypatch):
    monkeypatch.setattr(line_diff, "_MAX_STEPS", 7)
    body = line_diff.unified([*"abcd"], [*"abxd"])
    assert body == ["@@ -1,4 +1,4 @@", " a", " b", "-c", "-d", "+x", "+d"]
