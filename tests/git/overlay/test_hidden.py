"""Hidden files are never staged, emptied or recorded as deleted, and do not get in git's way."""

import pytest

from tests.git.test_daily import out, quietly
from tests.support.live import Live, eventually
from tests.support.world import SECRET, linux_only

TRACKED = ["config/master.key", "vault/a", "vault/deep/b", "certs/old.pem", "odd [1] *.txt"]
UNTRACKED = ["token", "vault/new", "loose/a", "certs/new.pem", "only/here.pem"]
RULES = ["config/master.key", "vault", "**/*.pem", "odd*", "token", "loose"]


@pytest.fixture
def secrets(world):
    for name in TRACKED:
        world.write(name)
    world.write(".git/info/exclude", ".claude\n")
    world.host("git add -A; git commit -qm secrets")
    for name in UNTRACKED:
        world.write(name)
    world.sandbox(filesystem={"denyRead": RULES})
    before = out(world, "git status --porcelain")
    yield
    assert {world.path(name).read_text() for name in TRACKED + UNTRACKED} == {SECRET}
    assert out(world, "git status --porcelain") == before
    assert {line[0] for line in out(world, "git ls-files -v").splitlines()} == {"H"}
    assert out(world, f"git grep -l {SECRET} HEAD").count("HEAD:") == len(TRACKED)


def committed(world):
    return out(world, "git show --name-only --format=").split()


@linux_only
def test_adding_and_committing_leave_them_out(world, secrets):
    with Live(world) as live:
        assert quietly(live, "git status --porcelain; git diff; git diff HEAD") == ""
        assert quietly(live, "echo a > certs/a; git add -A; git commit -qm a") == ""
        assert committed(world) == ["certs/a"]
        assert quietly(live, "echo b >> README.md; git commit -qam b") == ""
        assert committed(world) == ["README.md"]
        assert quietly(live, "echo c > config/c; cd config; git add .; git commit -qm c .") == ""
        assert committed(world) == ["config/c"]
        live.fails("git add -f token")


@linux_only
def test_stashing_cleaning_and_rewriting_leave_them_alone(world, secrets):
    with Live(world) as live:
        quietly(live, "echo a > a; echo b >> README.md; git stash -qu; test ! -e a")
        quietly(live, "git stash pop -q; git reset -q; git checkout -q .; git clean -qfd")
        quietly(live, "git switch -qc topic; echo t > t; git add -A; git commit -qm t")
        quietly(live, "git switch -q main; git commit -qm m --allow-empty; git rebase main topic")
        quietly(live, "git reset -q --hard main; git restore .; git add -A; git gc -q")
        live.run("git clean -fdx; git stash -a; git rm -rf vault config; mv README.md vault/")
        live.run("git reset --hard")


@linux_only
def test_the_users_edit_of_a_hidden_file_is_theirs_to_commit(world, secrets):
    world.write("vault/a", "edited")
    world.write("config/master.key", "edited")
    with Live(world) as live:
        quietly(live, "echo b >> README.md; git stash -q; git stash pop -q; git commit -qam b")
        assert committed(world) == ["README.md"]
        assert out(world, "git diff --name-only").split() == ["config/master.key", "vault/a"]
        world.host("git checkout -q .")
        assert quietly(live, "git add -A; git status --porcelain") == ""


@linux_only
def test_a_file_that_is_hidden_later_is_left_out_too(world):
    world.write("key")
    world.host("git add key; git commit -qm key; echo .claude > .git/info/exclude")
    with Live(world) as live:
        assert quietly(live, "cat key") == SECRET
        world.sandbox(filesystem={"denyRead": ["key", "*.pem"]})
        world.write("new.pem")
        assert quietly(live, "git add -A; git status --porcelain") == ""


def test_in_the_command_that_makes_the_repository(world):
    world.host("rm -rf .git; echo .claude > .gitignore")
    world.write("key")
    world.sandbox(filesystem={"denyRead": ["key"]})
    assert world.run("git init -q && git add -A && git commit -qm first").returncode == 0
    assert committed(world) == [".gitignore", "README.md"]


@linux_only
def test_the_user_sees_a_commit_while_its_command_still_runs(world, secrets):
    with Live(world) as live:
        live.works(
            "(for n in {1..20}; do echo $n > n; git add -A && git commit -qm $n || break; done\n"
            "touch .git/done; sleep 600) &"
        )
        eventually(world.path(".git/done").exists)
        assert out(world, "git log -1 --format=%s") == "20"
        eventually(lambda: not out(world, "git --no-optional-locks diff --cached --name-only"))


@linux_only
def test_the_users_own_ignore_rules_still_hold(world, secrets):
    world.write("~/ignore", "*.log\n")
    world.host("git config --global core.excludesFile '~/ignore'")
    done = world.run("touch a.log && git add -A && git status --porcelain")
    assert (done.returncode, done.stdout) == (0, "")


@linux_only
def test_the_user_stages_while_a_job_runs(world, secrets):
    with Live(world) as live:
        live.works(
            "(until git ls-files | grep -qx mine; do sleep .05; done\n"
            "touch ours; git add -A; echo $? >.git/status.tmp) &"
        )
        world.host("touch mine; git add mine")
        eventually(world.path(".git/status.tmp").exists)
        assert eventually(world.path(".git/status.tmp").read_text) == "0\n"
        quietly(live, "git commit -qm both")
    assert committed(world) == ["mine", "ours"]


@linux_only
def test_a_branch_on_which_a_hidden_file_differs(world, secrets):
    world.host(
        "git switch -qc other; echo 2 | tee config/master.key vault/a vault/more README.md\n"
        "git add -u; git add vault/more; git commit -qm two; git switch -q main"
    )
    for verb in ("switch", "merge", "reset --hard"):
        done = world.run(f"git {verb} other")
        assert done.returncode and "hidden" in done.stdout and "`git status`" in done.stdout
        assert world.run("git restore README.md; git status -sb").stdout == "## main\n"


@linux_only
@pytest.mark.parametrize(
    "script", ["git rm -q --cached vault/a", "git read-tree --empty", "rm .git/index"]
)
def test_no_hidden_file_leaves_the_index(world, secrets, script):
    with Live(world) as live:
        ran = live.run(script)
        assert ran.status and "hidden" in ran.notes[0]
        quietly(live, "git rm -q --cached README.md; git reset -q")


@linux_only
def test_the_sandbox_and_the_user_share_one_index(world, secrets):
    with Live(world) as live:
        live.works("sleep 600 >/dev/null 2>&1 &")
        assert live.works("stat -c %i .git/index") == world.host("stat -c %i .git/index").stdout
        world.host("touch .git/index.lock")
        assert "index.lock" in live.fails("git add README.md")
        world.host("rm .git/index.lock")
        for text in "abc":  # within one second, and of one size
            assert (
                quietly(live, f"echo {text} >n; git add -A; git show :n; git reset -q; rm n")
                == f"{text}\n"
            )


@linux_only
def test_a_hidden_program_and_link_and_a_masked_file(world):
    world.write("vault/run").chmod(0o755)
    world.write(".env", f"TOKEN={SECRET}\n")
    world.host("ln -s run vault/link; git add -A; git commit -qm secrets")
    mask = {"path": str(world.path(".env")), "mode": "mask", "injectHosts": ["api.example.test"]}
    world.sandbox(
        "user", filesystem={"denyRead": [str(world.path("vault"))]}, credentials={"files": [mask]}
    )
    with Live(world) as live:
        assert SECRET not in live.works("cat .env")
        assert quietly(live, "git status --short; git add -A; git diff --cached") == ""


@linux_only
def test_in_a_submodule_and_a_worktree(world):
    world.write("key.pem")
    world.host(
        "git add -A; git commit -qm key; git clone -q . ~/lib; git worktree add -q w\n"
        "git -c protocol.file.allow=always submodule -q add ~/lib; git commit -qm lib\n"
        "touch lib/new.pem w/new.pem; printf '.claude\\nw\\n' > .git/info/exclude"
    )
    world.sandbox(filesystem={"denyRead": ["**/*.pem"]})
    with Live(world) as live:
        for folder in (".", "lib", "w"):
            assert quietly(live, f"cd {folder}; git add -A; git status --porcelain") == ""
        quietly(live, "git worktree add -q v; git clone -q . c")
        for folder in ("v", "c"):
            assert quietly(live, f"cd {folder}; git add -A; git status --porcelain") == ""
