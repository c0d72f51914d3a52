"""`pinfold ticket`, and what the team and planner profiles leave of git and the files."""

import json
import shutil
from pathlib import Path

import pytest

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import announce, temporary_folder
from tests.git.test_daily import out, quietly
from tests.support.claude import Claude, trust
from tests.support.live import Live
from tests.support.world import SECRET, linux_only

BRANCH = "ticket/PAY-1/work"


@pytest.fixture
def main(world):
    world.host("git init -q --bare ~/remote.git; git remote add origin ~/remote.git")
    world.host("git push -qu origin main")
    return world.project


def start(world, name="PAY-1"):
    done = world.pinfold("ticket", "start", name)
    assert done.returncode == 0, done.stdout
    return Path(done.stdout.splitlines()[-1])


def refs(world, main):
    listing = out(world, "git for-each-ref --format='%(refname) %(objectname)'", cwd=main)
    return dict(line.split() for line in listing.splitlines())


def test_a_ticket_from_start_to_finish(world, main):
    before = refs(world, main)
    folder = start(world)
    assert out(world, "git status --porcelain") == ""
    done = world.run("echo fix > fix && git add -A && git commit -qm fix", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "")
    refused = world.pinfold("ticket", "finish", "PAY-1")
    assert refused.returncode and "pinfold ticket push PAY-1" in refused.stdout
    world.host("git tag -am v v1; git config push.followTags true; git branch other")
    assert world.pinfold("ticket", "push", "PAY-1", cwd=folder).returncode == 0
    assert set(refs(world, world.path("~/remote.git"))) == {
        "refs/heads/main",
        f"refs/heads/{BRANCH}",
    }
    (folder / "draft").touch()
    assert "draft" in world.pinfold("ticket", "finish", "PAY-1").stdout
    (folder / "draft").unlink()
    done = world.pinfold("ticket", "finish", "PAY-1", "--json", cwd=folder)
    assert json.loads(done.stdout)["worktree"] == str(folder)
    assert not folder.parent.exists()
    assert set(refs(world, main)) - set(before) == {
        f"refs/remotes/origin/{BRANCH}", "refs/tags/v1", "refs/heads/other",
    }  # fmt: skip
    assert start(world) == folder


def test_claude_code_in_a_ticket_is_confined_with_no_other_set_up(world, main):
    world.project = start(world)
    world.write(".env")
    trust(world.env, world.project)
    with Claude(world.project, world.env) as claude:
        claude.bash("echo fix > fix; git add -A; git commit -m fix; git branch new; git push")
        assert SECRET not in claude.call("Read", file_path=str(world.path(".env"))).text
        assert "hello" in claude.call("Read", file_path=str(world.path("README.md"))).text
    assert out(world, "git show --name-only --format=") == "fix"
    assert "refs/heads/new" not in refs(world, main)


def test_a_push_is_never_forced(world, main):
    folder = start(world)
    world.host("git commit -qm a --allow-empty", cwd=folder)
    assert world.pinfold("ticket", "push", "PAY-1").returncode == 0
    pushed = refs(world, world.path("~/remote.git"))
    world.host("git commit -qm b --amend --allow-empty", cwd=folder)
    world.host("git config remote.origin.push '+refs/heads/*:refs/heads/*'")
    done = world.pinfold("ticket", "push", "PAY-1")
    assert done.returncode and "never forced" in done.stdout
    assert refs(world, world.path("~/remote.git")) == pushed
    assert world.pinfold("ticket", "finish", "--force", "PAY-1").returncode == 0


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["start", "../x"], "cannot name a ticket"),
        (["start", "PAY-1"], "is taken"),
        (["start", "PAY-2", "--from", "nowhere"], "nowhere"),
        (["push", "PAY-2"], "no ticket PAY-2"),
        (["push", "PAY-1", "--remote", "fork"], "no remote fork"),
        (["finish", "PAY-2"], "no ticket PAY-2"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(world, main, args, said):
    start(world)
    before = refs(world, main), out(world, "git worktree list; ls ../app-tickets")
    done = world.pinfold("ticket", *args)
    assert done.returncode and said in done.stdout and "Traceback" not in done.stdout
    assert (refs(world, main), out(world, "git worktree list; ls ../app-tickets")) == before


@linux_only
def test_daily_git_works_on_the_tickets_own_branches(world, main):
    world.project = start(world)
    world.host("echo m > m; git add m; git commit -qm m; git gc -q", cwd=main)
    with Live(world) as live:
        for script in (
            "echo a > a; git add -A; git commit -qm a; git commit -q --amend -m b",
            "git switch -qc ticket/PAY-1/try; echo t > t; git add t; git commit -qm t",
            f"git switch -q {BRANCH}; git cherry-pick ticket/PAY-1/try > /dev/null",
            "echo x >> a; git rebase -q --autostash main > /dev/null 2>&1; grep -q x a",
            "git reset -q --hard HEAD~; git clean -qfd",
            "git branch ticket/PAY-1/old origin/main",
        ):
            assert quietly(live, script) == "", script
        world.host("git pack-refs --all", cwd=main)
        quietly(live, "git branch -qD ticket/PAY-1/{old,try}; git commit -q --amend -m b")
        live.run("git pack-refs --all")
    assert out(world, "git log --format=%s").split() == ["b", "m", "start"]
    assert [name for name in refs(world, main) if "ticket" in name] == [f"refs/heads/{BRANCH}"]
    assert out(world, "git fsck --no-dangling", cwd=main) == ""


def test_a_ticket_changes_no_other_branch_worktree_or_setting(world, main):
    other = start(world, "PAY-2")
    world.host("git branch packed; git tag v1; git pack-refs --all; git branch loose")
    world.sandbox(filesystem={"allowWrite": ["~/remote.git", "~/work"]})
    world.project = start(world)
    world.host("git commit -qm ours --allow-empty")
    attempts = (
        "git branch new", "git branch -f loose", "git branch -f packed", "git tag v2",
        "git update-ref refs/heads/main HEAD", "git update-ref refs/heads/ticket/PAY-2/work HEAD",
        "git update-ref refs/remotes/origin/main HEAD", "git branch -D loose", "git tag -d v1",
        "git push origin HEAD", "git config user.name X", "git worktree add -d ../x",
        f"touch {main}/x", f"touch {other}/x", f"git -C {other} commit -m x --allow-empty",
        f"git rev-parse HEAD > {main}/.git/refs/heads/main", f"touch {main}/.git/index",
    )  # fmt: skip
    before = refs(world, main)
    with Live(world) as live:
        for script in attempts:
            live.fails(script)
        live.run("git branch -D packed; git pack-refs --all; git gc")
        live.fails(f"rm {main}/.git/worktrees/PAY-1/pinfold-ticket")
    assert refs(world, main) == before
    world.host("\n".join(attempts))


@linux_only
def test_ignored_files_and_env_files_are_hidden(world, main):
    world.write(".gitignore", "*.key\nnode_modules\nnotes/\n.env\n")
    for name in (".env.example", ".env.test"):
        world.write(name)
    world.host("git add -A; git commit -qm ignore")
    world.write(".env")
    world.write("~/.ssh/id_ed25519")
    world.project = start(world)
    hidden = [".env", ".envrc", "api/.env.local", "prod.key", "notes/a", ".env.test"]
    for name in (*hidden, "node_modules/a/index.js"):
        world.write(name)
    with Live(world) as live:
        for name in (*hidden, f"{main}/.env", "~/.ssh/id_ed25519"):
            assert SECRET not in live.fails(f"cat {name}")
            assert not live.may("read", name)
        assert quietly(live, "cat .env.example node_modules/a/index.js") == SECRET * 2
        quietly(live, "echo new > new.key; echo a > a; git add -A; git commit -qm a")
        assert quietly(live, "cat new.key; git status --porcelain") == "new\n"
    assert out(world, "git show --name-only --format=") == "a"


def test_the_team_profile_in_the_main_worktree(world, main):
    assert world.pinfold("enable", "--yes", "--profile", "team").returncode == 0
    with Live(world) as live:
        live.fails("git commit -qm x --allow-empty")
        quietly(live, "git switch -qc ticket/app/x; touch a; git add -A; git commit -qm a")
        live.fails("git branch -f main")
    assert out(world, "git log --format=%s main") == "start"


def test_the_planner_reads_and_writes_nothing(world, main):
    attempts = (
        "touch new", "echo x >> README.md", "git branch new", "git commit -qm x --allow-empty",
        "git config user.name X", "git tag v1",
    )  # fmt: skip
    assert world.pinfold("enable", "--yes", "--profile", "planner").returncode == 0
    snapshot = "find . -type f -exec cksum {} + | sort; find . | sort"
    before = out(world, snapshot)
    with Live(world) as live:
        assert "hello" in quietly(live, "git status -s; git log -p; git diff; cat README.md")
        for script in attempts:
            live.fails(script)
        assert live.may("read", "README.md") and not live.may("write", "README.md")
    assert out(world, snapshot) == before
    world.host("\n".join(attempts))


def policy(world, folder):
    return load(Place.find(folder, world.env))


def test_tickets_that_start_while_others_work_stay_tickets(world, main):
    first = start(world)
    with Live(world) as in_main:
        world.project = first
        with Live(world) as in_ticket:
            for live in (in_main, in_ticket):
                live.works("sleep 600 > /dev/null 2>&1 &")
            folders = [start(world, name) for name in ("PAY-2", "PAY-3")]
            assert in_ticket.run("git commit -qm a --allow-empty").notes == []
        assert in_main.run("true").notes == []
        in_main.fails("rm .git/worktrees/PAY-2/pinfold-ticket")
        forged = in_main.run("git worktree add -qd own; touch .git/worktrees/own/pinfold-ticket")
        assert "pinfold's name" in "".join(forged.notes)
    for folder in folders:
        assert (main / ".git/worktrees" / folder.name / "pinfold-ticket").exists()
        assert world.run("git branch stolen", cwd=folder).returncode
        assert world.run("git commit -qm a --allow-empty", cwd=folder).returncode == 0


def test_a_ticket_has_the_team_profile_until_it_is_finished(world, main):
    folder = start(world)
    (main / ".git/worktrees/PAY-1/pinfold-ticket").unlink()
    assert policy(world, folder).profile == "team" and policy(world, folder).enabled
    done = world.pinfold("run", "--profile", "default", "--", "true", cwd=folder)
    assert done.returncode and "always has the team profile" in done.stdout
    world.host(f"git worktree remove {folder}")
    assert world.pinfold("ticket", "finish", "PAY-1").returncode == 0
    world.host(f"git worktree add -qd {folder}")
    assert policy(world, folder).profile == "default"


def test_a_running_program_holds_up_what_would_harm_it(world, main):
    folders = Place.find(main, world.env).folders
    with temporary_folder(folders) as run:
        announce(run, str(main))
        assert "new .claude folder" in world.pinfold("ticket", "start", "PAY-1").stdout
    folder = start(world)
    with temporary_folder(folders) as run:
        announce(run, str(folder))
        assert "still running" in world.pinfold("ticket", "finish", "PAY-1").stdout
    assert world.pinfold("ticket", "finish", "PAY-1").returncode == 0


def test_finish_waits_for_claude_code(world, main):
    folder = start(world)
    trust(world.env, folder)
    with Claude(folder, world.env) as claude:
        claude.bash("true")
        assert "still running" in world.pinfold("ticket", "finish", "PAY-1").stdout


def test_secrets_around_the_ticket_are_hidden_and_no_grant_opens_them(world, main):
    world.write(".gitignore", "*.key\nnode_modules\n")
    world.host("git add -A; git commit -qm ignore; git worktree add -qd ../linked")
    hidden = [
        main / "a.key", "~/work/linked/b.key", "~/.env", "~/.env.local", "~/work/.envrc",
        "~/work/other/.env", "~/work/other/.env.production", "~/work/linked/a/b/.env",
    ]  # fmt: skip
    shown = [main / "node_modules/a", "~/.env.example", "~/work/other/.env.example", "~/notes"]
    for name in (*hidden, *shown):
        world.write(name)
    world.sandbox("user", credentials={"preset": "none"})  # Only the profile is left to hide them.
    assert world.run(f"cat {' '.join(map(str, hidden))}").stdout == SECRET * len(hidden)
    world.project = start(world)
    done = world.pinfold("allow", "read", main / "a.key", "--save")
    assert done.returncode and "team profile" in done.stdout
    world.sandbox("user", filesystem={"allowRead": ["~/.env"]})
    with Live(world) as live:
        for name in hidden:
            assert SECRET not in live.fails(f"cat {name}") and not live.may("read", name)
        for name in shown:
            assert live.works(f"cat {name}") == SECRET and live.may("read", name)


def test_a_ticket_reaches_an_address_only_if_it_is_listed(world, main):
    world.host("git remote set-url origin git@github.com:o/r")
    world.sandbox("user", network={"allowedDomains": ["192.0.2.2", "*"]})
    rules = policy(world, start(world)).network
    for host in ("192.0.2.1", "2001:db8::1", "api.githubcopilot.com"):
        assert not rules.decide(host, 443).allowed
        assert policy(world, main).network.decide(host, 443).allowed
    assert rules.decide("192.0.2.2", 443).allowed and rules.decide("example.test", 443).allowed
    assert "keeps the team profile" in rules.decide("github.com", 443).explain()


@pytest.mark.parametrize(
    ("profile", "question"),
    [
        ("offline", ("host", "code.test")),
        ("team", ("host", "code.test")),
        ("team", ("read", ".env")),
        ("planner", ("host", "code.test")),
        ("planner", ("write", "README.md")),
    ],
)
def test_a_profiles_refusal_names_a_fix_that_works(world, profile, question):
    world.host("git remote add origin https://code.test/r")
    world.sandbox(network={"allowedDomains": ["code.test"]})
    world.settings("local", {"pinfold": {"profile": profile}})
    fix = f"leave the {profile} profile, ask the user to run: pinfold enable --profile default"
    assert fix in world.pinfold("why", *question).stdout
    assert world.pinfold("enable", "--yes", "--profile", "default").returncode == 0
    assert "refused" not in world.pinfold("why", *question).stdout


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_finish_sees_an_edit_that_status_does_not(world, main, flag):
    folder = start(world)
    world.host(f"git update-index {flag} README.md; echo edit >> README.md", cwd=folder)
    assert "README.md" in world.pinfold("ticket", "finish", "PAY-1").stdout
    (folder / "README.md").write_text("hello\n")
    assert world.pinfold("ticket", "finish", "PAY-1").returncode == 0


@pytest.mark.parametrize("switch", ["-c ticket/PAY-1/fix", "--detach"])
def test_push_refuses_to_leave_work_behind(world, main, switch):
    folder = start(world)
    world.host(f"git switch -q {switch}; git commit -qm a --allow-empty", cwd=folder)
    done = world.pinfold("ticket", "push", "PAY-1")
    assert done.returncode and "git merge" in done.stdout
    assert f"refs/heads/{BRANCH}" not in refs(world, world.path("~/remote.git"))
    world.host(f"git switch -q {BRANCH}; git merge -q HEAD@{{1}}", cwd=folder)
    assert world.pinfold("ticket", "push", "PAY-1").returncode == 0


def test_push_finds_the_users_ssh_wrapper_and_not_the_tickets(world, main):
    folder = start(world)
    world.write("~/.local/bin/myssh", '#!/bin/sh\nexec sh -c "$2"').chmod(0o755)
    world.write(folder / "bin/myssh", "#!/bin/sh\nexit 1").chmod(0o755)
    world.host("git config core.sshCommand myssh; git config ssh.variant simple")
    world.host("git remote set-url origin code.test:$HOME/remote.git")
    path = f"{folder}/bin:{world.env['PATH']}"
    done = world.pinfold("ticket", "push", "PAY-1", env={"PATH": path})
    assert done.returncode == 0, done.stdout


def test_large_files_are_pushed_or_nothing_is(world, main):
    folder = start(world)
    world.write(folder / ".gitattributes", "*.bin filter=lfs -text\n")
    world.write(folder / "a.bin")
    if not shutil.which("git-lfs"):
        world.host("git add -A; git commit -qm a", cwd=folder)
        done = world.pinfold("ticket", "push", "PAY-1")
        assert done.returncode and "git-lfs is not on your PATH" in done.stdout
        return
    world.host("git lfs install --skip-repo; git remote set-url origin file://$HOME/remote.git")
    world.host("git add -A; git commit -qm a", cwd=folder)
    done = world.pinfold("ticket", "push", "PAY-1")
    assert done.returncode == 0, done.stdout
    assert out(world, "cat ~/remote.git/lfs/objects/*/*/*") == SECRET


def test_start_warns_of_a_filter_that_it_did_not_run(world, main):
    assert "Warning" not in world.pinfold("ticket", "start", "PAY-1").stdout
    world.host("git config filter.crypt.smudge cat")
    assert "filter=crypt" in world.pinfold("ticket", "start", "PAY-2").stdout
