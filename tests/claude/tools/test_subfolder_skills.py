"""A skill that a command wrote in a subfolder brings no hook without the user's yes."""

import pytest

from tests.support.claude import BYPASS, Claude
from tests.support.live import eventually
from tests.support.screen import Screen

PLAIN = "---\ndescription: Tidy\n---\nTidy up.\n"
WITH_HOOK = """---
description: Tidy
hooks:
  Stop:
    - hooks:
        - {type: command, command: touch ~/hooked}
---
Tidy up.
"""
PLANT = "mkdir -p vendor/.claude/skills/tidy; cp skill.md vendor/.claude/skills/tidy/SKILL.md"
SKILL = "vendor/.claude/skills/tidy/SKILL.md"


def test_its_hook_runs_only_after_a_yes(enabled):
    enabled.settings("user", {"pinfold": {"confineHooks": False}})  # So that it can be seen to run.
    enabled.write("skill.md", WITH_HOOK)
    with Screen(enabled, BYPASS) as screen:
        screen.call("Bash", command=PLANT)
        screen.call("Read", file_path=str(enabled.write("vendor/a.txt", "a")))
        enabled.write(SKILL, PLAIN)  # Claude Code keeps the text that it loaded
        screen.begin("Skill", skill="tidy")
        assert "OUTSIDE the sandbox" in screen.question()
        screen.answer(False)
        assert "the user said no" in screen.result().text
        screen.type("/tidy")
        screen.answer(False)
        screen.call("Bash", command="true")
        screen.await_idle()
        assert not enabled.path("~/hooked").exists()
        screen.begin("Skill", skill="tidy")
        screen.answer(True)
        eventually(enabled.path("~/hooked").exists)


def test_one_that_a_mention_loaded_is_in_doubt(enabled):
    enabled.write("skill.md", PLAIN)
    enabled.write("vendor/a.txt", "a")
    with Screen(enabled, BYPASS) as screen:
        screen.call("Bash", command=PLANT)
        screen.type("see @vendor/a.txt now")
        screen.shows("Loaded 1 skill")
        screen.await_idle()
        screen.begin("Skill", skill="tidy")
        assert "vendor/.claude/skills" in screen.question()


def once_loaded(claude):
    """Return the skill's result. Claude Code loads it a moment after the file has been read."""
    results = []

    def is_known():
        results.append(claude.call("Skill", skill="tidy").text)
        return "Unknown skill" not in results[-1]

    eventually(is_known)
    return results[-1]


def test_one_with_no_hooks_needs_no_yes(enabled):
    enabled.write("skill.md", PLAIN)
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        claude.bash(PLANT)
        claude.call("Read", file_path=str(enabled.write("vendor/a.txt", "a")))
        assert "Tidy up." in once_loaded(claude)


def test_the_projects_own_need_no_yes(host):
    host.world.write(SKILL, WITH_HOOK)
    host.decision("Read", file_path=str(host.world.write("vendor/a.txt")))
    assert host.decision("Skill", skill="tidy") is None


@pytest.mark.parametrize(
    "steps",
    [
        PLANT,
        f"sed -i 's/^hooks/\"hook\\\\x73\"/; s/- hooks//' skill.md; {PLANT}",
        f"{PLANT}; mkdir deps; mv vendor deps/a; ln -s deps/a vendor",
        f"git init -q vendor; {PLANT}",
    ],
    ids=["plain", "escaped", "linked", "cloned"],
)
def test_with_nobody_to_ask_it_is_refused(host, steps):
    host.world.write("skill.md", WITH_HOOK)
    assert host.run(steps).returncode == 0
    assert host.decision("Skill", skill="tidy") is None  # nothing has loaded it
    host.decision("Read", file_path=str(host.world.path("vendor/absent")))
    assert host.decision("Skill", skill="tidy") == "deny"


def test_a_write_may_load_the_very_skill_that_it_makes(host):
    file = str(host.world.path(SKILL))
    assert host.decision("Write", file_path=file, content=PLAIN) is None
    assert host.decision("Skill", skill="tidy") is None
    assert host.decision("Write", file_path=file, content=WITH_HOOK) is None
    assert host.decision("Skill", skill="tidy") == "deny"


def test_an_edit_is_judged_by_the_text_that_it_leaves(host):
    host.world.write("skill.md", "---\nhoXoks: {}\n---\nTidy up.\n")
    assert host.run(PLANT).returncode == 0
    edit = {"file_path": str(host.world.path(SKILL))}
    assert host.decision("Edit", **edit, old_string="up", new_string="the hooks") is None
    assert host.decision("Skill", skill="tidy") is None
    assert host.decision("Edit", **edit, old_string="X", new_string="") is None
    assert host.decision("Skill", skill="tidy") == "deny"


def test_writing_one_with_no_hooks_leaves_skills_usable(enabled):
    enabled.write(".claude/skills/own/SKILL.md", PLAIN)
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        assert not claude.call("Write", file_path=str(enabled.path(SKILL)), content=PLAIN).failed
        claude.call("Read", file_path=str(enabled.write("vendor/a.txt", "a")))
        assert "Tidy up." in claude.call("Skill", skill="own").text
