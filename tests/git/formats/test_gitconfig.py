import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.git.formats import gitconfig, harmless
from sandbox_core.git.overlay.excludes import literal
from sandbox_core.git.process import GitError

awkward = st.text(st.sampled_from('ab .#;"\\[]=\t\né'), max_size=8)
names = st.from_regex(r"[a-z][a-z0-9-]{0,4}", fullmatch=True)
subsections = awkward.map(lambda text: text.replace("\n", ""))
keys = st.builds("{}.{}".format, names, names) | st.builds(
    "{}.{}.{}".format, names, subsections, names
)


@settings(max_examples=60)
@given(st.dictionaries(keys, st.lists(st.none() | awkward, min_size=1, max_size=3).map(tuple)))
def test_git_reads_back_exactly_what_was_rendered(written):
    assert gitconfig.parse(gitconfig.render(written)) == written


@settings(max_examples=60)
@given(keys, st.lists(awkward, max_size=2).map(tuple))
def test_an_edit_changes_its_key_and_no_other(tmp_path_factory, key, values):
    before = b"# mine\n[untouched]\n\tkey = 1\n"
    after = gitconfig.edited(before, {key: values}, tmp_path_factory.getbasetemp())
    assert after.startswith(before)
    assert gitconfig.parse(after) == {"untouched.key": ("1",), **({key: values} if values else {})}


PIECES = [
    "[a]", "[A-1]", '[b "X.y"]', '[b ""]', "[a.B]", '[b  "x"]', '[b "\\""]', "[", "]", "k", "K-2",
    "1", " ", "\t", "=", " = ", "v w", '"', '"q; #"', "#", ";", "\\", "\\n", "é", "\r", "\v", "\0",
    "\ufeff", "\x85", "\u2028", "\udcff",
]  # fmt: skip
noise = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
lines = st.builds("{}{}".format, st.sampled_from(["", "[a]", "k", "\tk = ", "K=", "# "]), noise)


@settings(max_examples=500)
@given(st.sampled_from(["", "[a]", '[Core "Sub"]']), st.lists(lines, max_size=4))
def test_the_plain_reader_agrees_with_git_or_leaves_the_file_to_it(first, rest):
    data = os.fsencode("\n".join([first, *rest]))
    if (plain := gitconfig.parse_plain(data)) is not None:
        assert plain == gitconfig.parse_with_git(data)


def test_what_git_usually_writes_is_plain(world):
    world.host("git clone -q . a; cd a; git config user.name 'A Dev'; git config x.y '#1'")
    data = world.path("a/.git/config").read_bytes()
    assert gitconfig.parse_plain(data) == gitconfig.parse_with_git(data)


def test_a_file_made_to_be_slow_gets_an_answer():
    assert gitconfig.parse_plain(b"[a]\nk =" + b" " * 1_000_000 + b"\\") is None
    with pytest.raises(GitError, match="too long"):
        gitconfig.parse(b'[a "' + b"s" * 500_000 + b'"]\n' + b"k\n" * 250_000)


def is_saved(url):
    return harmless.is_harmless("remote.origin.url", (url,), harmless.IN_THE_USERS)


@pytest.mark.parametrize(
    "url",
    [
        "https://code.example.test/a/b.git",
        "https://me:token@code.example.test:8443/a",
        "ssh://git@[::1]:2222/a.git",
        "git@code.example.test:a/b.git",
        "work:repo",
        "../remote.git",
        "/srv/my repo.git",
        "file:///srv/a.git",
    ],
)
def test_ordinary_urls_are_saved(url):
    assert is_saved(url)


@pytest.mark.parametrize(
    "url",
    [
        "ext::sh -c id",
        "helper::address",
        "helper://address/x",
        "--upload-pack=id",
        "ssh://-oProxyCommand=id/x",
        "ssh://%2doProxyCommand=id/x",
        "ssh://`id`example.test/x",
        "a$(id)@example.test:x",
        "example.test:-x",
        "https://example.test/\nhost=other",
        "x/@[a]/tmp/other",
    ],
)
def test_urls_that_could_run_a_program_are_not(url):
    assert not is_saved(url)


@given(st.from_regex(r"[a-z][a-z0-9+.-]{0,8}", fullmatch=True), st.text(max_size=12))
def test_no_url_that_names_a_helper_is_saved(helper, rest):
    assert not is_saved(f"{helper}::{rest}")
    if helper not in ("http", "https", "ssh", "git", "file", "git+ssh", "ssh+git"):
        assert not is_saved(f"{helper}://{rest}")


def test_an_ignore_pattern_matches_its_name_and_no_neighbour(world):
    @settings(max_examples=60)
    @given(st.text(st.sampled_from("a *?[]\\!#é"), min_size=1, max_size=5))
    def matches(name):
        world.write(".git/info/exclude", f"/{literal(name)}\n")
        asked = "".join(f"./{each}\0" for each in (name, name + "a", "b" * len(name)))
        answer = world.call(["git", "check-ignore", "--no-index", "-z", "--stdin"], input=asked)
        assert answer.stdout == f"./{name}\0"

    matches()
