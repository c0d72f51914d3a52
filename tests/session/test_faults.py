"""A check that fails stops the jobs or refuses the call, and says why."""

import errno

import pytest

from tests.support.claude_stand_in import holding, is_held
from tests.support.live import Live, Refused, eventually

CAUSES = [(errno.EIO, "Input/output error"), (None, "internal error: KeyError: 'a bug'")]


def break_reading_the_settings(live, number, background=True):
    settings = live.world.path(".claude/settings.json")
    live.ask("break_call", "open", str(settings), number, background)


def start_job(live):
    live.works(f"{holding('lock')} >/dev/null 2>&1 &")
    eventually(lambda: is_held(live.world.path("lock")))


@pytest.mark.parametrize(("number", "cause"), CAUSES)
def test_a_fault_stops_the_running_command_whose_result_has_the_cause(world, number, cause):
    with Live(world) as live:
        assert live.works("sleep 1.2; echo done") == "done\n"
        break_reading_the_settings(live, number)
        ran = live.run("sleep 100; echo done")
        assert (ran.status, ran.output) == (-9, "")
        (note,) = ran.notes
        assert "was stopped" in note and cause in note
        live.ask("mend_call", "open")
        assert live.works("echo done") == "done\n"


@pytest.mark.parametrize(("number", "cause"), CAUSES)
def test_a_fault_stops_a_background_job_and_refuses_the_next_command(world, number, cause):
    with Live(world) as live:
        for _ in range(2):  # the thread outlives the first fault
            start_job(live)
            break_reading_the_settings(live, number)
            eventually(lambda: not is_held(world.path("lock")))
            live.ask("mend_call", "open")
            assert cause in "".join(live.ask("problems"))
            with pytest.raises(Refused, match=cause):
                live.run("touch ran")
            assert not world.path("ran").exists()
            assert live.ask("problems") == []


def test_calls_are_refused_for_as_long_as_a_check_fails(world):
    with Live(world) as live:
        live.works("true")
        break_reading_the_settings(live, errno.EIO, background=False)
        for call in (lambda: live.run("touch ran"), lambda: live.may("write", "ran")):
            with pytest.raises(Refused, match=r"settings\.json: Input/output error"):
                call()
        assert not world.path("ran").exists()
        live.ask("mend_call", "open")
        live.works("touch ran")
