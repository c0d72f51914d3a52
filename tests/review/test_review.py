"""`pinfold review`, on what real commands did."""

import json
import sys
import time

import pexpect
import pytest

from sandbox_core.host.place import Place
from sandbox_core.report.audit.scrub import scrub_source
from sandbox_core.report.waiting import WaitingList, Wish
from tests.cli.test_log import FETCH, log_file
from tests.credentials.bench import TOKEN
from tests.credentials.servers import echoing
from tests.support.claude import BYPASS, Claude
from tests.support.live import Live
from tests.support.undoing import store, undo, with_and_without_broker
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only


def review(world, *options):
    done = world.pinfold("review", *options)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout) if "--json" in options else done.stdout


def changes(world, *options):
    return {each["path"]: each["change"] for each in review(world, "--json", *options)["files"]}


def commit(world, **files):
    for name, text in files.items():
        world.write(name, text)
    world.host("git add -A; git commit -qm Start")


def test_with_no_session_it_says_so(world):
    assert "Nothing is logged" in review(world)
    assert review(world, "--json")["files"] == []


def test_the_net_change_leaves_out_the_users_edits_and_what_came_and_went(world):
    commit(world, app="one\n", same="same\n", old="moved\n", mine="mine\n", both="a\nb\n")
    with Live(world) as live:
        live.works("echo two >>app; echo x >same; touch passing; mv old new; echo 1 >log")
        world.host("echo users >>mine; echo users >>log")
        live.works("echo same >same; rm passing; echo three >>app; echo 2 >>log; echo c >>both")
        live.works("echo regret >regret")
    undo(world)
    world.write("both", "users\nb\nc\n")
    assert changes(world) == {
        "app": "changed",
        "both": "changed",
        "log": "added",
        "new": "added",
        "old": "removed",
    }
    diff = review(world, "--diff")
    assert "+++ b/app\n@@ -1 +1,3 @@\n one\n+two\n+three\n" in diff
    assert "+1\n" in diff and "+2\n" in diff and "+moved\n" in diff and "+users" not in diff
    assert "+++ b/both\n@@ -1,2 +1,3 @@\n a\n b\n+c\n" in diff
    world.write("new", "users\n")
    assert "+++ b/new\n(It was changed outside the session afterwards" in review(world, "--diff")


def test_dependencies_are_only_counted_and_a_large_folder_is_renamed_whole(world):
    world.host("mkdir -p node_modules/a big; touch node_modules/a/{1,2}; cd big; touch $(seq 300)")
    world.run("rm -r node_modules/a; echo new >big/new; mv big moved")
    assert changes(world) == {"big/": "removed", "moved/": "added", "moved/new": "added"}
    assert "Not listed: 2 changed or removed in node_modules." in review(world)
    assert "+++ b/moved/new\n@@ -0,0 +1 @@\n+new\n" in review(world, "--diff")


def test_commits_and_branches_are_the_sessions_own(world):
    commit(world, app="one\n")
    world.host("git branch stale")
    with Live(world) as live:
        live.works("git switch -qc topic; git commit -qm Draft --allow-empty")
        live.works("git commit -q --amend -m 'Add a line' --allow-empty; git branch -qD stale")
        world.host("git commit -qm Mine --allow-empty")
        live.works("git commit -qm 'Add another' --allow-empty")
    found = review(world, "--json")
    assert [each["subject"] for each in found["commits"]] == ["Add a line", "Add another"]
    assert found["commits"][1]["id"] == world.host("git rev-parse HEAD").stdout.strip()
    branches = {each["name"]: each["change"] for each in found["branches"]}
    assert branches == {"stale": "deleted", "topic": "created"} and found["files"] == []


def test_what_needs_the_user_comes_first_and_its_commands_settle_it(world):
    commit(world, tracked="in git\n", committed="in git too\n")
    world.write("notes", "only copy\n")
    WaitingList(Place.find(world.project, world.env)).add(Wish("run make"), "run make")
    with Live(world) as live:
        live.run("rm notes tracked committed; echo {} >.mcp.json; echo new >new")
        live.run(f"git commit -qm Tidy committed; {FETCH.format('shut.test')}")
        text, found = review(world), review(world, "--json")
        order = ("run make", ".mcp.json", "cannot restore", "Files:", "Tidy", "reach shut.test")
        assert sorted(order, key=text.index) == [*order]
        assert [each["paths"] for each in found["removals"]] == [["notes"]]
        for key in ("held", "removals"):
            (item,) = found[key]
            assert item["settle"][0] in text
            world.host(f"{item['settle'][0]} --yes")
    found = review(world, "--json")
    assert found["held"] == found["removals"] == []
    assert world.path("notes").exists() and world.path(".mcp.json").read_text() == "{}\n"


def test_it_says_where_a_key_of_a_dotenv_file_went_and_never_shows_the_key(world, net):
    net.name("api.github.com")
    net.web(echoing)
    world.sandbox(network={"allowedDomains": ["api.github.com"]})
    world.write(".env", f"GITHUB_TOKEN={TOKEN}\n")
    call = 'curl -sS -H "Authorization: $GITHUB_TOKEN" https://api.github.com/'
    assert "welcome" in world.run(f". ./.env; {call}; echo A=1 >>.env").stdout
    assert ".env#GITHUB_TOKEN went to api.github.com" in review(world)
    assert world.pinfold("accept", "--yes").returncode == 0
    review(world, "--since", "1h", "--html", "page.html")
    assert TOKEN not in review(world, "--diff") + world.path("page.html").read_text()


def test_a_terminal_is_offered_each_item_and_gets_the_diff_in_a_pager(world):
    def spawn(*options):
        argv, env = [*PINFOLD, "review", *options], {**world.env, "PAGER": "sed s/^/paged:/"}
        return pexpect.spawn(argv[0], argv[1:], cwd=world.project, env=env, encoding="utf-8")

    world.run("echo x >.envrc; echo {} >.mcp.json; echo new >new")
    with spawn() as terminal:
        for question, answer in (("one by one", "y"), (".envrc", "0"), (".mcp.json", "1")):
            terminal.expect_exact(question)
            terminal.expect(r"\]: ")
            terminal.sendline(answer)
        terminal.expect_exact("Go ahead?")
        terminal.sendline("y")
        terminal.expect(pexpect.EOF)
    assert [each["path"] for each in review(world, "--json")["held"]] == [".envrc"]
    with spawn("--diff") as terminal:
        terminal.expect(r"paged:.*\+new")


def test_a_session_is_chosen_by_id_or_by_time_and_damage_is_an_error(world):
    world.run("touch first")
    earlier = review(world, "--json")["session"]
    world.run("touch second")
    assert [*changes(world)] == ["second"]
    assert [*changes(world, "--session", earlier[:8])] == ["first"]
    assert [*changes(world, "--since", "1h")] == ["first", "second"]
    unknown = world.pinfold("review", "--session", "nonsense")
    assert unknown.returncode == 2 and "no session has the id nonsense" in unknown.stdout

    max((store(world) / "records").iterdir()).write_text("rubbish")
    with log_file(world).open("a") as file:
        file.write('{"v": 1, "ti')
    damaged = world.pinfold("review")
    assert damaged.returncode == 2 and "1 call" in damaged.stdout
    assert damaged.stdout.count("is damaged") == 2 and "Traceback" not in damaged.stdout
    log_file(world).write_text("rubbish\n")
    assert "is damaged" in world.pinfold("review").stdout


def test_much_fits_one_screen_and_a_commands_text_stays_text(world):
    hosts = "; ".join(FETCH.format(f"host{n}.test") for n in range(6))
    world.run(
        f"touch $(seq 200); {hosts}; mkdir .vscode; touch .vscode/{{a,b}} .envrc; "
        "printf 'a\\033[2Jb\\n\\n\\n' >$'x\\e]0;\\ny'; "
        "for n in $(seq 25); do git commit -qm $'\\e[31m'$n --allow-empty; done"
    )
    text = review(world)
    assert len(text.splitlines()) <= 40 and "of 201)" in text and "x\\x1b]0;\\ny" in text
    diff = review(world, "--diff")
    assert "\x1b" not in text + diff and "+a\\x1b[2Jb" in diff


@with_and_without_broker
def test_no_secret_and_no_hidden_file_is_in_a_diff_or_on_the_page(world, broker):
    secrets = ("plain blue meadow", "local-password", "written by a command", "hunter2hunter2")
    world.env["DB_PASSWORD"] = secrets[0]
    world.write("config.py", f"a = '{secrets[0]}'\npassword = '{secrets[3]}'\n")
    world.write("service.env", f"DB={secrets[1]}\n")
    world.run(
        "echo 'token = read_token()' >>config.py; mv service.env renamed.txt; "
        "printf 'written by a %s' command >private.txt"
    )
    assert secrets[2] in review(world, "--diff")
    world.sandbox(filesystem={"denyRead": [str(world.path("private.txt"))]})
    review(world, "--html", "page.html")
    for text in (review(world, "--diff"), world.path("page.html").read_text()):
        assert "read_token()" in text and "private.txt" in text
        assert [secret for secret in secrets if secret in text] == []


def test_what_was_once_a_dotenv_file_stays_hidden_through_later_calls(world):
    for name in "abc":
        world.write(f"{name}.env", "DB=local-words\n")
    with Live(world) as live:
        live.works("mv a.env moved; mv b.env grown; mv c.env removed")
        live.works("mv moved again; echo more >>grown; rm removed")
    review(world, "--html", "page.html")
    assert "local-words" not in review(world, "--diff") + world.path("page.html").read_text()


@pytest.mark.parametrize(
    ("text", "stays"),
    [
        ("token = read_token(request)", True),
        ("password: str = form.password", True),
        ("parseHttp2ResponseHeadersQuickly(x)", True),
        ('"api_key": "${API_KEY}"', True),
        ("uses: checkout@" + "0123456789abcdef" * 2, True),
        ('HEADER = "-----BEGIN PRIVATE KEY-----"\nrun(command)', True),
        ("-----BEGIN PRIVATE KEY-----\n" + "a" * 64 + "\nno end", False),
        ('"api_key": "made-up-words"', False),
        ('password: str = "made-up-words"', False),
        ('config["password"]\t=  "made-up-words"', False),
        ('PASSWORD="pa$$word"', False),
        ('"Authorization": "Basic bWU6aG9yc2U="', False),
        ("DB_PASSWORD=horse4battery", False),
        ("DB_PASSWORD=Sup3r!Horse#9", False),
        ("DB_PASSWORD=$PASSWORD_2", True),
        ("url = 'postgres://app:horse@db/app'", False),
        ("x = 'q7Xk2LmZ9pWd4RtY8vBn3HsJ'", False),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", False),
    ],
)
def test_scrubbing_a_file_spares_its_code(text, stays):
    assert (scrub_source(text) == text) == stays


def test_a_secret_with_an_equals_sign_is_not_taken_for_a_type():
    assert scrub_source("password: horse4battery=staple4correct") == "password: [redacted]"


def test_scrubbing_a_file_takes_linear_time():
    began = time.process_time()
    scrub_source("eyJ-" * 25_000)
    assert time.process_time() - began < 1


def test_the_page_is_never_written_through_a_link(world):
    target = world.write("~/target", "mine")
    world.run(f"ln -s {target} page.html")
    done = world.pinfold("review", "--html", "page.html")
    assert done.returncode == 2 and "is a link" in done.stdout and target.read_text() == "mine"


def test_the_other_verbs_load_no_template_library(world):
    code = "import sys, sandbox_core.cli.review; print({'jinja2', 'pygments'} & {*sys.modules})"
    assert world.call([sys.executable, "-c", code]).stdout == "set()\n"


def test_in_claude_code_it_has_edits_jobs_and_what_ran_outside(enabled):
    enabled.sandbox(excludedCommands=["uname *"])
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        claude.call("Write", file_path=str(enabled.path("guide.md")), content="one\n")
        claude.bash("uname -a")
        claude.bash("sleep 100 >/dev/null 2>&1 &")
        assert "+one" in claude.bash("pinfold review --diff").text
        assert claude.bash("pinfold review --html ~/page.html").failed
        claude.slash("/pinfold:review")
        claude.bash("true")
        for words in ("guide.md", "Ran outside the sandbox", "pinfold jobs stop"):
            assert words in claude.context
    assert not enabled.path("~/page.html").exists()


def test_a_small_change_to_a_long_file_is_a_small_diff(world):
    world.host("seq 9000 >long")
    world.run("sed -i '2s/$/a/; 8000s/$/b/' long")
    diff = review(world, "--diff")
    assert "@@ -7997,7 +7997,7 @@\n 7997\n" in diff and len(diff.splitlines()) < 20


def test_a_change_to_text_in_another_encoding_is_shown(world):
    world.path("latin").write_bytes(b"caf\xe9\n")
    world.run(r"printf 'caf\xe8\n' >latin")
    assert "-caf\\xe9\n+caf\\xe8\n" in review(world, "--diff")
