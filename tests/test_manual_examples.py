"""The manual's examples work: its settings load, and its commands run in a throwaway home."""

import json
import re
import subprocess

import pytest

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from tests.support.claude_stand_in import StandIn
from tests.support.manual import ROOT, blocks, numbered, scripts
from tests.support.world import SECRET, linux_only

SETTINGS = numbered(lambda page: blocks(page, "json"))
SCRIPTS = numbered(scripts)
# These lines are run, and the rest only parsed. Doctor takes a minute and has its own tests, and
# `why` would look up the example's host on the real network.
RUNS = re.compile(r"(\w+=\S+\s+)*(pinfold(?! doctor| why host| why request)|git) ")
ASKS_FIRST = re.compile(r"^pinfold (configure|undo|redo|accept|reject)\b")
SAMPLE_ID = "3f9c02ab"
TOKEN = "Zq81kTn4Vb7xLw20PdYc5Hs9"
# What a command does before an example, so that the example has something to act on.
WORK = {
    re.compile(r"pinfold undo"): "echo more >>src/app.py; echo more >>data/app.db",
    re.compile(r"pinfold (review|log|suggest)"): "echo more >>src/app.py; ! touch ~/outside",
    re.compile(r"pinfold (changes|accept|reject)"): "date +%N | tee .vscode/tasks.json .envrc",
}


def furnish(world):
    """The files, variables and programs that the examples take for granted."""
    world.write("src/app.py", "print()\n")
    world.write("data/app.db", "rows\n")
    world.write(".vscode/tasks.json", "{}\n")
    world.write(".env", f"ACME_TOKEN={TOKEN}\nDATABASE_URL=postgres://a:{SECRET}@db.example/a\n")
    world.write("~/.netrc", f"machine git.example.com login dev password {SECRET}\n")
    world.write("~/.config/tool/settings", "colour\n")
    world.path("~/notes").mkdir()
    world.path("~/reports").mkdir()
    for program in ("claude", "codex", "npm"):
        world.write(f"~/.local/bin/{program}", "#!/bin/sh\n").chmod(0o755)
    world.host("git init -q --bare ~/origin.git; git remote add origin ~/origin.git")
    world.env |= {"API_TOKEN": TOKEN, "GH_TOKEN": f"ghp_{TOKEN}"}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_load_with_no_problem(world, name):
    furnish(world)
    world.settings("user", json.loads(SETTINGS[name]))
    assert load(Place.find(world.project, world.env)).problems == ()


def test_wrong_settings_would_be_noticed(world):
    world.settings("user", {"sandbox": {"network": {"allowedDomain": ["api.example.com"]}}})
    assert load(Place.find(world.project, world.env)).problems


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_are_shell_and_the_projects_programs_exist(name):
    script = "\n".join(SCRIPTS[name])
    subprocess.run(["bash", "-nc", script], check=True)
    named = re.findall(r"(?<![\w/.-])(\./install\.sh|tests/[\w/.]+|\.ci/\w+)", script)
    named += [f"benchmarks/{each}.py" for each in re.findall(r"benchmarks\.(\w+)", script)]
    assert [path for path in named if not (ROOT / path).exists()] == []


@linux_only
@pytest.mark.parametrize("name", [name for name in SCRIPTS if any(map(RUNS.match, SCRIPTS[name]))])
def test_commands_succeed(enabled, name):
    furnish(enabled)
    with StandIn(enabled) as session:
        for line in filter(RUNS.match, SCRIPTS[name]):
            if line.startswith("pinfold allow") and "--save" not in line:
                session.run("true")  # Such a grant needs a session that is running.
            for verbs, work in WORK.items():
                if verbs.match(line):
                    assert enabled.run(work).returncode == 0
            if SAMPLE_ID in line:
                calls = json.loads(enabled.pinfold("undo", "--list", "--json").stdout)["calls"]
                line = line.replace(SAMPLE_ID, calls[0]["id"])
            if "--list" not in line:
                line = ASKS_FIRST.sub(r"\g<0> --yes", line)
            done = enabled.call(["bash", "-c", line])
            assert done.returncode == 0, f"{line}\n{done.stdout}"
