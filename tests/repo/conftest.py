import os
import shutil

import pytest

from sandbox_core.config.place import Place
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.repo.guard import GitGuard


class Guarded:
    """A GitGuard with no sandbox: the test plays the command, between prepare and settle."""

    def __init__(self, world, writable=(), hidden=(), can_redirect=True, **fields):
        self.world = world
        self.place = Place.find(world.project, world.env)
        self.roots = [str(world.project), *(str(world.path(name)) for name in writable)]
        self.hidden = frozenset(str(world.path(name)) for name in hidden)
        origin = Origin(Scope.USER, "test")
        rules = [PathRule(Effect.ALLOW_WRITE, PathPattern(path), origin) for path in self.roots]
        rules += [PathRule(Effect.DENY_READ, PathPattern(path), origin) for path in self.hidden]
        self.policy = Policy(FileRules(rules, str(world.home)), **fields)
        self.folder = world.base / os.urandom(4).hex()
        for name in ("public", "scratch", "quarantine"):
            (self.folder / name).mkdir(parents=True)
        self.evicted = []
        public, scratch = self.folder / "public", self.folder / "scratch"
        self.guard = GitGuard(self.place, public, scratch, self.evict, can_redirect=can_redirect)
        self.prepare()

    def evict(self, path, why):
        self.evicted.append(os.path.relpath(path, self.world.project))
        shutil.move(path, self.folder / "quarantine" / str(len(self.evicted)))

    def markers(self):
        found = set()
        for root in self.roots:
            for folder, folders, files in os.walk(root):
                found |= {f"{folder}/{name}" for name in {".git", "HEAD"} & {*folders, *files}}
                folders[:] = [name for name in folders if name != ".git"]
        return frozenset(found)

    def may_write(self, name):
        rules = self.guard.rules(self.policy, self.markers())
        files = self.policy.files.extended(rules).for_commands()
        return files.write(str(self.world.path(name))).allowed

    def prepare(self):
        self.guard.rules(self.policy, self.markers())
        self.view = self.guard.prepare(self.policy, self.hidden)
        return self.view

    def copy_of(self, name):
        return self.view.redirects[str(self.world.path(name))]

    def settle(self):
        return "\n".join(self.guard.settle(self.policy, self.markers()))

    def close(self):
        self.settle()
        self.guard.close()


@pytest.fixture
def guarded(world):
    return lambda **options: Guarded(world, **options)
