"""For generated file operations, undo gives back the tree exactly, and redo the tree after."""

import itertools
import os
import sys
import traceback
from pathlib import Path

import pytest

from sandbox_core.host.place import Place
from sandbox_core.session.undo.timeline import History, Request
from tests.support.live import Live
from tests.support.undoing import tree
from tests.support.world import linux_only

pytestmark = linux_only
PROGRAM = Path(__file__).parents[2] / "support/file_operations.py"
SEEDS = int(os.environ.get("PINFOLD_TEST_SEEDS", "12"))


def operations(folder, seed, count):
    return f"cd {folder}; {sys.executable} -IS {PROGRAM} {seed} {count}"


def history_of(world):
    return History(Place.find(world.project, world.env))


def reverse(history, **request):
    report = history.carry_out(Request(**request))
    assert report and not report.staying, report and report.as_outcome()


def generated(world, live, seed):
    """The folder, and each state that a listed call has left it in."""
    history, folder = history_of(world), world.path(f"tree{seed}")
    history.forget()
    folder.mkdir()
    world.host(operations(folder, f"start{seed}", 60))
    states = [tree(folder)]
    for call in range(3):
        live.works(operations(folder, f"{seed}.{call}", (3, 12, 40)[(seed + call) % 3]))
        if len(history.calls()[0]) == len(states):
            states.append(tree(folder))
        assert tree(folder) == states[-1], f"seed {seed}: a change was not listed"
    return folder, states


def test_call_by_call_and_as_a_whole_session(world):
    history = history_of(world)
    with Live(world) as live:
        for seed in range(SEEDS):
            folder, states = generated(world, live, seed)
            for _ in range(1 + (seed < 3)):  # a redo leaves all as it was, records too
                for state in reversed(states[:-1]):
                    reverse(history)
                    assert tree(folder) == state, f"seed {seed}"
                for state in states[1:]:
                    reverse(history, redo=True)
                    assert tree(folder) == state, f"seed {seed}"
                reverse(history, session=True)
                assert tree(folder) == states[0], f"seed {seed}"
                history.carry_out(Request(redo=True))
                assert tree(folder) == states[-1], f"seed {seed}"


def killed_at(count, act):
    """In a child that ends at its `count`th change to the disk. False if `act` ends first."""
    if (child := os.fork()) == 0:
        changes = itertools.count()
        events = (
            "os.rename",
            "os.link",
            "os.remove",
            "os.rmdir",
            "os.mkdir",
            "os.symlink",
            "os.chmod",
        )
        sys.addaudithook(lambda e, _: e in events and next(changes) == count and os._exit(9))
        try:
            act()
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a fork beside pytest's own threads
@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_an_undo_or_a_redo_that_is_killed_at_any_step_is_finished_by_the_next(world, seed):
    history = history_of(world)
    with Live(world) as live:
        folder, states = generated(world, live, seed)
    for count in itertools.count(seed % 4, 4):
        killed = killed_at(count, lambda: history.carry_out(Request(session=True)))
        report = history.carry_out(Request(session=True))
        assert tree(folder) == states[0], (count, report and report.as_outcome())
        killed |= killed_at(count, lambda: history.carry_out(Request(redo=True)))
        report = history.carry_out(Request(redo=True))
        assert tree(folder) == states[-1], (count, report and report.as_outcome())
        if not killed:
            break
    assert count > 12
