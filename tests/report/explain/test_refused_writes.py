"""A refused write is explained from what the broker saw, whatever the command printed."""

import json
import sys

import pytest

from sandbox_core.report.explain.account import MAX_LOGGED
from tests.report.explain.test_explanations import told
from tests.support.live import Live, eventually
from tests.support.world import linux_only

pytestmark = linux_only


@pytest.fixture
def live(world):
    world.host("mkdir ~/reports")
    with Live(world) as session:
        yield session


def said(live, script):
    return live.ask("told", script)[0]


def logged(world):
    lines = world.pinfold("log", "--json", "--kind", "refusal").stdout.splitlines()
    return [json.loads(line)["subject"] for line in lines if line.startswith("{")]


def test_the_output_is_not_needed(world, live):
    scripts = {
        "a": "touch ~/reports/a 2>/dev/null",
        "b": "(mkdir ~/reports/b || seq 20) 2>&1 | tail -1",
        "c": "ln -s x ~/reports/c 2>&- || { echo could not save; exit 1; }",
        "d": "mv README.md ~/reports/d 2>/dev/null",
    }
    for name, script in scripts.items():
        text, given = live.ask("told", script)
        assert f"write ~/reports/{name}:" in text and "pinfold allow write ~/reports " in text
        assert given == [f"~/reports/{name}"]
    assert logged(world) == [f"~/reports/{name}" for name in scripts]
    assert said(live, "touch inside 2>/dev/null") == ""


def test_pinfold_run_explains_a_command_that_prints_nothing(world):
    assert "write ~/note:" in world.pinfold("run", "sh", "-c", "touch ~/note 2>&-; true").stdout


def test_the_name_that_was_refused_is_the_one_that_is_told(world, live):
    world.write("~/reports/old")
    assert "write ~/reports/old:" in said(live, "cd ~/reports; mv old $OLDPWD/new 2>&-")


def test_an_old_log_blames_nothing(world, live):
    world.write("log", f"touch: cannot touch '{world.home}/reports/a': Read-only file system")
    assert said(live, "cat log; false") == ""


def test_a_call_that_the_broker_does_not_make_is_explained_from_the_output(world, live):
    world.write("~/reports/old")
    assert "write ~/reports/old:" in said(live, "touch -c ~/reports/old")


def test_without_the_broker_the_output_still_explains(world):
    world.settings("user", {"pinfold": {"broker": False}})
    assert "allow write ~/note " in told(world, "touch ~/note")


def test_what_programs_write_in_passing_is_neither_told_nor_logged(world, live):
    world.write("~/lib/module.py", "")
    world.write("repl.sh", "echo ls >>~/.bash_history; touch ~/.python_history ~/.lesshst")
    world.host("git clone -q . ~/other; touch -d tomorrow ~/other/README.md")
    imports = f"cd ~/lib; {sys.executable} -c 'import module'"
    assert said(live, f"sh repl.sh 2>&-; git -C ~/other status; {imports}; false") == ""
    assert logged(world) == []
    assert "write ~/.bash_history:" in said(live, "sh repl.sh 2>&1 | head -1")
    assert "write ~/.lesshst:" in said(live, "touch ~/.lesshst 2>&-")


def test_a_flood_is_one_note_and_hides_no_other(world, live):
    text = said(live, "touch ~/reports/{1..500} ~/last 2>&-")
    assert text.count("pinfold: ") == 2 and "write ~/last:" in text
    assert len(logged(world)) <= MAX_LOGGED


def test_a_command_that_works_gets_a_note_once(live):
    lint = "touch ~/.usage; mktemp ~/.tool.1XXXXXX; echo 'Watchman crawl failed'"
    assert said(live, lint).count("pinfold: ") == 3
    assert live.ask("told", lint) == ["", []]
    assert said(live, f"{lint}; false").count("pinfold: ") == 3
    assert "write ~/reports/new:" in said(live, "touch ~/reports/new; true")


def test_so_does_a_refusal_of_the_judges_own_unless_the_command_saw_no_error(live):
    text, given = live.ask("told", "ln -s /tmp .git/link; true")
    assert text.count("pinfold: ") == 1 and given == ["~/work/app/.git/link"]
    assert said(live, "ln -s /tmp .git/link; true") == ""
    for _ in range(2):
        assert "refused" in said(live, "mkdir -p sub; echo gitdir: /tmp/elsewhere >sub/.git")


def test_a_jobs_refusal_between_commands_goes_to_the_next(world, live):
    live.works("(until [ -e go ]; do sleep .05; done; touch ~/late; touch done) >/dev/null 2>&1 &")
    world.write("go")
    eventually(world.path("done").exists)
    assert "write ~/late:" in said(live, "true")
