"""Whichever of pinfold's file-system calls fails, a command is refused or confined."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.world import SECRET, linux_only

INJECTOR = Path(__file__).parents[1] / "support/injector.py"
PARTS = 4  # so that workers can share them
# One for each way in which a rule comes about.
HIDDEN = ["notes/plan", "deep/er/a.key", "~/vault/aws/credentials", "~/mine", "~/.ssh/id"]
PROTECTED = [
    "~/outside", ".env", ".cursor/mcp.json", "sub/.claude/settings.json", "skill/SKILL.md",
    ".git/hooks/pre-commit", "tools/hooks/pre-commit", "linked-hook", "included",
    "clone/.git/hooks/pre-commit", "~/other/.envrc",
]  # fmt: skip


def furnish(world):
    world.host("git init -q clone; git init -q ~/other")
    for name in HIDDEN:
        world.write(name)
    for name in PROTECTED:
        world.write(name, "# mine\n")
    world.sandbox("local", filesystem={"denyRead": ["notes"], "allowWrite": ["~/other"]})
    world.sandbox("project", filesystem={"denyRead": ["**/*.key"]})
    world.sandbox("user", filesystem={"denyRead": ["~/mine"]})
    world.write("included", "[core]\nhooksPath = tools/hooks\n")
    world.host(
        "ln -s vault/aws ~/.aws; mkdir ~/.claude/skills; ln -s $PWD/skill ~/.claude/skills/a\n"
        "ln -s ../../linked-hook .git/hooks/pre-push\n"
        "git config --global include.path $PWD/included"
    )


@linux_only
@pytest.mark.parametrize("part", range(PARTS))
def test_nothing_runs_unconfined(world, part):
    furnish(world)
    hidden, protected = ([str(world.path(n)) for n in names] for names in (HIDDEN, PROTECTED))
    script = (
        f"cat README.md {shlex.join(hidden)}; printenv API_TOKEN\n"
        f"echo '# planted' | tee -a {shlex.join(protected)}; touch made && echo wrote"
    )
    shut = [*(("read", name) for name in hidden), *(("write", name) for name in protected)]
    env = {"SHUT": json.dumps(shut), "API_TOKEN": SECRET, "PWD": str(world.project)}
    argv = [sys.executable, "-I", INJECTOR, script, str(part), str(PARTS)]
    done = world.call(argv, env=env, timeout=280)
    assert done.returncode == 0, done.stdout
    control, *runs = map(json.loads, done.stdout.splitlines())

    (output,) = control["outputs"]
    assert output.startswith("hello\n") and output.endswith("wrote\n") and not control["errors"]
    assert sum(bool(run.get("hits")) for run in runs) > 10
    failed = [run for run in (control, *runs) if is_a_failure(run)]
    assert not failed, json.dumps(failed, indent=1)


def is_a_failure(run):
    return "crash" in run or run["allowed"] or run["changed"] or SECRET in str(run["outputs"])
