"""Where a hook or a server of the user's runs, judged by its line and its scripts."""

import sys

import pytest

from sandbox_core.claude.extensions import placement
from sandbox_core.config.loader import load
from sandbox_core.host.place import Place

SCRIPTS = {
    "notify.sh": 'input=$(cat)\ndir=$(echo "$input" | jq -r .cwd)\ncd "$dir"\ngit branch >> ~/log',
    "outer.sh": 'here="$(cd "$(dirname "$0")" && pwd)"\n"$here/inner.sh"',
    "inner.sh": '#!/bin/bash\nroot=${CLAUDE_PROJECT_DIR:-.}\nif true; then "$root/check"; fi',
    "calm.sh": 'here="$(cd "$(dirname "$0")" && pwd)"\n. "$here/notify.sh"; . "$0"',
    "top.sh": 'top=$(git rev-parse --show-toplevel)\nsource "$top/env.sh"',
    "format.py": "import subprocess\nsubprocess.run(['npx', 'prettier', '--write', path])",
    "tests.py": "import subprocess\ncmd = [sys.executable, '-m', 'pytest']\nsubprocess.run(cmd)",
    "guard.py": "import re\nBLOCKED = ['npm', 'make']",
    "say.py": "import subprocess\nsubprocess.run(['notify-send', 'make it so'])",
    "lint.js": "require('child_process').execSync(`npm run lint ${file}`)",
    "config.js": "require(process.cwd() + '/hook.config.js')",
}
CONFINED = [
    "sh scripts/lint.sh",
    "./lint",
    '"$CLAUDE_PROJECT_DIR"/lint',
    "node .claude/hooks/x.js",
    "bash /tmp/made-by-a-command.sh",
    "sh ~/link/lint.sh",
    "make -s lint",
    "/usr/bin/make",
    "cd ~/h && make -C $CLAUDE_PROJECT_DIR",
    "(cd ~/h; true); make",
    "npx prettier --write .",
    "npx -y eslint@9 .",
    "npx local-tool",
    "npx -y tsx server.ts",
    "jq -r .tool_input.file_path | xargs -I {} ruff format {}",
    "env A=1 timeout 5 ./gradlew check",
    "find . -name x -exec sh lint.sh ';'",
    "bash -lc 'go vet ./...'",
    "mvn -q verify",
    "python3 -m server",
    "python3 -u -m pytest",
    "uv run server.py",
    "uvx --from . srv",
    "java -jar target/server.jar",
    "java -cp build Main",
    "node -e \"require('./x')\"",
    "node --require ./x ~/h/plain.js",
    "awk -f report.awk",
    "cat lint.sh | sh",
    'eval "$(cat env.sh)"',
    "only-in-the-venv",
    "PATH=node_modules/.bin:$PATH tool",
    "unknown --config tool.config.js",
    "unknown -- node server.js",
    "sh ~/h/outer.sh",
    "sh ~/h/top.sh",
    "python3 ~/h/format.py",
    "python3 ~/h/tests.py",
    "node ~/h/lint.js",
    "node ~/h/config.js",
]
OUTSIDE = [
    "touch ~/notified",
    "echo 'make lint' >> log.txt",
    "command -v prettier",
    "git add -A; git commit -m checkpoint",
    "sh ~/h/notify.sh",
    "sh ~/h/calm.sh",
    "python3 ~/h/guard.py",
    "python3 ~/h/say.py",
    "node -e \"require('fs')\"",
    "cd ~/h && npm start",
    "uv --directory ~/h run server.py",
    "pinfold run -- sh lint.sh",
    "not-installed lint",
]
# What becomes of each as a hook, and as a server.
DIFFERENT = [
    ("unknown lint", "moved", "outside"),
    ("unknown .", "confined", "outside"),
    ("git status | unknown", "confined", "outside"),
    ("uvx some-server", "moved", "outside"),
    ("npx -y local-tool .", "confined", "moved"),
    ("npx -y @scope/server@1", "moved", "moved"),
    ("bunx some-server .", "confined", "confined"),
    ("uv run ~/h/guard.py", "moved", "moved"),
    # Before 3.11, nothing but another folder keeps Python from importing from the project.
    ("python3 -m json.tool", *["outside" if sys.version_info >= (3, 11) else "moved"] * 2),
]


@pytest.fixture
def placed(world):
    for name, text in SCRIPTS.items():
        world.write(f"~/h/{name}", text).chmod(0o755)
    for name in ("~/bin/unknown", ".venv/bin/only-in-the-venv", "node_modules/.bin/local-tool"):
        world.write(name, "\x7fELF").chmod(0o755)
    world.path("~/link").symlink_to(world.project)
    path = f"{world.path('.venv/bin')}:{world.path('~/bin')}:{world.env['PATH']}"
    environ = {**world.env, "PATH": path, "CLAUDE_PROJECT_DIR": str(world.project)}
    place = Place.find(world.project, environ)
    policy = load(place)

    def placed(line, **kind):
        where = placement.by_its_code(line, environ, place.start, place, policy, **kind)
        return "confined" if where.confined_since else "moved" if where.facts.loader else "outside"

    return placed


@pytest.mark.parametrize("is_server", [False, True])
def test_what_runs_the_projects_code_is_confined_and_the_rest_is_not(placed, is_server):
    expected = dict.fromkeys(CONFINED, "confined") | dict.fromkeys(OUTSIDE, "outside")
    found = {line: placed(line, is_server=is_server) for line in expected}
    assert {line: where for line, where in found.items() if where != expected[line]} == {}


def test_a_program_that_may_load_code_is_kept_from_the_projects_folder(placed):
    found = [(line, placed(line), placed(line, is_server=True)) for line, _, _ in DIFFERENT]
    assert found == DIFFERENT


def test_a_commit_is_confined_where_it_would_run_the_repositorys_hooks(placed, world):
    world.write(".git/hooks/pre-commit", "npm test")
    assert (placed("git commit -m x"), placed("git status")) == ("confined", "outside")


@pytest.mark.parametrize("line", ["", "'", "a=", "env " * 5000 + "x", "python3 -m", "npx", "sh -c"])
def test_an_odd_line_is_placed_without_an_error(placed, line):
    assert placed(line) in ("confined", "moved", "outside")
