"""docs/settings.md against the schema, the scope table and the profiles."""

import json
import re

from sandbox_core.config.settings.schema import schema, validate
from sandbox_core.config.settings.scopes import KEYS
from sandbox_core.config.settings.sources import profile_names, read_profile
from sandbox_core.host.folders import ASSETS

PAGE = (ASSETS / "docs/settings.md").read_text()


def names(node):
    for name, child in node.items():
        if name == "properties":
            yield from child
        if isinstance(child, dict):
            yield from names(child)


def test_it_names_every_key_of_the_schema():
    named = {part for code in re.findall(r"`([\w.]+)`", PAGE) for part in code.split(".")}
    assert set(names(schema())) - named == set()


def test_it_gives_each_keys_default_and_who_may_set_it():
    for key, rule in KEYS.items():
        name = key.partition(":")[0]
        if rule.unsupported:
            assert f"`{name}`" in PAGE.partition("Reported and not applied")[2]
            continue
        default, who = re.search(rf"^\| `{name}` \|(.*?)\|(.*?)\|", PAGE, re.MULTILINE).groups()
        assert default.strip(" `") == ("" if rule.default is None else json.dumps(rule.default)), (
            key
        )
        assert rule.who.name.lower().replace("anyone", "any") in who, key


def test_its_example_and_every_profile_are_valid():
    assert validate(json.loads(re.search(r"```json(.*?)```", PAGE, re.DOTALL)[1])) == []
    choices = schema()["properties"]["pinfold"]["properties"]["profile"]["enum"]
    assert sorted(choices) == profile_names()
    for name in choices:
        assert validate(read_profile(name).settings) == [] and f"| `{name}` |" in PAGE
