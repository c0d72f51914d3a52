"""A result blames the sandbox for what it refused, and for nothing else."""

import shutil
import socket
import sys

import pytest

from sandbox_core.report.explain.account import MAX_SHOWN
from tests.support.world import SECRET, linux_only

PYTHON = f"{sys.executable} -Ic"


def told(world, script, **options):
    """What pinfold added to the output."""
    return "".join(world.run(script, **options).stdout.partition("pinfold: ")[1:])


@pytest.mark.parametrize(
    "script",
    [
        "touch ~/reports/q4.csv",
        "echo x >~/reports/q4.csv",
        "echo x >../../reports/q4.csv",
        "sh -c 'echo x >~/reports/q4.csv'",
        "zsh -c 'echo x >~/reports/q4.csv'",
        "cp README.md ~/reports/q4.csv",
        "mv README.md ~/reports/q4.csv 2>&1 | cat",
        "echo x | tee ~/reports/'q4.csv'",
        f"""{PYTHON} 'import sys; open(sys.argv[1], "w")' ~/reports/q4.csv""",
        "node -e 'fs.writeFileSync(process.argv[1], `x`)' ~/reports/q4.csv",
    ],
)
def test_a_refused_write_gets_the_narrowest_fix(world, script):
    shutil.which(script.split()[0]) or pytest.skip("needs that program")
    world.host("mkdir ~/reports")
    assert told(world, script) == (
        "pinfold: refused to write ~/reports/q4.csv: it is outside the writable folders.\n"
        "  To allow it, run: pinfold allow write ~/reports --save\n"
        '  To keep it, add "~/reports" to sandbox.filesystem.allowWrite.\n'
    )


def test_a_shared_folder_is_never_suggested_whole(world):
    world.host("mkdir ~/.config")
    assert "allow write ~/.config/tool " in told(world, "mkdir -p ~/.config/tool/cache")
    assert "allow write ~/'a b.txt' " in told(world, "echo x >~/'a b.txt'")


def test_a_denial_names_its_rule_and_file(world):
    world.write("conf/site.key")
    world.write("prod.json")
    world.sandbox(filesystem={"denyRead": ["**/*.key"], "denyWrite": ["prod.json"]})
    file = world.path(".claude/settings.local.json")
    assert f'"**/*.key" in sandbox.filesystem.denyRead ({file})' in told(world, "cat conf/site.key")
    assert "sandbox.filesystem.denyWrite" in told(world, "rm prod.json")
    assert "**/*.key" in told(world, "mv conf other")


@pytest.mark.parametrize(
    "script",
    [
        "cat missing ~/missing sub/.env ~/.aws/config",
        "touch mine; chmod 000 mine; cat mine",
        "mkdir shut; chmod 500 shut; touch shut/x",
        "echo 'true' >job; ./job",
        "echo 'error: Permission denied'; echo 'cannot write out: Read-only file system'; exit 1",
        "curl -sS --noproxy '*' http://localhost:1/",
        "echo $EDITOR; false",
    ],
)
def test_an_ordinary_failure_gets_no_blame(world, script):
    world.sandbox(filesystem={"denyRead": ["**/.env"]})
    assert told(world, script, env={"EDITOR": "vi"}) == ""


def test_ignored_violations_are_silent_and_still_refused(world):
    world.sandbox(ignoreViolations={"touch": ["~/noise"]})
    assert told(world, "touch ~/noise") == "" and not world.path("~/noise").exists()
    assert "refused" in told(world, "touch ~/other")


@linux_only
def test_a_service_and_a_socket_of_the_host_are_named(world):
    path = world.path("~/agent.sock")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(path))
        agent.listen()
        port = server.getsockname()[1]
        assert f"allow host localhost:{port}" in told(world, f"curl -sS http://localhost:{port}/")
        said = told(world, "ssh-add -l", env={"SSH_AUTH_SOCK": str(path)})
        assert "pinfold allow socket ~/agent.sock" in said


def test_a_hidden_variable_is_named_without_its_value(world):
    said = told(world, ': "${API_TOKEN:?}"', env={"API_TOKEN": SECRET})
    assert "pinfold credentials mask API_TOKEN" in said and SECRET not in said


@pytest.mark.parametrize(
    ("output", "hint"),
    [
        ("jest-haste-map: Watchman crawl failed. Retrying once", "jest --no-watchman"),
        ("permission denied while trying to connect to the Docker daemon socket", "Docker's"),
    ],
)
def test_known_failures_get_their_hint(world, output, hint):
    assert hint in told(world, f"echo '{output}'; false")
    assert "pinfold" not in world.pinfold("run", "echo", output).stdout


def test_a_files_name_cannot_drive_the_terminal(world):
    said = told(world, r"echo x >~/$'a\e[2J'; sh -c 'echo x >$1' - ~/$'b\e[2J'")
    assert "refused" in said and "\x1b" not in said


def test_a_path_is_read_from_where_the_line_went(world):
    world.settings("user", {"pinfold": {"broker": False}})  # which knows the path
    assert "write ~/work/x:" in told(world, "mkdir sub && cd sub && touch ../../x")
    assert told(world, 'cd "$(dirname ~/x)" && touch ../x') == ""


@linux_only
def test_a_wildcard_opening_says_why_a_new_file_fails(world):
    world.write("~/out/old.log")
    world.sandbox(filesystem={"allowWrite": ["~/out/*.log"]})
    assert told(world, "echo x >~/out/old.log") == ""
    assert "allow write ~/out " in told(world, "echo x >~/out/new.log")


def test_a_merge_that_stops_at_a_protected_file_says_so(world):
    world.write("prod.json", "1")
    world.host("git add -A; git commit -qm one; git switch -qc other; echo 2 >prod.json")
    world.host("git commit -qam two; git switch -q main")
    world.sandbox(filesystem={"denyWrite": ["prod.json"]})
    assert "git stopped part-way" in told(world, "git merge other")


@linux_only
def test_a_listed_folder_that_is_missing_is_made_by_allow(world):
    world.sandbox(filesystem={"allowWrite": ["~/out"]})
    said = world.run("mkdir ~/out").stdout
    assert "made outside" in said and "pinfold allow write ~/out " in said
    assert world.pinfold("allow", "write", world.path("~/out")).returncode == 0
    assert world.run("touch ~/out/file").returncode == 0


@linux_only
def test_a_new_name_under_a_wildcard_never_opens_the_home(world):
    world.sandbox(filesystem={"allowWrite": ["~/*.log"]})
    assert "pinfold allow write ~/a.log " in told(world, "touch ~/a.log")


@linux_only
@pytest.mark.parametrize("name", ["key.pem", "my key.pem"])
def test_words_before_a_name_are_no_part_of_it(world, name):
    world.write(name)
    world.sandbox(filesystem={"denyRead": ["**/*.pem"]})
    assert f"refused to write ~/work/app/{name}:" in told(world, "git clean -fdx")


@linux_only
@pytest.mark.parametrize(("more", "words"), [(1, "1 more refusal is"), (2, "2 more refusals are")])
def test_the_rest_are_counted(world, more, words):
    assert words in told(world, f"touch ~/file{{1..{MAX_SHOWN + more}}}")
