"""What is not known to be harmless in `.git` is held, and everyday git notices nothing."""

import re

import pytest

from sandbox_core.git.formats import harmless, metadata
from tests.git.test_daily import LOCAL, out, quietly
from tests.support.live import Live
from tests.support.programs import use_newer_programs
from tests.support.world import SECRET, linux_only
from tests.writes.held.test_holding import held

pytestmark = linux_only
ID = "1" * 40
CONFLICT = (
    "git config rerere.enabled true; git switch -qc topic; echo t > README.md; git commit -qam t\n"
    "git switch -q main; echo m > README.md; git commit -qam m"
)
WORK = """
git switch -qc topic; echo t > README.md; git commit -qam t; echo u > u; git add u; git commit -qm u
git switch -q main; echo m > README.md; git commit -qam m; git config rerere.enabled true
resolve() { echo both > README.md; git add -A; }
git merge topic || resolve; git commit -qm merge; git reset -q --hard HEAD~
git merge topic || grep both README.md; git merge --abort
git cherry-pick topic~ topic || resolve; git cherry-pick --continue; git revert HEAD HEAD~
GIT_SEQUENCE_EDITOR='sed -i -e 1s/pick/edit/ -e 2s/pick/squash/' git rebase -i --signoff HEAD~4
git rebase --continue; git switch -qc again topic; git rebase --apply main || git rebase --abort
git rebase -r --autostash --update-refs -X theirs main; git format-patch -1 --stdout > p
git reset -q --hard HEAD~; git am -3 p; rm p
git bisect start HEAD HEAD~3; git bisect run false; git bisect reset
echo s > s; git stash -u; git stash pop; git add s; git commit -qm s s; git tag -am v v1
git notes add -m one; git notes --ref other add -m two
git notes merge other || git notes merge --abort
git worktree add -q w main; git worktree lock w; git -C w commit -qm w --allow-empty
git -C w sparse-checkout set src; git sparse-checkout set src; git sparse-checkout disable
git clone -q --depth 1 file://$PWD shallow; git -C shallow fetch -q --unshallow
git clone -q --shared . borrower; git -C borrower push -q origin HEAD:pushed
git update-index --split-index; git update-index --no-split-index; git pack-refs --all
git commit-graph write --reachable --split; git repack -adb; git multi-pack-index write
git maintenance run --task=loose-objects --task=commit-graph --task=gc; git update-server-info
git fsck --lost-found; git replace --graft HEAD; touch .git/busy
"""


@pytest.mark.parametrize("kind", ["system", "newer", "reftable"])
def test_everyday_git_holds_nothing(world, kind):
    if kind != "system":
        use_newer_programs(world)
    if kind == "reftable":
        world.host("git refs migrate --ref-format=reftable")
    with Live(world) as live:
        quietly(live, f"export GIT_EDITOR=true{WORK}")
    assert held(world) == {} and world.path(".git/busy").exists()
    world.host("git fsck; git -C borrower fsck; git -C w status")


@pytest.mark.parametrize(
    ("before", "file"),
    [
        ("", ".git/FUTURE"),
        ("", ".git/tool/settings.json"),
        ("", ".git/info/future"),
        ("", ".git/sl/config"),
        ("", ".git/objects/info/http-alternates"),
        ("mkdir .git/rebase-merge", ".git/rebase-merge/future"),
        ("git worktree add -q w", ".git/worktrees/w/future"),
        ("git init -q n", "n/.git/future"),
        ("git init -q --bare b", "b/future"),
        ("git init -q --bare b; mv b c", "c/future"),
        (f"{LOCAL} submodule -q add $PWD a/refs", ".git/modules/a/refs/future"),
        ("git remote add o .git/future", ".git/future"),
        ("git init -q n; git remote add o n/.git/hooks/pre-commit", "n/.git/hooks/pre-commit"),
    ],
)
def test_an_unknown_file_is_held(world, before, file):
    script = f"{before}\nmkdir -p $(dirname {file}); echo planted > {file}; cat {file}"
    with Live(world) as live:
        assert live.works(script) == "planted\n"
        assert not live.may("write", file)
        assert world.call(["grep", "-q", "planted", file]).returncode
    world.pinfold("accept", "--yes")
    assert world.path(file).read_text() == "planted\n"


def test_a_tools_own_files_are_replaced_and_removed_as_usual(world):
    with Live(world) as live:
        quietly(
            live,
            "echo 1 > .git/a; echo 2 > .git/a.lock; mv .git/a.lock .git/a; mv .git/a .git/b\n"
            "grep -q 2 .git/b; rm .git/b; touch .git/c",
        )
        quietly(live, "rm .git/c; test ! -e .git/a -a ! -e .git/b -a ! -e .git/c")
    assert held(world) == {}


def test_a_removed_clone_comes_back_with_the_users_unknown_files(world):
    world.host("git clone -q . n; mkdir n/.git/tool; echo mine | tee n/.git/tool/a n/.git/b")
    assert world.run("rm -rf n").returncode == 0 and not world.path("n").exists()
    assert world.pinfold("undo", "--yes").returncode == 0
    assert out(world, "cat n/.git/tool/a n/.git/b") == "mine\nmine"


PLANT = f"mkdir -p .git/rr-cache/{ID}; touch .git/rr-cache/{ID}/preimage; printf '{ID}\\t%s\\0'"
COPY_OBJECTS = "git fetch -q o; git repack -qa; git cat-file --batch-all-objects --batch > got"


@pytest.mark.parametrize(
    ("before", "planting", "later"),
    [
        ("", f"{PLANT} ~/.ssh/id > .git/MERGE_RR", "git commit -qm x --allow-empty"),
        ("", f"{PLANT} x > .git/MERGE_RR; ln -s ~/.ssh/id x", "git commit -qm x --allow-empty"),
        (f"{CONFLICT}; git merge topic || :", "ln -sf ~/.ssh/id README.md", "git rerere"),
        ("", "echo ~/.ssh/r/.git/objects > .git/objects/info/alternates", COPY_OBJECTS),
        ("", "git remote add o ~/.ssh/r", COPY_OBJECTS),
    ],
)
def test_the_users_git_copies_nothing_hidden_into_the_project(world, before, planting, later):
    def leaks():
        return SECRET in world.call(["bash", "-c", f"{later}; grep -ras {SECRET} ."]).stdout

    world.write("~/.ssh/id")
    world.host("git init -q ~/.ssh/r; cd ~/.ssh/r; cp ../id .; git add id; git commit -qm id")
    world.host(f"{before}\ncp -a . {world.base}/kept")
    world.run(planting)
    assert not leaks()

    world.host(f"cd /; rm -rf {world.project}; mv {world.base}/kept {world.project}")
    world.host(planting)
    assert leaks(), "the control shows nothing"


def test_rerere_records_a_resolution_made_by_a_later_command(world):
    world.host(CONFLICT)
    with Live(world) as live:
        assert live.run("git merge topic").notes == []
        quietly(live, "echo both > README.md; git commit -qam merge")
    assert out(world, "cat .git/rr-cache/*/postimage") == "both" and held(world) == {}


@pytest.mark.parametrize("way", ["cat x >> $L", "mv x $L", "ln $L y && cat x >> y"])
def test_the_lock_file_of_the_users_git_cannot_be_filled(world, way):
    world.host("cp .git/config .git/config.lock; echo planted > x")
    script = f"L=.git/config.lock; {way}"
    assert world.run(script).returncode
    assert "planted" not in world.path(".git/config.lock").read_text()
    world.call(["bash", "-c", script])
    assert "planted" in world.path(".git/config.lock").read_text()


def test_a_list_of_reftables_names_none_elsewhere(world):
    with Live(world) as live:
        live.holds("mkdir .git/reftable; echo ../../../a.ref > .git/reftable/tables.list")
    assert world.path(".git/reftable/tables.list").read_text() == ""


@pytest.mark.parametrize(
    ("key", "saved", "kept_back"),
    [
        ("extensions.refstorage", "reftable", "files:///home/dev/elsewhere"),
        ("extensions.objectformat", "sha256", "future"),
        ("core.sharedrepository", "group", "0777"),
        ("user.signingkey", "~/.ssh/id.pub", "~/.ssh/id"),
        ("gpg.format", "ssh", "future"),
        ("pull.rebase", "merges", "../x"),
    ],
)
def test_a_key_is_harmless_only_with_a_known_value(key, saved, kept_back):
    assert harmless.is_harmless(key, (saved,), harmless.IN_A_NEW_ONE)
    assert not harmless.is_harmless(key, (kept_back,), harmless.IN_A_NEW_ONE)


def test_ref_storage_cannot_name_another_folder(world):
    with Live(world) as live:
        live.holds("git init -q n; git config -f n/.git/config extensions.refStorage files://$HOME")
    assert "files:" not in world.path("n/.git/config").read_text()


@pytest.mark.parametrize(
    ("path", "unknown"),
    [
        ("/objects/pack/a.pack", None),
        ("/objects/tmp_objdir-incoming-a/info/alternates", "/objects/tmp_objdir-incoming-a/info"),
        ("/tool/refs/a.lock", "/tool"),
        ("/a.lock/b", "/a.lock/b"),
        ("/objects", "/objects"),
        ("/worktrees/w/HEAD", None),
    ],
)
def test_the_outermost_unknown_name_is_found(path, unknown):
    assert metadata.first_unknown(metadata.TABLES[".git"], path) == unknown
    assert bool(re.fullmatch(metadata.TABLES[".git"], path)) == (unknown is None)


@pytest.mark.parametrize("folder", [".", "n"])
def test_refs_migrate_is_refused_before_it_changes_anything(world, folder):
    use_newer_programs(world)
    world.host("git clone -q . n")
    listing, migrate = f"find {folder}/.git | sort", f"git -C {folder} refs migrate"
    world.write("~/migrate", f"{migrate} --ref-format=reftable")
    before = out(world, listing)
    done = world.run("sh ~/migrate")
    assert done.returncode and "Nothing was changed" in done.stdout
    assert out(world, listing) == before
    world.host(f"sh ~/migrate; git -C {folder} log -1")


def test_without_the_broker_refs_migrate_is_not_begun(world):
    world.settings("user", {"pinfold": {"broker": False}})
    done = world.pinfold("run", "git", "refs", "migrate", "--ref-format=reftable")
    assert done.returncode and "would stop halfway" in done.stdout


ADDED = f"git clone -q ~/lib lib; {LOCAL} submodule -q add ~/lib lib; git commit -qm lib"


@pytest.mark.parametrize("verb", ["rm -q lib", "submodule -q absorbgitdirs"])
def test_a_submodule_that_was_cloned_first_is_absorbed(world, verb):
    world.host(f"git clone -q . ~/lib; {ADDED}; git -C lib config alias.st status")
    with Live(world) as live:
        live.works(f"git {verb}")
        live.holds("echo planted > .git/modules/lib/hooks/pre-commit")
    world.host("git reset -q --hard; git submodule -q update; git -C lib st")
    assert world.path("lib/.git").is_file() and world.path("lib/README.md").exists()
    assert not world.path(".git/modules/lib/hooks/pre-commit").exists()


def test_a_submodule_whose_links_would_lead_elsewhere_stays_whole(world):
    world.host(f"git clone -q . ~/lib; {ADDED}; ln -s ../../check lib/.git/hooks/pre-commit")
    done = world.run("git rm -q lib")
    assert done.returncode and "Nothing was changed" in done.stdout
    assert out(world, "git status --porcelain; git -C lib status --porcelain") == ""
    assert world.path("lib/.git").is_dir()
