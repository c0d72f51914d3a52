import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.config.settings.reader import ShapeError
from sandbox_core.config.settings.record import Record, users_own

rules = st.lists(st.sampled_from("abcde"), max_size=4)
users_settings = st.fixed_dictionaries(
    {},
    optional={
        "env": st.dictionaries(st.sampled_from("AB"), st.sampled_from(["", "x", "y"])),
        "permissions": st.fixed_dictionaries({}, optional={"deny": rules, "allow": rules}),
        "pinfold": st.fixed_dictionaries({}, optional={"enabled": st.booleans()}),
    },
)
changes = st.one_of(
    st.tuples(st.just("put"), st.sampled_from(["env.A", "env.C"]), st.sampled_from("xz")),
    st.tuples(st.just("put"), st.just("pinfold.enabled"), st.booleans()),
    st.tuples(st.just("restore"), st.sampled_from(["env.A", "pinfold.enabled"])),
    st.tuples(st.just("put_items"), st.sampled_from(["permissions.deny", "a.b.c"]), rules),
    st.tuples(st.just("note"), st.just("fact"), st.booleans()),
)


@given(users_settings, st.lists(changes, max_size=6))
def test_undo_gives_back_the_users_settings_after_any_changes(original, steps):
    settings = copy.deepcopy(original)
    for method, *args in steps:
        getattr(Record(settings), method)(*args)
        settings = json.loads(json.dumps(settings))
        deny = users_own(settings).get("permissions", {}).get("deny")
        assert deny == original.get("permissions", {}).get("deny")
    Record(settings).undo()
    assert json.dumps(settings) == json.dumps(original)


def test_what_the_user_changed_in_the_meantime_stays():
    settings = {}
    record = Record(settings)
    record.put("env.A", "ours")
    record.put("env.B", "ours")
    record.put_items("permissions.deny", ["a", "b"])
    settings["env"]["A"] = "theirs"
    settings["permissions"]["deny"] += ["c", "a"]
    Record(settings).undo()
    assert settings["env"] == {"A": "theirs"}
    assert sorted(settings["permissions"]["deny"]) == ["a", "c"]
    assert "pinfold" not in settings


def test_an_item_that_was_deleted_by_hand_comes_back():
    settings = {}
    Record(settings).put_items("permissions.deny", ["a", "b"])
    settings["permissions"]["deny"].remove("a")
    Record(settings).put_items("permissions.deny", ["a", "b"])
    assert sorted(settings["permissions"]["deny"]) == ["a", "b"]


@pytest.mark.parametrize(
    "written",
    [
        {"version": 2},
        "text",
        {"version": 1, "values": {"a.b": 1}},
        {"version": 1, "items": {"permissions.deny": 1}},
        {"version": 1, "made": [[]]},
        {"version": 1, "values": {"pinfold.written.version": {"now": 1}}},
    ],
)
def test_a_record_that_cannot_be_read_hides_no_rule_and_stops_a_write(written):
    settings = {"permissions": {"deny": ["a"]}, "pinfold": {"written": written}}
    assert users_own(settings) == {"permissions": {"deny": ["a"]}, "pinfold": {}}
    with pytest.raises(ShapeError, match="newer pinfold"):
        Record(settings)
