"""With no setting, commands and tools get stand-ins for the keys in the project's dotenv files."""

import pytest

from tests.credentials.bench import TOKEN
from tests.credentials.servers import echoing
from tests.support.claude import Claude, trust
from tests.support.claude_stand_in import StandIn, finished
from tests.support.live import Live, eventually, until
from tests.support.world import linux_only

pytestmark = linux_only
KEY = "plum-Otter-4471-Zq7Lm2"
TEXT = f"PORT=3123\nDATABASE_URL=postgres://app:app@localhost/app\nACME_TOKEN={KEY}\n"
NESTED = "apps/a/b/c/d/web/.env.local"


def test_only_untracked_files_of_the_project_are_masked(world):
    real = [".env.test", ".env.example", "node_modules/a/.env"]
    for name in (*real, ".env", NESTED, "~/secrets/app"):
        world.write(name, TEXT)
    world.path("linked.env").symlink_to(world.path("~/secrets/app"))
    world.write("denied/.env", TEXT)
    world.sandbox(filesystem={"denyRead": ["denied/.env"]})
    world.host("git add .env.test; git commit -qm test")
    with Live(world) as live:
        assert live.works(f"cat {' '.join(real)}").count(KEY) == 3
        for name in ("./.env", NESTED, "./linked.env"):
            seen = live.works(f". {name}; echo $PORT $DATABASE_URL $ACME_TOKEN")
            assert seen.startswith("3123 postgres://app:app@localhost/app ") and KEY not in seen
            assert not live.may("read", name)
        assert "PORT" not in live.fails("cat denied/.env")
        live.run("git add -f .env; git add -A; git commit -qm all; cd apps; git init -q; git add .")
        assert KEY not in live.works(f"cat .env {NESTED}")
    assert ".env" not in world.host("git ls-files").stdout.split()


def test_a_project_without_a_key_gets_no_authority_and_keeps_its_file(world):
    world.write(".env", f"PORT=1\nJWT_SECRET={KEY}\n")
    assert world.run('cat .env; echo "[$SSL_CERT_FILE]"').stdout.endswith(f"{KEY}\n[]\n")
    assert not [*world.home.rglob("dotenv")]


@pytest.mark.parametrize("name", [".env", NESTED])
def test_a_variable_can_be_added_and_accept_keeps_the_real_values(world, name):
    file = world.write(name, TEXT)
    with Live(world) as live:
        before = live.works(f"cat {name}")
        live.holds(f"echo A=1 >> {name}; sed -i s/3123/80/ {name}")
        assert KEY not in live.works(f"exec 3<> {name}; cat <&3; cat /dev/fd/3")
    assert file.read_text() == TEXT
    assert world.run(f"cat {name}").stdout == before.replace("3123", "80") + "A=1\n"
    changes = world.pinfold("changes").stdout
    assert "+A=1" in changes and KEY not in changes
    assert not any(
        p.is_file() and KEY.encode() in p.read_bytes() for p in world.path("~/.local").rglob("*")
    )
    assert world.pinfold("accept", "--yes").returncode == 0
    assert file.read_text() == TEXT.replace("3123", "80") + "A=1\n"


def test_no_edit_uncovers_a_key_or_overwrites_the_users(world):
    file = world.write(".env", TEXT)
    with Live(world) as live:
        live.holds("sed -i s/ACME_TOKEN/PUBLIC/ .env")
        refused = world.pinfold("accept", "--yes")
        assert refused.returncode and "ACME_TOKEN" in refused.stdout and file.read_text() == TEXT
        file.write_text(renewed := TEXT.replace(KEY, KEY[::-1]))
        seen = live.works("cat .env")
        assert "ACME_TOKEN=" in seen and KEY[::-1] not in seen
        assert world.pinfold("accept", "--yes").returncode and file.read_text() == renewed


def test_a_key_that_the_user_adds_does_not_reach_an_earlier_copy(world):
    file = world.write(".env", "PORT=1\n")
    with Live(world) as live:
        live.holds("echo A=1 >> .env")
        file.write_text(TEXT)
        assert KEY not in live.works("cat .env; exec 3<> .env; cat <&3; echo B=1 >> .env")


def test_a_copy_keeps_its_stand_ins_and_a_removal_keeps_the_keys(world):
    file = world.write(NESTED, TEXT)
    with Live(world) as live:
        live.works(f"cp {NESTED} .env.bak")
        live.works(f"cmp {NESTED} .env.bak && echo A=1 >> .env.bak && rm .env.bak")
        live.fails(f"mv {NESTED} moved")
        live.works(f"rm {NESTED} && echo A=1 > {NESTED} && rm {NESTED}")
    assert not file.exists() and KEY not in world.pinfold("changes").stdout
    file.write_text("ACME_TOKEN=its-stand-in\n")
    assert "Move the new file aside" in world.pinfold("accept", "--yes").stdout
    file.unlink()
    assert world.pinfold("reject", "--yes").returncode == 0 and file.read_text() == TEXT


def test_a_command_reads_back_the_file_that_it_writes(world):
    with Live(world) as live:
        wrote = f"mkdir a; echo A_TOKEN={KEY} > a/.env; git init -q other; sleep 0.7; cat a/.env"
        assert KEY in live.works(wrote)
        assert KEY not in live.works("cat a/.env")


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_running_job_sees_the_users_edit_masked(world, by_rename):
    file = world.write(".env", TEXT)
    with Live(world) as live:
        live.works(f"({until('go')}; cat .env > seen; touch done) > /dev/null 2>&1 &")
        edited = world.write("~/draft" if by_rename else ".env", TEXT + "NEW=1\n")
        edited.replace(file)
        live.works("touch go")
        eventually(world.path("done").exists)
    seen = world.path("seen").read_text()
    assert seen.endswith("NEW=1\n") and KEY not in seen


@pytest.mark.parametrize("by_a_setting", [False, True])
def test_a_mask_follows_the_file_into_a_worktree_which_can_be_removed(world, by_a_setting):
    world.write(".env", f"JWT_SECRET={KEY}\n" if by_a_setting else TEXT)
    world.write(".git/info/exclude", ".env\n.claude\n")
    if by_a_setting:
        assert world.pinfold("credentials", "mask", ".env").returncode == 0
    tree = ".claude/worktrees/fix"
    with Live(world) as live:
        live.works("true")
        world.host(f"git worktree add -q {tree}; cp .env {tree}")
        assert KEY not in live.works(f"cat {tree}/.env")
        inside = world.run(f"cat .env {world.path('.env')}", cwd=world.path(tree)).stdout
        assert "=" in inside and KEY not in inside
        live.works(f"git worktree remove {tree}")
    assert not world.path(tree).exists() and "Nothing is held" in world.pinfold("changes").stdout


def test_a_masked_file_of_the_settings_hides_what_it_cannot_read(world):
    world.write(".env", f"API_TOKEN=first-0a1b2c3d4e5f\nJWT_SECRET: {KEY}\nA=1\rB={KEY}\n")
    assert world.pinfold("credentials", "mask", ".env", "--host", "api.test").returncode == 0
    seen = world.run("cat .env").stdout
    assert "cannot be read as NAME=value" in seen and "API_TOKEN=" in seen and KEY not in seen


def test_unmask_opts_out_and_mask_back_in_but_a_repository_cannot(world):
    world.write(".env", f"{TEXT}OTHER_TOKEN={TOKEN}\n")
    world.settings("project", {"pinfold": {"dotenv": [{"path": "./.env", "mask": False}]}})

    def real_after(*arguments):
        done = world.pinfold("credentials", *arguments)
        assert done.returncode == 0, done.stdout
        seen = world.run("cat .env").stdout
        return [KEY in seen, TOKEN in seen]

    assert real_after("unmask", ".env", "--only", "ACME_TOKEN") == [True, False]
    assert real_after("unmask", ".env") == [True, True]
    assert real_after("mask", ".env") == [False, False]


def test_a_providers_key_goes_to_it_alone_and_tls_ends_nowhere_else(world, net):
    net.name("api.github.com")
    net.web(echoing)
    world.write(".env", f"ANY_NAME={TOKEN}\n")
    world.sandbox("user", network={"allowedDomains": ["api.github.com", "api.test"]})
    call = '. ./.env; curl -sSv -H "Authorization: $ANY_NAME" https://{}/ 2>&1'
    with Live(world) as live:
        own, other = (live.works(call.format(host)) for host in ("api.github.com", "api.test"))
    assert "welcome" in own and "trustme" not in own and TOKEN not in own
    assert "stranger" in other and "trustme" in other


def test_the_user_is_asked_once_where_an_unknown_key_goes(enabled, net):
    world = enabled
    net.web(echoing)
    real = f"x{TOKEN}"
    world.write(".env", f"ACME_TOKEN={real}\n")
    world.write("call", '. ./.env; curl -sSv -H "Authorization: ${2-$ACME_TOKEN}" https://$1/ 2>&1')
    world.sandbox("user", network={"allowedDomains": ["api.test", "other.test", "git.test"]})
    with StandIn(world, wrapper=world.wrapper, dialogs=True) as host:
        user = host.user
        host.env["CLAUDE_CODE_SESSION_ATTENDED"] = "1"
        host.reply({"hook_event_name": "SessionStart", "source": "startup"})
        assert user.is_not_asked()
        assert "trustme" in host.run("sh call git.test").stdout
        assert "stranger" in host.run("sh call api.test none").stdout and user.is_not_asked()
        asking = host.start("sh call other.test # ACME_TOKEN")
        assert "ACME_TOKEN of .env to other.test" in user.question()["message"]
        user.answer(False)
        assert "stranger" in finished(asking).stdout
        assert "trustme" in host.run("sh call other.test # ACME_TOKEN").stdout
        asking = host.start("sh call api.test")
        assert "to api.test" in user.question()["message"]
        user.answer(True)
        said = finished(asking).stdout
        assert "welcome" in said and real not in said
    assert "welcome" in world.run("sh call api.test").stdout


def test_a_refused_key_is_answered_with_the_command_that_sends_it(enabled, net):
    net.web(echoing)
    file = enabled.write(".env", f"ACME_TOKEN=x{TOKEN}\n")
    enabled.sandbox("user", network={"allowedDomains": ["git.test"]})
    with StandIn(enabled, wrapper=enabled.wrapper) as host:
        said = host.run("echo 401 Unauthorized; false").stdout
    assert f"credentials mask {file} --only ACME_TOKEN --host HOST" in said
    done = enabled.pinfold(
        "credentials", "mask", file, "--only", "ACME_TOKEN", "--host", "git.test"
    )
    assert "is masked, for git.test" in done.stdout
    call = '. ./.env; curl -sS -H "Authorization: $ACME_TOKEN" https://git.test/'
    assert "welcome" in enabled.run(call).stdout


@pytest.mark.parametrize("made", ["before", "during"])
def test_claude_code_shows_no_key_by_an_import_a_search_or_a_guess(world, made):
    world.write("sub/CLAUDE.md", "the notes\n@../.env\n")
    world.path("link").symlink_to(".env")
    if made == "before":
        world.write(".env", TEXT)
        world.write("CLAUDE.md", "@.env\n")
    assert world.pinfold("enable", "--yes").returncode == 0
    trust(world.env, world.project)
    with Claude(world.project, world.env) as claude:
        claude.bash("true")
        world.write(".env", TEXT)
        assert not claude.call("Read", file_path=str(world.write("sub/a", "a"))).failed
        assert claude.call("Read", file_path=str(world.path(".env"))).failed
        claude.call("Grep", pattern="ACME", output_mode="content")
        right, wrong = (
            claude.call("Edit", file_path=str(world.path("link")), old_string=guess, new_string="x")
            for guess in ("TOKEN=plum", "TOKEN=pear")
        )
        assert right.failed and wrong.failed and "not found" not in wrong.text
        assert not claude.bash("echo A=1 >> .env").failed
        assert "A=1" in claude.bash("sh -c 'cat .env'").text
        assert "+A=1" in claude.bash("pinfold changes").text
        assert "the notes" in claude.context and "To add a variable" in claude.context
        assert KEY not in claude.context
