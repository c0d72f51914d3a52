"""For generated file operations, undo gives back the tree exactly, and redo the tree after."""

import itertools

import pytest

from sandbox_core.undo.timeline import UndoRequest
from tests.support.live import Live
from tests.support.reduced import reduce
from tests.support.undoing import SEEDS, history_of, killed_at, operations, reverse, tree


@pytest.fixture(params=["broker", "no-broker", "no-watcher"])
def world(world, request):
    world.settings("user", {"pinfold": {"broker": request.param == "broker"}})
    return reduce(world, "no-inotify") if request.param == "no-watcher" else world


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
                history.carry_out(UndoRequest(redo=True))
                assert tree(folder) == states[-1], f"seed {seed}"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a fork beside pytest's own threads
@pytest.mark.parametrize("world", ["broker", "no-broker"], indirect=True)
@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_an_undo_or_a_redo_that_is_killed_at_any_step_is_finished_by_the_next(world, seed):
    history = history_of(world)
    with Live(world) as live:
        folder, states = generated(world, live, seed)
    for count in itertools.count(seed % 4, 4):
        killed = killed_at(count, lambda: history.carry_out(UndoRequest(session=True)))
        report = history.carry_out(UndoRequest(session=True))
        assert tree(folder) == states[0], (count, report and report.as_outcome())
        killed |= killed_at(count, lambda: history.carry_out(UndoRequest(redo=True)))
        report = history.carry_out(UndoRequest(redo=True))
        assert tree(folder) == states[-1], (count, report and report.as_outcome())
        if not killed:
            break
    assert count > 12
