"""The walk of a folder that moves finds what matching each whole path would find."""

import os
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, lineage
from sandbox_core.writes.moves import named_below

NAMES = st.sampled_from(["a", "b", "a*"])
PARTS = st.lists(st.sampled_from(["a", "b", "a\\*", "*", "**", "?"]), max_size=4)
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda names: "/" + "/".join(names))


@settings(max_examples=300)
@given(st.lists(PARTS, max_size=3), st.lists(PATHS, max_size=4), st.sampled_from(["/a", "/a/b"]))
def test_it_finds_each_name_on_the_way_to_a_protected_one(parts, paths, at):
    patterns = [PathPattern.parse("/", "/".join(each)) for each in parts]
    rules = [PathRule(Effect.DENY_WRITE, each, Origin(Scope.USER, "rule")) for each in patterns]
    reaching = [each for each in patterns if each.reaches_into(at)]
    fixed = [each for each in reaching if ANY_DEPTH not in each.parts]
    expected = {
        name
        for name in (at + below for path in paths for below in lineage(path) if below != "/")
        if any(p.names(name) for p in reaching) or any(p.reaches_into(name) for p in fixed)
    }
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            os.makedirs(folder + path, exist_ok=True)
        found = named_below(FileRules(rules, "/home"), os.path.realpath(folder), at)
        assert {*found} == expected
