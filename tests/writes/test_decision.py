"""The decision needs only rules and facts. None of these paths exists."""

import errno
from stat import S_IFDIR, S_IFREG

import pytest

from sandbox_core.broker import operations as op
from sandbox_core.confine.plan import Plan
from sandbox_core.git.checks.paths import Role
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.writes.decision import Checked, Direct, Facts, Held, Transfer, decide
from sandbox_core.writes.held.copy import HOOKS
from sandbox_core.writes.terms import Failure


def rule(effect, pattern, **more):
    return PathRule(effect, PathPattern.parse("/p", pattern), Origin(Scope.USER, "rule"), **more)


RULES = [
    rule(Effect.ALLOW_WRITE, "."),
    rule(Effect.DENY_WRITE, "locked"),
    rule(Effect.DENY_WRITE, "held", holds=True),
    rule(Effect.DENY_READ, "**/*.pem"),
]
PLAIN = Facts(source=Facts())
IN_HOOKS = Facts(concerns_git=True, repository_part=Held("/p/r/hooks", HOOKS))
CASES = [
    (op.Write("/p/a"), PLAIN, Direct()),
    (op.Write("/elsewhere"), PLAIN, errno.EROFS),
    (op.Mkdir("/p/locked"), PLAIN, errno.EROFS),
    (op.Mkdir("/p/locked", S_IFDIR), PLAIN, errno.EEXIST),
    (op.Unlink("/p/held/a", S_IFREG, "rm"), PLAIN, Held("/p/held")),
    (op.Write("/p/a.pem", S_IFREG), PLAIN, errno.EROFS),
    (op.Write("/p/a.pem", S_IFREG), Facts(is_commands_own=True), Direct()),
    (op.Write("/p/locked"), Facts(is_commands_own=True), errno.EROFS),
    (op.Write("/p/r/config"), Facts(role=Role.CONFIG), Checked(Role.CONFIG, is_ruled=False)),
    (op.Write("/p/r/hooks/pre-push"), IN_HOOKS, Held("/p/r/hooks", HOOKS)),
    (op.Write("/p/r/hooks/pre-push.sample"), IN_HOOKS, Direct()),
    (op.Symlink("/p/r/hooks/pre-push.sample", 0, "x"), IN_HOOKS, Held("/p/r/hooks", HOOKS)),
    (op.HardLink("/p/b", 0, "/p/a", S_IFREG), PLAIN, Direct()),
    (op.HardLink("/p/b", 0, "/p/locked", S_IFREG), PLAIN, errno.EXDEV),
    (op.Rename("/p/b", 0, "/p/a", S_IFDIR, False), PLAIN, Direct()),
    (op.Rename("/p/b", 0, "/p/held", S_IFDIR, False), PLAIN, errno.EBUSY),
    (op.Rename("/p/held/b", 0, "/p/a", S_IFDIR, False), PLAIN, errno.EXDEV),
    (op.Rename("/p/held/b", 0, "/p/a", S_IFREG, False), PLAIN, Transfer(Direct(), Held("/p/held"))),
    (op.Rename("/p/held/b", S_IFREG, "/p/a", S_IFREG, True), PLAIN, errno.EXDEV),
    (op.Rename("/p/held/b", 0, "/p/held/a", S_IFREG, False), PLAIN, Held("/p/held")),
]


@pytest.mark.parametrize(("operation", "facts", "expected"), CASES)
def test_an_operation_is_decided_as_the_broker_sent_it(operation, facts, expected):
    try:
        outcome = decide(op.unpacked(*operation.packed()), Plan(FileRules(RULES, "/home")), facts)
    except Failure as failure:
        outcome = failure.error
    assert outcome == expected
