"""What `pinfold suggest` makes of unusual logs. `tests/cli/test_log.py` has the usual ones."""

from tests.cli.test_log import FETCH, suggested


def test_a_refusal_whose_name_was_scrubbed_is_listed_with_that_cause(world):
    world.run(f"{FETCH.format('0123456789abcdef' * 2 + '.test')}; touch ~/Report2026{'x' * 20}")
    found = suggested(world)
    assert found["settings"] == {}
    assert {each["what"] for each in found["leftShut"] if "like a secret" in each["why"]} == {
        "reach [redacted].test",
        "write ~/[redacted]",
    }
