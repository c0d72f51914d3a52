"""The disk and the settings change under a live session."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.live import Live, Refused, eventually
from tests.support.world import SECRET, linux_only


def test_a_folder_that_is_deleted_and_made_again_stays_hidden(world):
    world.write("vault/key")
    world.write("sub/a.key")
    world.sandbox(filesystem={"denyRead": ["vault", "**/*.key"]})
    with Live(world) as live:
        for _ in range(3):
            assert SECRET not in live.fails("cat vault/key sub/a.key")
            shutil.rmtree(world.path("vault"))
            shutil.rmtree(world.path("sub"))
            world.write("vault/key")
            world.write("sub/a.key")
        world.host("mv vault open; mv sub/a.key sub/a.txt")
        assert live.works("cat open/key sub/a.txt") == SECRET * 2


def test_a_denied_link_covers_its_new_target(world):
    world.write("~/one")
    world.write("~/two")
    world.host("ln -s ~/one .token")
    world.sandbox(filesystem={"denyRead": [".token"]})
    with Live(world) as live:
        live.fails("cat ~/one")
        live.works("cat ~/two")
        live.fails("rm .token")
        world.host("ln -sf ~/two .token")
        live.fails("cat ~/two")
        assert not live.may("read", "~/two")
        live.works("cat ~/one")


def test_a_link_at_a_protected_name_protects_its_target(world):
    world.write("dotfiles/mcp.json", "{}")
    world.host("ln -s dotfiles/mcp.json .mcp.json")
    with Live(world) as live:
        live.works("cat .mcp.json; echo x >dotfiles/other")
        for attempt in ("mv dotfiles old", "ln -sfn x .mcp.json", "rm .mcp.json"):
            live.fails(attempt)
        live.run("echo x >dotfiles/mcp.json; echo x >.mcp.json")
        assert world.path(".mcp.json").read_text() == "{}"


def test_closing_a_folder_does_not_uncover_what_it_holds(world):
    world.write("sub/deep/a.key")
    world.write("other/b")
    world.sandbox(filesystem={"denyRead": ["**/*.key", "other/b"]})
    world.wrapper = [] if os.geteuid() else ["unshare", "--map-user=4242", "--map-group=4242"]
    assert world.run("chmod 0 sub other").returncode == 0
    assert SECRET not in world.run("chmod 755 sub other; cat sub/deep/a.key other/b").stdout
    assert world.host("chmod 755 sub; cat sub/deep/a.key").stdout == SECRET


@linux_only
def test_a_running_job_meets_a_new_denial(world):
    world.write("a.key", "old")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    job = "while :; do cat open.txt a.key b.key >draft 2>&1; mv draft seen; sleep 0.02; done"
    with Live(world) as live:
        live.works(f"({job}) >/dev/null 2>&1 &")
        os.replace(world.write("new", "replaced"), world.path("a.key"))
        world.write("b.key", "added")
        world.write("open.txt", "public")
        seen = world.path("seen")
        eventually(lambda: seen.exists() and seen.read_text().count("Permission denied") == 2)
        eventually(lambda: "public" in seen.read_text())


def test_a_new_rule_takes_nothing_away(world):
    world.write("site.pem")
    with Live(world) as live:
        live.works("sleep 60 &")
        world.sandbox(filesystem={"denyWrite": ["**/*.pem", "README.md"]})
        live.fails("echo x >site.pem")
    assert world.path("site.pem").read_text() == SECRET
    assert world.path("README.md").exists()


def test_a_grant_opens_a_folder_that_does_not_exist_yet(world):
    with Live(world) as live:
        live.fails("mkdir -p ~/reports")
        live.ask("grant", "write", str(world.path("~/reports")))
        live.works("mkdir -p ~/reports; echo x >~/reports/q4.csv")
        live.fails("echo x >~/other")


def test_broken_settings_leave_the_last_good_policy_or_none(world):
    world.write("hidden")
    world.sandbox(filesystem={"denyRead": ["hidden"]})
    with Live(world) as live:
        live.works("cat README.md")
        world.write(".claude/settings.local.json", '{"sandbox": ')
        live.fails("cat hidden")
    with Live(world) as live, pytest.raises(Refused, match=r"settings\.local\.json"):
        live.run("true")


@linux_only
def test_the_strict_profile_hides_home_and_has_its_own_tmp(world, tmp_path):
    world.write("~/diary")
    (shared := tmp_path / "shared").write_text(SECRET)
    with Live(world) as live:
        live.works(f"cat ~/diary {shared}")
        world.settings("local", {"pinfold": {"profile": "strict"}})
        live.fails("cat ~/diary")
        live.fails(f"cat {shared}")
        made = live.works("git status --short >/dev/null && mktemp").strip()
        live.works(f"cat {made} README.md")
        assert not Path(made).exists()


def test_everything_can_be_hidden_but_the_project_and_the_system(world):
    world.write("~/diary")
    world.sandbox(filesystem={"denyRead": ["/"]})
    with Live(world) as live:
        assert live.works("cat README.md; echo x >new; ls >/dev/null") == "hello\n"
        live.fails("cat ~/diary")


def test_a_home_that_is_reached_by_a_link(world):
    (world.base / "link").symlink_to(world.home)
    world.env["HOME"] = str(world.base / "link")
    world.write("~/.aws/credentials")
    with Live(world) as live:
        live.works("echo x >~/work/app/new")
        assert SECRET not in live.fails(f"cat ~/.aws/credentials {world.home}/.aws/credentials")


@linux_only
def test_a_device_passes_through_when_it_is_listed(world):
    def opens(path):
        return (
            Path(path).is_char_device() and world.call(["sh", "-c", f": <{path}"]).returncode == 0
        )

    device = next(filter(opens, ("/dev/fuse", "/dev/net/tun", "/dev/kmsg")), None)
    if device is None:
        pytest.skip("this machine has no spare device")
    with Live(world) as live:
        live.fails(f": <{device}")
        world.settings("local", {"pinfold": {"devices": [device]}})
        live.works(f": <{device}")
        world.settings("local", {"pinfold": {"devices": []}})
        live.fails(f"test -c {device}")


def test_an_opening_in_a_hidden_folder_survives_being_made_again(world):
    world.sandbox(filesystem={"denyRead": ["~/vault"], "allowRead": ["~/vault/open"]})
    with Live(world) as live:
        for _ in range(4):  # ext4 soon gives a new folder the number of a removed one
            world.host("rm -rf ~/vault; mkdir -p ~/vault/open; touch ~/vault/open/a ~/vault/b")
            live.works("cat ~/vault/open/a")
            live.fails("cat ~/vault/b")


@linux_only
@pytest.mark.parametrize("name", ["named", "sub/a.key", "vault/a"])
@pytest.mark.parametrize("tracked", [False, True])
def test_a_hidden_file_that_the_user_replaces_is_hidden_from_the_next_command(world, name, tracked):
    world.write(name)
    world.host("git add -A; git commit -qm secret" if tracked else ":")
    world.sandbox(filesystem={"denyRead": ["named", "**/*.key", "vault"]})
    with Live(world) as live:
        for change in (
            f"echo more >>{name}",
            f"cp {name} draft; mv draft {name}",
            f"cp -a {(top := name.partition('/')[0])} draft; rm -r {top}; mv draft {top}",
        ):
            live.works("echo x >>README.md; mktemp -p . >/dev/null")  # only stamps differ now
            world.host(change)
            assert SECRET not in live.fails(f"cat {name}")
    assert SECRET in world.path(name).read_text()
