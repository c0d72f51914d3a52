import json
from dataclasses import replace

import pytest

from sandbox_core.config.loader import LivePolicy
from sandbox_core.host.place import Place
from tests.support.world import SETTINGS


class Scene:
    """A world's settings, loaded in this process, with a managed folder of its own."""

    def __init__(self, world):
        self.world = world
        self.managed = world.base / "managed"
        self.files = {scope: world.path(name) for scope, name in SETTINGS.items()}
        self.files["managed"] = self.managed / "managed-settings.json"

    def place(self, start=".", **environ):
        found = Place.find(self.world.path(start), self.world.env | environ)
        return replace(found, managed_dir=str(self.managed))

    def put(self, scope, dotted):
        """Replace one file. `dotted` is as {"sandbox.network.allowedDomains": [...]}."""
        return self.world.write(self.files.get(scope, scope), json.dumps(nested(dotted), indent=2))

    def load(self, *, start=".", grants=(), **scopes):
        """The policy with exactly these files, if any are given."""
        if scopes:
            for file in self.files.values():
                file.unlink(missing_ok=True)
        for scope, dotted in scopes.items():
            self.put(scope, dotted)
        return LivePolicy(self.place(start)).current(grants)

    def access(self, policy, name):
        return policy.files.access(str(self.world.path(name)))

    def reported(self, policy, scope, key=""):
        """What the policy's problems say about one file, or one key in it."""
        file = str(self.files.get(scope, scope))
        origins = ((problem, problem.origin) for problem in policy.problems if problem.origin)
        return "\n".join(str(p) for p, o in origins if o.file == file and key in ("", o.key))


def nested(dotted):
    settings = {}
    for key, value in dotted.items():
        *sections, name = key.split(".")
        parent = settings
        for section in sections:
            parent = parent.setdefault(section, {})
        parent[name] = value
    return settings


@pytest.fixture
def scene(world):
    return Scene(world)
