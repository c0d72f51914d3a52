"""The Seatbelt profile, run through a model, gives the same answers as the file rules."""

import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.confine.macos.file_profile import LEVELS_COMPARED
from sandbox_core.confine.macos.name_regexes import FOLDS_TO_ASCII
from sandbox_core.confine.macos.path_filters import Volume, as_written
from sandbox_core.confine.macos.profile import profile
from sandbox_core.confine.macos.sbpl import TooComplex
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, escape, fold
from tests.support.seatbelt import Seatbelt

ODD = [
    'q"uote', "back\\slash", "new\nline", "tab\t\x01", "a b", "(allow default)", '") (subpath "',
    "a.b", "a+b", "[x]", "*", "?", "^a$", "{1}", "a|b", "-", ";", "#", "caf\u00e9", "\u65e5\u672c",
    "stra\u00dfe", "\ud55c", "office", "\U0001f600",
]  # fmt: skip


def rule(effect, text, scope=Scope.USER, **more):
    return PathRule(Effect(effect), PathPattern.parse("/", text), Origin(scope, text), **more)


def nothing_exists(path):
    return "/", tuple(filter(None, path.split("/")))


def both(rules, folding=False, locate=None):
    files = FileRules(rules, "/home", folding)
    locate = locate or (nothing_exists if folding else as_written)
    return files, Seatbelt(profile(Plan(files), locate))


def assert_agree(files, seatbelt, path):
    assert seatbelt.allows("file-read-data", path=path) == files.read(path).allowed, path
    assert seatbelt.allows("file-write-data", path=path) == files.write(path).allowed, path


def policies(names, globs):
    def patterns(most):
        part = st.sampled_from([*map(escape, names), *globs])
        return st.lists(part, max_size=most).map(lambda p: PathPattern.parse("/r", "/".join(p)))

    one = st.builds(
        PathRule,
        st.sampled_from(Effect),
        patterns(4),
        st.builds(Origin, st.sampled_from(Scope), st.just("generated")),
        unless=st.just(()) | st.tuples(patterns(3)),
        asks=st.booleans(),
    )
    root = [rule("allowWrite", "r", Scope.DEFAULT)]
    return st.builds(
        list.__add__, st.sampled_from([root, []]), st.lists(one, min_size=2, max_size=6)
    )


def paths(names, depth):
    level, found = ["/r"], ["/r"]
    for _ in range(depth):
        level = [f"{folder}/{name}" for folder in level for name in names]
        found += level
    return found


@settings(max_examples=400)
@given(policies(["a", "b"], ["*", "**", "**", "a*", "[!a]"]))
def test_generated_policies_agree_on_every_path_of_a_small_tree(rules):
    files, seatbelt = both(rules)
    for path in paths(["a", "b"], 4) + paths(["ab", "a"], 2):
        assert_agree(files, seatbelt, path)


@pytest.mark.parametrize("opening", ["r/a/b", "r/*/b", "r/**/b", "r/**/a/**/b", "r/**/a"])
@pytest.mark.parametrize("denial", ["r/a", "r/a/b", "r/**/a", "r/**/b/*", "r/**/b/**/a"])
@pytest.mark.parametrize("scope", [Scope.DEFAULT, Scope.PROJECT, Scope.GRANT])
def test_the_deeper_match_wins_between_every_kind_of_pattern(opening, denial, scope):
    asking = rule("denyWrite", "r/**/b/b", asks=True)
    files, seatbelt = both([rule("allowWrite", opening, scope), rule("denyRead", denial), asking])
    for path in paths(["a", "b"], 6):
        assert_agree(files, seatbelt, path)


@settings(max_examples=150)
@given(st.data(), st.lists(st.sampled_from(ODD), min_size=2, max_size=2), st.booleans())
def test_generated_policies_agree_on_odd_names_in_any_spelling(data, names, folding):
    rules = data.draw(policies(names, ["*", "**", escape(names[0]) + "*"]))
    files, seatbelt = both(rules, folding)
    respelled = [names[0].upper(), unicodedata.normalize("NFD", names[1]), names[0] + "x"]
    for path in paths(names, 3) + paths(names + respelled, 2):
        assert_agree(files, seatbelt, path)


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("folding", [False, True])
def test_an_odd_name_is_text_and_shuts_only_itself(name, folding):
    denials = [rule("denyRead", f"r/{escape(name)}"), rule("denyRead", f"s/**/{escape(name)}")]
    _, seatbelt = both(denials, folding)
    for folder in ("/r", "/s/deep"):
        for other in ODD:
            assert seatbelt.allows("file-read-data", path=f"{folder}/{other}/x") == (other != name)


@pytest.mark.parametrize(
    "spelling", [".mcp.json", ".MCP.Json", ".mcp.j\u017fon", "pro\ufb01le", "CLA\u1e9e", "\u212aey"]
)
def test_a_new_protected_name_is_refused_however_it_is_spelled(spelling):
    denials = [rule("denyWrite", f"r/{name}") for name in (".mcp.json", "profile", "class", "key")]
    _, seatbelt = both([rule("allowWrite", "r"), *denials], folding=True)
    assert not seatbelt.allows("file-write-create", path=f"/r/{spelling}")
    assert seatbelt.allows("file-write-create", path=f"/r/{spelling}2")


def test_the_short_table_holds_all_that_folds_to_ascii():
    chars = map(chr, range(sys.maxunicode + 1))
    assert {c for c in chars if fold(c) != c and fold(c).isascii()} == set(FOLDS_TO_ASCII)


def test_a_name_that_exists_is_matched_as_the_volume_spells_it(tmp_path):
    (tmp_path / "Caf\u00e9").mkdir()
    (tmp_path / "Caf\u00e9/Key").touch()
    denials = [rule("denyRead", f"{tmp_path}/cafe\u0301/{name}") for name in ("key", "later")]
    files, seatbelt = both(denials, folding=True, locate=Volume().locate)
    for name, allowed in {"Key": False, "LATER": False, "other": True}.items():
        assert files.read(f"{tmp_path}/Caf\u00e9/{name}").allowed == allowed
        assert_agree(files, seatbelt, f"{tmp_path}/Caf\u00e9/{name}")


def test_locating_follows_no_link(tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    assert Volume().locate(f"{tmp_path}/real/inner") == (f"{tmp_path}/real/inner", ())
    assert Volume().locate(f"{tmp_path}/link/inner") == (f"{tmp_path}/link", ("inner",))


@settings(max_examples=250)
@given(st.text("aBk?*[]!^-\\.\u044f", min_size=1, max_size=5), st.booleans())
@pytest.mark.filterwarnings("ignore:Possible")
def test_any_glob_is_exact_on_ascii_names_and_never_looser_on_others(glob, folding):
    try:
        denial, opening = rule("denyRead", f"d/*/{glob}"), rule("allowWrite", f"w/*/{glob}")
        denial.pattern.folded().depth("/d/x/x")
    except ValueError:
        return
    files, seatbelt = both([denial, opening], folding)
    letters = "abBk]-^!\\.[\u042f\u212a"
    for name in [*letters, *(a + b for a in letters for b in letters[::3])]:
        if name.isascii():
            assert_agree(files, seatbelt, f"/d/x/{name}")
            assert_agree(files, seatbelt, f"/w/x/{name}")
            continue
        if not files.read(f"/d/x/{name}").allowed:
            assert not seatbelt.allows("file-read-data", path=f"/d/x/{name}")
        if not files.write(f"/w/x/{name}").allowed:
            assert not seatbelt.allows("file-write-data", path=f"/w/x/{name}")


def test_past_the_compared_levels_the_denial_holds():
    files, seatbelt = both([rule("denyRead", "**/private"), rule("allowRead", "**/public")])
    path = "/r/private/public" + "/x" * LEVELS_COMPARED
    assert seatbelt.allows("file-read-data", path=path)
    assert files.read(f"{path}/x").allowed
    assert not seatbelt.allows("file-read-data", path=f"{path}/x")


@pytest.mark.parametrize("text", ["r/" + "x" * 2000, "r/" + "s" * 200, "**/a/" * 12 + "b"])
def test_a_rule_too_large_for_a_profile_is_refused_by_name(text):
    with pytest.raises(TooComplex, match="macOS cannot enforce the rule for /"):
        both([rule("denyRead", text), rule("allowRead", "x/" * 30)], folding=True)
