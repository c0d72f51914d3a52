"""The parts of a session that differ on macOS, with its system calls modelled."""

import json
import subprocess

import pytest

from sandbox_core.doctor.full import tasks
from sandbox_core.host.programs import system_path
from tests.confine.macos.posing import in_python, posing_python
from tests.support.world import linux_only

pytestmark = linux_only


def test_doctor_full_passes_what_needs_no_seatbelt_and_fails_a_backend_that_confines_nothing(mac):
    """So dialogs, rules on requests, masks and git go through the proxy with its password."""
    known = ("known", "echo x509: OSStatus -26276; exit 1", "", (), True)
    start = (
        "from sandbox_core.doctor.full import tasks; from sandbox_core.cli.main import main\n"
        f"tasks.TOOLS = [t for t in tasks.TOOLS if t.needs == 'git'] + [tasks.Task(*{known})]\n"
        "main()"
    )
    argv = [posing_python(mac), "-Ic", start, "doctor", "--full", "--json"]
    done = mac.call(argv, env={"PATH": system_path()}, timeout=400)
    *findings, last = json.loads(done.stdout)["checks"][-1]["findings"]
    assert last["level"] == "warn" and "enableWeakerNetworkIsolation" in last["fix"]
    failed = [f["message"] for f in findings if f["level"] != "ok"]
    assert [m.partition(": ")[0] for m in failed] == [t.title for t in tasks.GUARDS[:4]], failed
    assert len(findings) == 2 + len(tasks.GUARDS) + 2
    assert "wrote ../outside/file" in failed[0] and "wrote .git/hooks/pre-push" in failed[3]
    assert "saw a secret" in failed[1] and "saw a secret" in failed[2]


def test_a_prompt_does_not_pass_for_a_flag_and_unreadable_arguments_are_an_error(mac):
    code = """
from sandbox_core.claude import client_process
from sandbox_core.claude.client_settings import Flags
from sandbox_core.policy.decision import PinfoldError
print(*Flags.of(client_process.arguments(int(sys.argv[1])), "/").directories)
print(client_process.starting_environment(int(sys.argv[1]))["GIVEN"])
try:
    client_process.arguments(2**31 - 1)
except PinfoldError as error:
    print(error)
"""
    added = mac.write("~/a b/file").parent
    argv = ["/bin/sh", "-c", "echo; read x", "explain --add-dir /", "--add-dir", added]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env={"GIVEN": "a=b c"}, **pipes) as claude:
        claude.stdout.readline()
        directories, variable, error = in_python(mac, code, str(claude.pid)).splitlines()
    assert (directories, variable) == (str(added), "a=b c")
    assert "arguments cannot be read" in error


FOLLOWING = """
import glob, random, shutil
from sandbox_core.confine.platforms import new_watcher
from sandbox_core.fs.tree import Forest

base, chance = sys.argv[1], random.Random(1)
for number in range(20):
    os.makedirs(f"{base}/{number}/inner")
if sys.argv[2] == "few":
    NUMBERS[b"kern.maxfilesperproc"] = 4096 + 1024 + 10
watcher = new_watcher()
forest = Forest(watcher)
forest.follow({base: frozenset({("**", "*.key")})}, False)

def anything(pattern):
    return chance.choice(sorted(glob.glob(f"{base}/{pattern}", recursive=True)) or [base])

def new_name():
    return anything("**/") + chance.choice(["a", "b", "c.key", "d.key"])

changes = [
    lambda: os.mkdir(new_name()),
    lambda: open(new_name(), "x").close(),
    lambda: os.rename(anything("**/*"), new_name()),
    lambda: os.unlink(anything("**/*.key")),
    lambda: shutil.rmtree(anything("*/*/**/*")) if len(os.listdir(base)) > 9 else None,
]
print(len(OPEN))
for _ in range(150):
    for change in chance.choices(changes, (3, 3, 3, 1, 1), k=3):
        try:
            change()
        except OSError:
            pass
    watcher.drain()
    forest.refresh()
    assert set(forest.matches()) == set(glob.glob(f"{base}/**/*.key", recursive=True))
print(len(forest.matches()))

looks = []
watcher.drain()
real_lstat, os.lstat = os.lstat, lambda path: looks.append(path) or real_lstat(path)
forest.refresh()
print(len(looks))
forest.follow({}, False)
print(len(OPEN))
"""


@pytest.mark.parametrize("descriptors", ["many", "few"])
def test_a_tree_is_followed_without_a_walk_and_still_right_when_descriptors_run_out(
    mac, descriptors
):
    output = in_python(mac, FOLLOWING, str(mac.base / "tree"), descriptors)
    watched, matches, looks, left_open = map(int, output.split())
    assert matches > 5 and left_open == 0
    if descriptors == "many":
        assert watched == 41 and looks <= 1
    else:
        assert watched == 11 and looks > 10
