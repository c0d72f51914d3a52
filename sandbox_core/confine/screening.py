"""Turns a plan into the broker's screen, which is quick and errs towards asking."""

from __future__ import annotations

from os.path import dirname

from sandbox_core.broker.screen import Fields
from sandbox_core.confine.plan import OWN, Plan
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.patterns import inside, name_regex


def screen_for(plan: Plan) -> Fields:
    """The fields of the screen for `plan`, as they are sent to the broker."""
    files = plan.files
    own = dict.fromkeys(OWN, True)
    if files.folding:  # No table of spellings would do, so every name is judged.
        return own, [], *plan.watched, plan.tool_names.fields
    literal = FileRules((rule for rule in files.rules if not rule.pattern.parts), files.home)
    patterns = (each for rule in literal.rules for each in (rule.pattern, *rule.unless))
    anchors = {each.base: literal.access(each.base) == "write" for each in patterns}
    roots = files.write_roots()
    wildcards = {
        (rule.pattern.base, name_regex(rule.pattern.parts[-1]).pattern)
        for rule in files.rules
        if rule.pattern.parts
        and rule.effect in (Effect.DENY_READ, Effect.DENY_WRITE)
        and any(map(rule.touches, roots))
    }
    anchors |= dict.fromkeys(plan.links, False) | dict.fromkeys(plan.private_folders, True)
    for folder in plan.covered:
        anchors = {p: is_open for p, is_open in anchors.items() if not inside(p, folder)}
        anchors[folder] = True
    names, folders, paths, tables = plan.watched
    # An exception to a held folder has to be made in the real one, and not in its copy.
    inner = {
        path for path, writable in anchors.items() if writable and files.held_root(dirname(path))
    }
    return (
        anchors | own,
        sorted(wildcards),
        names,
        folders,
        paths | inner,
        tables,
        plan.tool_names.fields,
    )
