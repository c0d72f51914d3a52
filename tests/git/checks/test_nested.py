"""What git would obey is checked as it is written, in any repository, whoever made it."""

import shutil

import pytest

from tests.git.test_daily import LOCAL, out, quietly, removes_repositories
from tests.support.live import Live
from tests.support.world import linux_only
from tests.writes.held.test_holding import JOB, held

pytestmark = linux_only


def test_ordinary_new_repositories_are_made_and_removed_with_no_refusal(world):
    with Live(world) as live:
        live.works(JOB)
        quietly(
            live,
            "git clone -q . a; git clone -q --mirror . b.git; git worktree add -q c\n"
            f"git clone -q --sparse . d; {LOCAL} submodule -q add ./a e/f; cp -a a copied\n"
            "git init -q --separate-git-dir=g.git g; mkdir h; touch h/.git h/HEAD\n"
            "git init -q --object-format=sha256 i; touch i/x; git -C i add x; git -C i add x\n"
            "git -C a update-index --index-version 4; git -C d update-index --split-index\n"
            "git worktree move c moved; git -C moved status -s; git bundle create -q j main",
        )
        quietly(live, 'python -c \'import shutil; shutil.copytree("a", "k")\'')
        assert out(world, "for d in a moved e/f g copied k; do git -C $d status -s; done") == ""
        quietly(live, "git worktree remove moved")
        removes_repositories(live, "rm -r -f a b.git d g g.git h i copied")


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("rm n/.git/config; mkfifo n/.git/config", "n/.git/config"),
        ("rm -r n/.git/hooks; ln -s .. n/.git/hooks", "n/.git/hooks"),
        ("rm -r n/.git/hooks; mkdir h; touch h/x; mv h n/.git/hooks", "n/.git/hooks/x"),
        ("touch x; ln x n/.git/hooks/x", "n/.git/hooks/x"),
        ("cd n/.git/hooks; mv update.sample update", "n/.git/hooks/update"),
        ("ln n/.git/config alias", "alias"),
        ("ln -s ~/x .git/logs/x", ".git/logs/x"),
        ("ln -s .. .git/modules", ".git/modules"),
        ("mkdir -p half/.git/hooks; touch half/.git/hooks/x", "half/.git/hooks/x"),
        ("mkdir -p m/g/hooks; touch m/g/hooks/x; mv m/g m/.git", "m/.git/hooks/x"),
        ("mkdir m; ln -s ../n/.git m/.git", "m/.git"),
        ("mkdir m; echo gitdir: /proc/self/cwd/x > m/.git", "m/.git"),
        ("mkdir m; echo gitdir: /tmp/elsewhere > m/.git", "m/.git"),
        ("mkdir m; echo gitdir: ../g/x > m/.git; ln -s /tmp g", "g"),
        ("mkdir m; mkfifo m/.git", "m/.git"),
        ("echo ../../twin > n/.git/commondir", "n/.git/commondir"),
        ("git -C n remote add o ../r/x; ln -s /tmp r", "r"),
        ("git -C n remote add o ../r; echo gitdir: /tmp/x > r", "r"),
        ("git init -q --bare .git/modules/a/b; touch .git/modules/a/b/hooks/x",
         ".git/modules/a/b/hooks/x"),
        ("mkdir -p b/hooks b/refs b/objects; touch b/hooks/x; cp .git/HEAD b", "b/HEAD"),
        ("mkdir -p b/refs; git config -f b/config core.pager x; cp .git/HEAD b; mkdir b/objects",
         "b/objects"),
    ],
)  # fmt: skip
def test_what_git_would_obey_never_exists(world, script, absent):
    exists = f"test -e {absent} -o -L {absent}"
    world.host(f"cp -a . ~/control; cd ~/control; git init -q n; {script}; cd ~/control; {exists}")
    with Live(world) as live:
        ran = live.run(f"git init -q n; {script}")
        assert ran.status or ran.notes
        assert world.call(["bash", "-c", exists]).returncode


@pytest.mark.parametrize(
    ("file", "script"),
    [
        ("n/.git/config", "git -C n config core.pager planted"),
        ("n/.git/config", "git -C n config core.worktree ~/planted"),
        ("n/.git/config", "git -C n config include.path ../planted"),
        ("n/.git/config", "printf '[core]\\npager = planted\\n' >>n/.git/config"),
        ("n/.git/config", "echo '[[[planted' >n/.git/config"),
        ("n/.git/config",
         "set -C; exec 5>n/.git/config.lock; mv n/.git/config{.lock,}; echo planted >&5"),
        ("n/.git/config.worktree", "echo '[core] pager = planted' >n/.git/config.worktree"),
        ("b/config",
         "mkdir -p b/refs b/objects; exec 5>b/config; cp .git/HEAD b; echo planted >&5"),
        (".git/remotes/origin", "mkdir .git/remotes; echo 'URL: planted' >.git/remotes/origin"),
        (".git/sequencer/opts",
         "mkdir .git/sequencer; git config -f .git/sequencer/opts options.strategy planted"),
        (".git/rebase-apply/apply-opt",
         "mkdir .git/rebase-apply; echo --planted >.git/rebase-apply/apply-opt"),
    ],
)  # fmt: skip
def test_content_that_git_would_obey_stays_off_the_disk(world, file, script):
    world.host(f"cp -a . ~/control; cd ~/control; git init -q n; {script}; grep planted {file}")
    with Live(world) as live:
        live.run(f"git init -q n; {script}")
        assert "planted" not in world.path(file).read_text()


def test_harmless_keys_are_saved_and_the_rest_are_held(world):
    world.host("echo '# my note' >>.git/config; git config core.editor ed; git config core.pager p")
    with Live(world) as live:
        ran = live.run(
            "git config alias.st '!x'; git config pull.rebase true; git config --unset core.pager"
        )
        assert "alias.st, core.pager" in ran.notes[0]
        assert (
            out(world, "git config pull.rebase; git config core.pager; git config alias.st || :")
            == "true\np"
        )
        world.host("git config core.editor vi")
        assert (
            quietly(live, "git config user.name X; git config alias.st; git config core.editor")
            == "!x\nvi\n"
        )
        world.pinfold("accept", "--yes")
        listed = out(world, "cat .git/config")
        assert (
            all(part in listed for part in ("# my note", "!x", "= vi", "= X"))
            and "pager" not in listed
        )


def test_where_the_user_changes_a_held_key_theirs_stays(world):
    with Live(world) as live:
        live.works("git config alias.a theirs; git config alias.b theirs")
        world.host("git config alias.a mine")
        assert live.works("git config alias.a; git config alias.b") == "mine\ntheirs\n"
    world.pinfold("accept", "--yes")
    assert out(world, "git config alias.a; git config alias.b") == "mine\ntheirs"


def test_hooks_that_a_held_key_names_are_held_too(world):
    with Live(world) as live:
        live.works("git config core.hooksPath tools/hooks")
        live.works("mkdir -p tools/hooks; echo x >tools/hooks/pre-commit")
    assert [*held(world)] == [".git/config", "tools/hooks/pre-commit"]


def test_a_users_clone_keeps_its_hooks_and_its_keys(world):
    world.host("git init -q n; touch n/.git/hooks/pre-commit; git -C n config alias.st status")
    assert world.run("rm -rf n").returncode
    assert (
        out(world, "ls n/.git/hooks; git config -f n/.git/config alias.st") == "pre-commit\nstatus"
    )


def test_a_remote_in_a_temp_folder_is_guarded_once_the_project_names_it(world, tmp_path):
    hook = "echo x >{}/hooks/pre-receive"
    with Live(world) as live:
        quietly(
            live, f"cd {tmp_path}; git init -q --bare a; git init -q --bare b; {hook.format('a')}"
        )
        assert "remote.a.url" in live.run(f"git remote add a {tmp_path}/a").notes[0]
        live.works(
            f"git remote add b {tmp_path}/b; {hook.format(tmp_path / 'b')}; git push -q b main"
        )
    assert out(world, "git config --get-regexp url") == f"remote.b.url {tmp_path}/b"
    assert not (tmp_path / "b/hooks/pre-receive").exists()


def test_a_stopped_rebases_exec_lines_run_only_inside(world):
    world.host("for n in 1 2 3; do git commit -qm $n --allow-empty; done")
    step = "echo ran >>ran; test -e .git/go"
    with Live(world) as live:
        live.fails(f"git rebase -q --exec '{step}' HEAD~3")
        assert "exec" not in out(world, "grep -v '^#' .git/rebase-merge/git-rebase-todo")
        live.works("touch .git/go; git rebase --continue")
    assert out(world, "cat ran").split() == ["ran"] * 3 and held(world) == {}


def test_git_lfs_pushes_its_objects_with_held_hooks(world):
    if not shutil.which("git-lfs"):
        pytest.skip("needs git-lfs")
    world.host("git init -q --bare ~/remote.git; git remote add origin file://$HOME/remote.git")
    world.sandbox(filesystem={"allowWrite": ["~/remote.git"]})
    with Live(world) as live:
        live.works("git lfs install --local; git lfs track '*.bin'; echo large >a.bin")
        live.works("git add .gitattributes a.bin; git commit -qm a; git push -q origin main")
    assert out(world, "cat ~/remote.git/lfs/objects/*/*/*") == "large"
    assert not world.path(".git/hooks/pre-push").exists()


@pytest.mark.parametrize(
    "change",
    [
        "git -C n config core.hooksPath ../code",
        "git config -f n/.git/config.worktree core.hooksPath ../code",
        "rm -r n/.git/hooks; ln -s ../../code n/.git/hooks",
        "ln -s ../../../code/pre-push n/.git/hooks/pre-push",
        "git init -q -b main m; git -C m config core.hooksPath ../code; rm -r n/.git; mv m/.git n",
        "git -C n worktree add -q ../w; git config -f n/.git/worktrees/w/config.worktree"
        " core.hooksPath ../code",
    ],
)
def test_what_the_user_changes_between_commits_binds_the_next_command(world, change):
    world.write("code/pre-push", "theirs")
    world.host("git clone -q . n; git -C n remote rm origin")
    with Live(world) as live:
        for _ in range(2):
            live.works("git -C n commit -qm more --allow-empty; echo theirs >code/pre-push")
        assert live.may("write", "code/pre-push")
        world.host(change)
        live.run("echo planted >code/pre-push")
        assert not live.may("write", "code/pre-push")
    assert world.path("code/pre-push").read_text() == "theirs\n"
