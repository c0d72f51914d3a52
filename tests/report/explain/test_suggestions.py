"""What `pinfold suggest` makes of unusual logs. `tests/cli/test_log.py` has the usual ones."""

import time

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.report.explain.suggestions import HOSTS, READ, WRITE, suggest
from tests.cli.test_log import FETCH, suggested


def test_a_refusal_whose_name_was_scrubbed_is_listed_with_that_cause(world):
    world.run(f"{FETCH.format('0123456789abcdef' * 2 + '.test')}; touch ~/Report2026{'x' * 20}")
    found = suggested(world)
    assert found["settings"] == {}
    assert {each["what"] for each in found["leftShut"] if "like a secret" in each["why"]} == {
        "reach [redacted].test",
        "write ~/[redacted]",
    }


def test_additions_are_merged_in_linear_time(world):
    for name in ("~/tool/a/conf", "~/toolrc"):
        world.write(name)
    world.sandbox(filesystem={"denyRead": ["~"], "allowRead": [str(world.project)]})
    refused = [("reach", f"h{n}.test{port}") for n in range(500) for port in ("", ":8443")]
    refused += ("read", "~/tool/a/conf"), ("write", "~/tool/state"), ("read", "~/toolrc")
    records = [{"kind": "refusal", "action": verb, "subject": what} for verb, what in refused]
    place = Place.find(world.project, world.env)
    policy, began = load(place), time.process_time()
    found = suggest(records, policy, place, lambda _: False)
    assert time.process_time() - began < 2
    hosts = {(HOSTS, f"h{n}.test"): 2 for n in range(500)}
    assert found.additions == {**hosts, (WRITE, "~/tool"): 2, (READ, "~/toolrc"): 1}
