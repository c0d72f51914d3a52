"""A change to a hard-linked file reaches its other names in the project, and no name elsewhere."""

import os

import pytest

from tests.support.live import Live
from tests.support.world import linux_only

pytestmark = linux_only
PACKAGE = "node_modules/pad/index.js"


@pytest.fixture
def cached(world):
    """A package that is linked from the user's cache, as pnpm and uv leave it."""
    cache = world.write("~/store/index.js", "original\n")
    os.setxattr(cache, "user.mark", b"1")
    world.host(f"chmod 640 {cache}; mkdir -p node_modules/pad; ln {cache} {PACKAGE}")
    return cache


def facts(path):
    found = path.stat()
    return path.read_text(), found.st_mode, found.st_mtime_ns, os.listxattr(path)


@pytest.mark.parametrize(
    "change",
    [
        "echo more >>{}", "echo new >{}", "chmod +x {}", "truncate -s 2 {}",
        "perl -e 'truncate shift, 2' {}", "perl -e 'open F, shift; chmod 0700, *F' {}",
        "exec 5<{}; echo more >>/dev/fd/5", "ln -s {} soft; echo more >>soft",
        "mv node_modules moved; echo more >>moved/pad/index.js; mv moved node_modules",
        "python3 -c 'import os, sys; os.removexattr(sys.argv[1], \"user.mark\")' {}",
    ],
)  # fmt: skip
def test_the_users_cache_stays_as_it_is(world, cached, change):
    before = facts(cached)
    assert world.run(change.format(PACKAGE)).returncode == 0
    assert facts(cached) == before != facts(world.path(PACKAGE))
    assert os.listdir(world.path("node_modules/pad")) == ["index.js"]


def test_the_copy_is_the_same_file_in_all_else(world, cached):
    with Live(world) as live:
        live.works(f"chmod 640 {PACKAGE}")
        assert world.path(PACKAGE).samefile(cached)
        live.works(f": >>{PACKAGE}")
    assert not world.path(PACKAGE).samefile(cached) and facts(world.path(PACKAGE)) == facts(cached)


def test_no_other_name_or_descriptor_leads_to_the_cache(world, cached):
    before = facts(cached)
    with Live(world) as live:
        live.works(f"ln {PACKAGE} mine; ln mine more; echo more >>mine; grep more mine")
        live.works("rm more")
        live.fails(f"exec 5<{PACKAGE}; rm {PACKAGE}; echo more >>/dev/fd/5 || chmod +x /dev/fd/5")
    assert facts(cached) == before


def test_names_that_are_all_in_the_project_change_together_and_are_undone(world):
    world.host("mkdir docs; ln README.md docs/index.md")
    with Live(world) as live:
        assert live.works("echo more >>README.md; cat docs/index.md") == "hello\nmore\n"
    assert world.pinfold("undo", "--yes").returncode == 0
    assert world.path("docs/index.md").read_text() == "hello\n"
    assert world.run("echo a >a; ln a b; mv b c; echo b >>a; cat c").stdout == "a\nb\n"


def test_a_protected_name_in_the_project_counts_as_elsewhere(world):
    world.host("ln README.md prod.json")
    world.sandbox(filesystem={"denyWrite": ["prod.json"]})
    assert world.run("echo more >>README.md").returncode == 0
    assert world.path("prod.json").read_text() == "hello\n"


def test_a_call_that_fails_or_cannot_get_a_copy_changes_nothing(world, cached):
    with Live(world) as live:
        cached.chmod(0o440)
        assert "Permission denied" in live.fails(f"echo more >>{PACKAGE}") and not live.told()
        cached.chmod(0o640)
        live.fails(f"chmod -w node_modules/pad; echo more >>{PACKAGE}")
        assert "hard link" in live.told()
    assert world.path(PACKAGE).samefile(cached) and cached.read_text() == "original\n"
