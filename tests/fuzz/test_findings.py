"""Faults that fuzzing and large inputs have found.

No test here reads a clock: each large input took hours, or all the memory, before its fix.
"""

import gzip

import pytest

from sandbox_core.claude.entry.script import Script
from sandbox_core.credentials.collecting import extract
from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.credentials.replacer import Replacer
from sandbox_core.credentials.traffic import compression
from sandbox_core.git.formats import gitconfig
from sandbox_core.git.process import GitError
from sandbox_core.policy.hosts import HostPattern, url_target
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home
from sandbox_core.policy.shell_syntax import MAX_PARSED, MAX_PIPES, every_command, plain_commands


@pytest.mark.parametrize("text", ["*::f", "[fe80::*]:80", "10.0.0.*", "192.168.*.*:80"])
def test_a_star_in_an_address_is_refused_since_it_would_match_none(text):
    with pytest.raises(ValueError, match="names only"):
        HostPattern.parse(text)


def test_a_star_beside_digits_still_matches_names():
    assert HostPattern.parse("*.163.test").matches("a.163.test")


def test_an_address_that_a_client_would_read_as_host_and_port_is_no_url():
    assert url_target("http://[1::]/") == ("1::", 80)
    with pytest.raises(ValueError, match="brackets"):
        url_target("http://1::/")


@pytest.mark.parametrize("text", ["[Z-a]", "[é-ü]", r"[\-c]", r"[a\]b]"])
def test_a_class_that_git_or_a_folding_volume_reads_otherwise_is_refused(text):
    with pytest.raises(ValueError):
        PathPattern.parse("/r", text)


@pytest.mark.parametrize("text", ["*a*a*a*b", "*a*[a]*?*b"])
def test_stars_do_not_multiply_the_cost_of_a_name(text):
    pattern, name = PathPattern.parse("/r", text), "/r/" + "a" * 20_000
    assert not pattern.names(name)
    assert pattern.names(name + "b")


def test_a_huge_word_is_not_taken_for_a_path():
    assert Script.parse("eval 'a' && pwd -P >| /" + "c" * 16_000_000).cwd_file == ""


def test_a_long_word_does_not_hold_up_the_search_for_hosts():
    assert named_hosts("curl https://a.test " + "a" * 2_000_000 + ":") == [("a.test", 443)]


@pytest.mark.parametrize("piece", ["a|", "a=( ", ">", "$[", ")", "/*", "cd aaaaaaaa;rm a;"])
def test_a_line_that_is_costly_to_parse_keeps_its_first_command(piece):
    assert removes_root_or_home("rm -rf ~; rm " + piece * MAX_PARSED, "/a/b", "/home/a")


def test_a_pipeline_past_the_limit_is_not_plain_and_still_shows_every_command():
    line = "a | " * MAX_PIPES + "b"
    assert plain_commands(line) == [("a",)] * MAX_PIPES + [("b",)]
    assert plain_commands(line + " | c") is None
    assert every_command(line + " | c || d")[-3:] == [("b",), ("c",), ("d",)]


def test_a_long_ordinary_line_is_read_to_its_end():
    document = "cat <<E\n" + "| é | $x 日本語 |\n" * 3000 + "E\n"
    assert every_command(document + "b 'é'") == [("cat",), ("b", "'é'")]
    assert plain_commands("a " + "日本é" * 3000) == [("a", "日本é" * 3000)]


def test_a_run_of_spaces_does_not_hold_up_reading_a_git_config():
    assert gitconfig.parse(b"[a]\nk =" + b" " * 1_000_000 + b"\\n") == {"a.k": ("\n",)}


def test_a_git_config_whose_listing_would_be_huge_is_refused():
    with pytest.raises(GitError, match="too long"):
        gitconfig.parse(b'[a "' + b"s" * 50_000 + b'"]\n' + b"k\n" * 5_000)


def test_many_gzip_members_take_linear_time():
    body = gzip.compress(b"") * 200_000
    assert compression.redact_whole(b"gzip", Replacer([(b"secret", b"x")]), body) == body


def test_a_huge_extract_is_refused_before_it_is_translated():
    with pytest.raises(Unmaskable, match="characters long"):
        extract.translate("[" * 1_000_000)
