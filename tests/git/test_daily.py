"""Daily git in the real sandbox, and the user's own git beside it."""

import subprocess

import pytest

from tests.support.live import Live, eventually
from tests.support.world import linux_only

LOCAL = "git -c protocol.file.allow=always"


def removes_repositories(live, script):
    """It succeeds, and pinfold says only how to have them back."""
    ran = live.run(f"set -e\n{script}")
    assert (ran.status, ["pinfold undo" in note for note in ran.notes]) == (0, [True]), ran
    return ran.output


def quietly(live, script):
    """It succeeds, and pinfold has nothing to say about it."""
    ran = live.run(f"set -e\n{script}")
    assert (ran.status, ran.notes) == (0, []), ran
    return ran.output


def out(world, script, **options):
    return world.host(script, **options).stdout.strip()


@linux_only
def test_a_days_work(world):
    with Live(world) as live:
        quietly(live, "echo a > a; git add -A; git commit -qm a")
        assert out(world, "git show --name-only --format=") == "a"
        quietly(live, "echo b >> a; echo new > new; git stash -qu; test ! -e new")
        quietly(live, "git stash pop -q; git commit -qam b; git clean -qfdx; test ! -e new")
        quietly(live, "git switch -qc topic main~; echo t > t; git add t; git commit -qm t")
        quietly(live, "git rebase -q --exec 'test -e t' main")
        quietly(live, "git switch -q main; git merge -q --no-ff -m merge topic; git tag -am v v1")
        quietly(live, "git branch -m topic done; git branch -qd done; git gc -q --prune=now")
    assert out(world, "git fsck; git status --porcelain") == ""
    assert out(world, "git log --topo-order --format=%s").split() == [
        "merge", "t", "b", "a", "start",
    ]  # fmt: skip


def test_a_conflict_is_resolved_by_later_commands(world):
    world.host(
        "git switch -qc topic; echo t > README.md; git commit -qam t\n"
        "git switch -q main; echo m > README.md; git commit -qam m; git switch -q topic"
    )
    with Live(world) as live:
        for start in ("rebase --apply", "cherry-pick main~", "merge", "rebase"):
            ran = live.run(f"git {start} main")
            assert ran.status and ran.notes == [], ran
            if start != "rebase":
                quietly(live, f"git {start.split()[0]} --abort")
        quietly(live, "echo both > README.md; git add -A; GIT_EDITOR=true git rebase --continue")
    assert out(world, "git log --format=%s").split() == ["t", "m", "start"]


@linux_only
def test_a_remote_and_an_upstream_are_saved(world):
    world.host("git init -q --bare ~/remote.git")
    world.sandbox(filesystem={"allowWrite": ["~/remote.git"]})
    with Live(world) as live:
        quietly(live, "git remote add origin ~/remote.git; git push -qu origin main")
        assert out(world, "git rev-parse --abbrev-ref @{u}") == "origin/main"
        quietly(live, "git remote rename origin up; git pull -q; git branch -m trunk")
        assert out(world, "git rev-parse --abbrev-ref @{u}") == "up/main"
        quietly(live, "git remote remove up")
    assert "remote" not in out(world, "git config --local --list")


@linux_only
def test_a_submodule_is_added_changed_and_removed(world):
    world.host("git clone -q . ~/lib")
    with Live(world) as live:
        quietly(live, f"{LOCAL} submodule -q add ~/lib deps/lib; git commit -qm lib")
        quietly(live, "cd deps/lib; echo x > x; git add x; git commit -qm x")
        assert out(world, "git status --porcelain") == "M deps/lib"
        quietly(live, "git commit -qam bump; git submodule -q deinit deps/lib")
        quietly(live, f"{LOCAL} submodule -q update --init; test -e deps/lib/x")
        assert out(world, "git status --porcelain; git -C deps/lib log -1 --format=%s") == "x"
        quietly(live, "git rm -q deps/lib; rm -rf .git/modules/deps; git commit -qm gone")


@linux_only
def test_a_submodule_that_was_there_is_updated_and_pushed_from(world):
    world.host(f"git clone -q --bare . ~/lib; {LOCAL} submodule -q add ~/lib; git commit -qm lib")
    world.sandbox(filesystem={"allowWrite": ["~/lib"]})
    with Live(world) as live:
        quietly(live, "cd lib; git switch -qc x; git commit -qm x --allow-empty")
        quietly(live, "git -C lib push -qu origin x")
        assert out(world, "git -C lib rev-parse --abbrev-ref @{u}") == "origin/x"
        quietly(live, f"{LOCAL} submodule -q update --init --recursive; git submodule -q sync")
    assert out(world, "git -C lib log -1 --format=%s") == "start"


def test_a_repository_made_by_one_command_is_removed_by_a_later_one(world):
    with Live(world) as live:
        quietly(live, "git clone -q . a; git clone -q . b; git init -q c; git init -q --bare d")
        quietly(live, "git -C a commit -qm x --allow-empty; mv a moved")
        removes_repositories(live, "rm -r -f moved c d")
    assert world.run("git clean -qffd").returncode == 0
    assert out(world, "ls") == "README.md"


def test_a_folder_becomes_a_repository(world):
    world.host("rm -rf .git")
    with Live(world) as live:
        quietly(live, "git init -qb main; git add -A; git commit -qm first")
        quietly(live, "git remote add origin https://code.example.test/a.git")
    assert out(world, "git remote; git log --format=%s").split() == ["origin", "first"]
    world.run("touch .git/hooks/pre-commit")
    assert not world.path(".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("folder", ["trees/w", ".claude/worktrees/w"])
@linux_only
def test_a_worktree_is_made_used_and_removed(world, folder):
    world.write(".claude/settings.local.json", "{}")
    with Live(world) as live:
        quietly(live, f"git worktree add -qb w {folder}")
        quietly(live, f"cd {folder}; echo w > w; git add -A; git commit -qm w")
        assert out(world, "git show --name-only --format= w") == "w"
        assert out(world, f"git -C {folder} status --porcelain") == ""
        quietly(live, f"git worktree remove {folder}; git merge -q w; git branch -qd w")


@pytest.mark.parametrize("folder", ["../w", ".claude/worktrees/w"])
@linux_only
def test_a_session_in_a_linked_worktree(world, folder):
    world.host(f"git worktree add -qb w {folder}")
    main, world.project = world.project, world.path(folder).resolve()
    with Live(world) as live:
        quietly(live, "echo w > w; git stash -qu; git stash pop -q; git add -A; git commit -qm w")
        quietly(live, "git branch -qu main; git gc -q")
        live.fails(f"touch {main}/README.md")
    assert out(world, "git show --name-only --format= w", cwd=main) == "w"
    assert out(world, "git config branch.w.merge", cwd=main) == "refs/heads/main"


@linux_only
def test_a_session_in_a_subfolder(world):
    folder = world.write("src/deep/a", "a").parent
    done = world.run(
        "echo b > ../../b && git add -A && git commit -qm ab && git config pull.rebase true",
        cwd=folder,
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert out(world, "git show --name-only --format=").split() == ["b", "src/deep/a"]
    assert out(world, "git config pull.rebase") == "true"


@pytest.fixture
def agent(world):
    socket = world.base / "agent"
    try:
        process = subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL)
    except FileNotFoundError:
        pytest.skip("needs ssh-agent")
    with process:
        try:
            eventually(socket.exists)
            world.env["SSH_AUTH_SOCK"] = str(socket)
            yield socket
        finally:
            process.terminate()


def test_signing_through_a_listed_agent(world, agent):
    world.host(
        "mkdir ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f id_ed25519\n"
        "ssh-add -q id_ed25519\n"
        'echo "dev@example.test $(cat id_ed25519.pub)" > ~/signers\n'
        "git config --global gpg.format ssh; git config --global commit.gpgSign true\n"
        "git config --global user.signingKey ~/.ssh/id_ed25519.pub\n"
        "git config --global gpg.ssh.allowedSignersFile ~/signers"
    )
    assert world.run("git commit -qm signed --allow-empty").returncode
    world.sandbox(network={"allowUnixSockets": [str(agent)]})
    with Live(world) as live:
        if live.run("python -c 'import socket; socket.socket(socket.AF_UNIX)'").status:
            pytest.skip("this kernel cannot open Unix sockets one by one")
        quietly(live, "git commit -qm signed --allow-empty")
        live.fails("cat ~/.ssh/id_ed25519")
    world.host("git verify-commit HEAD")


def test_a_switch_names_the_protected_files_that_it_left(world):
    world.host(
        "mkdir deploy; echo 1 | tee deploy/changed deploy/removed prod; git add -A\n"
        "git commit -qm one; git switch -qc other; git rm -q deploy/removed\n"
        "echo 2 | tee deploy/changed deploy/added prod README.md; git add -A\n"
        "git commit -qm two; git switch -q main"
    )
    world.sandbox(
        "user", filesystem={"denyWrite": [str(world.path(n)) for n in ("deploy", "prod")]}
    )
    with Live(world) as live:
        ran = live.run("git switch other")
        (note,) = ran.notes
        assert "deploy/added, deploy/changed, prod, deploy/removed" in note
        assert world.path("README.md").read_text() == "2\n"
        world.host("\n".join(line for line in note.splitlines() if line.startswith("    ")))
        assert out(world, "git status --porcelain --branch") == "## other"
        assert quietly(live, "cat prod; git status --porcelain") == "2\n"


@pytest.mark.parametrize("verb", ["rebase", "merge --no-edit"])
def test_catching_up_across_a_protected_file_fails_and_names_it(world, verb):
    world.host(
        "echo 1 > prod; git add -A; git commit -qm one; git branch topic; echo 2 > prod\n"
        "git commit -qam two; git switch -q topic; touch t; git add t; git commit -qm t"
    )
    world.sandbox("user", filesystem={"denyWrite": [str(world.path("prod"))]})
    done = world.run(f"git {verb} main")
    assert done.returncode and "refused to write ~/work/app/prod" in done.stdout
    assert out(world, "git log --format=%s; cat prod").split() == ["t", "one", "start", "1"]
    world.host(f"git restore .; git {verb} main")


UNTRACKED = [".claude/settings.json", ".env", ".vscode/tasks.json"]


@pytest.mark.parametrize(
    "line",
    ["git add -A", "sh ~/stage", "git add -A; : git stash, git clean", "G=git; $G add ."],
)
def test_what_is_staged_does_not_depend_on_the_commands_text(world, line):
    for name in UNTRACKED:
        world.write(name, "{}")
    world.write("~/stage", "git add -A")
    with Live(world) as live:
        quietly(live, line)
    assert out(world, "git diff --cached --name-only").split() == UNTRACKED


@linux_only
def test_a_stash_or_a_clean_of_untracked_protected_files_is_held(world):
    names = [".claude/settings.json", ".vscode/tasks.json"]
    for name in names:
        world.write(name, "{}")
    with Live(world) as live:
        before = live.works("echo x >> README.md; touch new; git status -suall")
        assert quietly(live, "git stash -qu; git stash pop -q; git status -suall") == before
        live.holds("git stash -qu && test ! -e new -a ! -e .vscode/tasks.json")
        quietly(live, "git stash pop -q")
        assert quietly(live, "git status -suall") == before
        assert not any(name in world.pinfold("changes").stdout for name in names)
        live.holds("git clean -qfd")
    assert [world.path(name).read_text() for name in names] == ["{}"] * 2
    assert not world.path("new").exists()


@linux_only
@pytest.mark.parametrize("name", [".env", ".bashrc"])
def test_a_stash_of_a_file_that_cannot_be_removed_is_not_begun(world, name):
    world.write(name, "mine")
    with Live(world) as live:
        before = live.works("echo x >> README.md; touch new; git status -s")
        ran = live.run("git stash -u")
        assert ran.status and f"refused to stash ~/work/app/{name}" in ran.notes[0]
        assert quietly(live, "git status -s; git stash list") == before
        quietly(live, f"git stash -qu -- . ':!{name}'; test ! -e new; git stash pop -q")


@linux_only
@pytest.mark.parametrize("broker", [True, False])
def test_pinfolds_own_folders_do_not_stop_a_stash_or_a_clean(world, broker):
    world.settings("user", {"pinfold": {"broker": broker}})
    world.write(".claude/commands/a.md", "a")
    world.host("git add -A; git commit -qm commands")
    with Live(world) as live:
        live.works("set -e; touch new; git stash -qu; git stash pop -q; git clean -qfd")
    assert out(world, "git status --porcelain; ls .claude") == "commands"


@linux_only
def test_a_script_can_add_a_worktree_where_claude_code_keeps_them(world):
    world.write(".claude/settings.local.json", "{}")
    world.write("~/add", "git worktree add -qb w .claude/worktrees/w")
    with Live(world) as live:
        quietly(live, "sh ~/add")
    assert world.path(".claude/worktrees/w/README.md").exists()


def test_the_users_git_between_commands(world):
    hook = "echo 'exit 0' > {}/hooks/pre-commit"
    with Live(world) as live:
        quietly(live, "git clone -q . theirs")
        world.host(
            f"git config core.editor ed; git clone -q . mine; {hook.format('mine/.git')}\n"
            f"git -C mine config alias.st status; {hook.format('.git')}\n"
            "git commit -qm two --allow-empty; git rebase -q --exec false --root || true"
        )
        assert removes_repositories(live, "git config core.editor; rm -rf theirs") == "ed\n"
        live.run("echo >> mine/.git/hooks/pre-commit")
    assert world.path("mine/.git/hooks/pre-commit").read_text() == "exit 0\n"
    assert out(world, "git -C mine config alias.st") == "status"
    assert "exec false" in world.path(".git/rebase-merge/git-rebase-todo").read_text()


def test_a_worktree_of_the_users_is_used_and_keeps_its_pointer(world):
    with Live(world) as live:
        world.host("git worktree add -q theirs")
        live.run("echo x > theirs/.git")
        quietly(live, "git -C theirs commit -qm x --allow-empty")
    assert out(world, "git -C theirs log -1 --format=%s") == "x"


@linux_only
def test_the_users_git_while_a_job_runs(world):
    with Live(world) as live:
        live.works(
            "(until [ -e go ]; do sleep .05; done\n"
            "until git config pull.rebase true; do :; done; git config core.pager x; touch ended) &"
        )
        world.host("git config user.name Me; git commit -qm mine --allow-empty")
        world.write("go", "")
        eventually(world.path("ended").exists)
    listed = out(world, "git config --local --list")
    assert "user.name=Me" in listed and "pull.rebase=true" in listed and "pager" not in listed
