"""Reports on a terminal, and off one."""

import pexpect
import pytest

from tests.support.world import PINFOLD

NAME = "[bold]:smile:" + "LONG" * 30 + "_TOKEN"


def on_a_terminal(world, verb, **env):
    env = {**world.env, "TERM": "xterm", NAME: "value", **env}
    options = {"cwd": world.project, "env": env, "dimensions": (24, 60), "timeout": 120}
    return pexpect.spawn(PINFOLD[0], [*PINFOLD[1:], *verb.split()], **options).read().decode()


@pytest.mark.parametrize("verb", ["status --all", "doctor", "credentials"])
def test_only_a_terminal_gets_colour_and_plain_lines_stay_whole(world, verb):
    world.settings("user", {"pinfold": {"allowVariables": [NAME, "?bold*"]}})
    coloured = on_a_terminal(world, verb)
    assert "\x1b[" in coloured and "[bold]:smile:" in coloured and "\u2026" not in coloured
    piped = world.pinfold(
        *verb.split(), env={NAME: "value", "COLUMNS": "40", "FORCE_COLOR": "1"}
    ).stdout
    for plain in (piped, on_a_terminal(world, verb, NO_COLOR="1")):
        assert "\x1b" not in plain and NAME in plain


def test_run_does_not_import_rich(world):
    def imported(*words):
        return world.call([PINFOLD[0], "-X", "importtime", *PINFOLD[1:], *words]).stdout

    assert "rich.console" in imported("status")
    assert "rich.console" not in imported("run", "--", "true")
