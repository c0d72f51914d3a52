"""The screen may doubt an ordinary name, and never passes one that the rules would not."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.broker.screen import Screen
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.screening import screen_for
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern

NAMES = st.sampled_from(["a", "b", "ab", "a.key"])
PARTS = st.lists(NAMES | st.sampled_from(["*", "**", "*.key", "?"]), max_size=3)
PATTERNS = PARTS.map(lambda parts: PathPattern.parse("/p", "/".join(parts)))
ORIGINS = st.sampled_from([Origin(scope, "rule") for scope in (Scope.USER, Scope.BUILTIN)])
RULES = st.builds(
    PathRule, st.sampled_from(Effect), PATTERNS, ORIGINS, st.tuples() | st.tuples(PATTERNS)
)
PROJECT = PathRule(Effect.ALLOW_WRITE, PathPattern("/p"), Origin(Scope.DEFAULT, "project"))


@settings(max_examples=400)
@given(st.lists(RULES, max_size=4), st.lists(st.lists(NAMES, min_size=1, max_size=4), min_size=8))
def test_it_passes_only_what_may_be_written(rules, paths):
    # Only a denial has exceptions.
    rules = [PathRule(r.effect, r.pattern, r.origin) if r.effect.allows else r for r in rules]
    files = FileRules([PROJECT, *rules], "/home")
    screen = Screen(screen_for(Plan(files, watched=("HEAD", "hooks", frozenset(), {}))))
    for *folders, name in paths:
        folder = "/".join(("/p", *folders))
        passes = screen.passes(folder, name)
        assert files.access(f"{folder}/{name}") == "write" if passes else rules
