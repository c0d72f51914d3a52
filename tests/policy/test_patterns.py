"""Path patterns, against git's own reading of them."""

import random
import subprocess

import pytest

from sandbox_core.policy.patterns import PathPattern, escape, inside, lineage

NAMES = ["a", "b", "ab", "ba", ".a", "a.b", "a b", "A", "*", "[a]", "!a", "#a", "a\nb", "a\n", "a+"]
PARTS = [
    "a", "b", "*", "**", "?", "??", "a*", "*a", "*.b", ".*", "a*b", "a**", "*a*", "[ab]", "[!a]",
    "[^a]", "[a-b]*", "[]a]", "\\*", "\\[a]", "a b", "!a", "#*", "a+", "a?b", "*\\b",
]  # fmt: skip


def test_a_pattern_matches_what_git_ignores(world):
    dice = random.Random(1)
    patterns = {"/".join(dice.choices(PARTS, k=dice.randint(1, 4))) for _ in range(400)}
    # A final `**` names the folder itself here, and only its contents in git.
    patterns = sorted(p for p in patterns.union(PARTS) if p.split("/")[-1] != "**")
    paths = sorted({*NAMES, *("/".join(dice.choices(NAMES, k=n % 3 + 2)) for n in range(200))})
    # git compares a literal prefix first, and so reads "a**/b" as "a" and then "**/b".
    patterns = [p for p in patterns if "a**/" not in p]
    for number, pattern in enumerate(patterns):
        world.write(f"{number}/.gitignore", f"/{pattern}\n")
    asked = [(number, path) for number in range(len(patterns)) for path in paths]
    done = subprocess.run(
        ["git", "-c", "core.ignoreCase=false", "check-ignore", "--no-index", "--stdin", "-z"],
        input="\0".join(f"{number}/{path}" for number, path in asked),
        cwd=world.project,
        env=world.env,
        capture_output=True,
        text=True,
        check=True,
    )
    ignored = set(done.stdout.split("\0"))
    assert 1000 < len(ignored) < len(asked) / 2
    parsed = [PathPattern.parse(f"/{number}", text) for number, text in enumerate(patterns)]
    for number, path in asked:
        ours = parsed[number].depth(f"/{number}/{path}") is not None
        assert ours == (f"{number}/{path}" in ignored), (patterns[number], path)


def test_a_walk_that_prunes_misses_no_match():
    dice, seen = random.Random(2), 0
    for _ in range(20_000):
        pattern = PathPattern.parse("/r", "/".join(dice.choices(PARTS, k=dice.randint(1, 3))))
        path = "/r/" + "/".join(dice.choices(NAMES, k=dice.randint(1, 3)))
        if pattern.names(path):
            seen += 1
            assert all(map(pattern.reaches_into, list(lineage(path))[1:])), (pattern, path)
    assert seen > 200


@pytest.mark.parametrize("name", [*NAMES, "a\\b", "?", "**"])
def test_an_escaped_name_is_literal(name):
    assert PathPattern.parse("/r", escape(name)) == PathPattern(f"/r/{name}")


@pytest.mark.parametrize("text", ["a", "a/", "./a", "a/**", "a//", "b/../a", "a/."])
def test_all_spellings_of_a_folder_agree(text):
    assert PathPattern.parse("/r", text) == PathPattern("/r/a")


def test_a_folder_holds_only_whole_components():
    assert inside("/a/app/x", "/a/app") and inside("/a", "/")
    assert not inside("/a/app-old", "/a/app")
    assert PathPattern("/a/app").depth("/a/app-old") is None


@pytest.mark.parametrize("text", ["a\0", "*/..", "*a*a*a*a*", "[[:alpha:]]", "[z-a]"])
def test_what_cannot_be_matched_faithfully_is_refused(text):
    with pytest.raises(ValueError):
        PathPattern.parse("/r", text)


@pytest.mark.parametrize("base", ["/", "/a"])
def test_one_name_at_any_depth_matches_as_deep_as_a_longer_pattern_would(base):
    dice = random.Random(1)
    paths = ["/", *("/" + "/".join(dice.choices(NAMES[:6], k=n % 4 + 1)) for n in range(100))]
    for part in PARTS:
        short, longer = PathPattern(base, ("**", part)), PathPattern(base, ("**", "**", part))
        assert [*map(short.depth, paths)] == [*map(longer.depth, paths)], part
