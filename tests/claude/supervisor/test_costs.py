"""What a session loads, and what it spares other programs. Nothing here is timed."""

import json
import sys

from tests.support.world import PINFOLD

LOAD = """
import sys
import sandbox_core.supervisor, sandbox_core.claude.supervisor.server, sandbox_core.egress.gateway
print(*sys.modules)
"""
SELDOM_NEEDED = {
    *("asyncio", "celpy", "click", "cryptography", "dns", "filelock", "h11", "h2", "jinja2"),
    *("jsonschema", "pathspec", "rich", "ssl", "tomli", "tree_sitter", "yaml"),
    *("sandbox_core.cli", "sandbox_core.credentials.keyring", "sandbox_core.review"),
}
# This is pinfold, but it says which folders it lists.
LISTING = """
import sys
from sandbox_core.__main__ import main
sys.addaudithook(lambda event, given: event == "os.scandir" and print(*given, file=sys.stderr))
main()
"""


def test_a_supervisor_loads_no_library_that_a_plain_call_does_without(world):
    loaded = set(world.call([sys.executable, "-I", "-c", LOAD]).stdout.split())
    assert "sandbox_core.session.session" in loaded
    assert not loaded & SELDOM_NEEDED


def test_a_report_takes_a_running_sessions_walk_and_sees_what_has_just_changed(host):
    world = host.world
    world.sandbox("project", filesystem={"denyRead": ["**/*.key"]})
    deep, target = world.write("src/deep/a.py").parent, world.write("target.txt")

    def pinfold(*words):
        return world.call([*PINFOLD[:4], "-c", LISTING, *words])

    assert str(deep) in pinfold("why", "read", "target.txt").stdout.splitlines()
    host.run("true")
    assert pinfold("why", "read", "target.txt").returncode == 0
    (deep / "new.key").symlink_to(target)  # Only a walk can find that this hides its target.
    why = pinfold("why", "read", "target.txt")
    assert why.returncode == 1 and "*.key" in why.stdout
    assert str(deep) not in why.stdout.splitlines()
    assert str(deep) not in pinfold("status", "--all").stdout.splitlines()
    rules = json.loads(world.pinfold("status", "--json").stdout)["rules"]
    assert str(target) in [rule["target"] for rule in rules]
