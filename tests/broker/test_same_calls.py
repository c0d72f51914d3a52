"""Through the broker, ordinary calls give what the kernel gives outside."""

import importlib.util
import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import calls
from tests.support.reduced import reduce
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only

# `config`, `hooks` and `index` are ordinary names that the broker has to ask about.
NAMES = st.sampled_from(["a", "a", "b", "config", "hooks", "index"])
PATHS = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "", "", "", "/", "@", "./", "#/", "../u/"]),
    st.lists(NAMES, min_size=1, max_size=2),
    st.sampled_from(["", "", "", "", "", "", "/", "/.", "/../b"]),
) | st.sampled_from(["", "."])
FILES = PATHS | st.just("#")  # the last one opened, by its name in /proc
MODES = st.sampled_from([0o777, 0o755, 0o755, 0o644, 0o600, 0o500, 0o444, 0o2755])
FLAGS = st.builds(
    lambda access, more: [access, *more],
    st.sampled_from(["RDONLY", "WRONLY", "RDWR"]),
    st.lists(st.sampled_from(["CREAT", "CREAT", "EXCL", "TRUNC", "APPEND", "NOFOLLOW"]), max_size=3)
    | st.sampled_from([["TMPFILE"], ["DIRECTORY"], ["PATH"]]),
)
# NO_XDEV, NO_MAGICLINKS, NO_SYMLINKS, BENEATH and IN_ROOT, and a pair that openat2 refuses.
RESOLVE = st.sampled_from([0, 1, 2, 4, 8, 8, 16, 16, 8 | 2, 16 | 4, 8 | 16])
IDS = st.sampled_from(["own", "none"])
KEYS = st.sampled_from(["user.a", "user.a", "user.b", "trusted.a", "other"])
just = st.just
CALLS = st.one_of(
    st.tuples(just("open"), FILES, FLAGS, MODES),
    st.tuples(just("open"), FILES, FLAGS, MODES, RESOLVE),
    st.tuples(just("open"), NAMES, just(["WRONLY", "TRUNC"]), MODES),
    st.tuples(just("open"), NAMES, just(["WRONLY", "CREAT"]), MODES),
    st.tuples(just("one"), just("mkdir"), NAMES, just(0o755)),
    st.tuples(just("one"), st.sampled_from(["mkdir", "chmod", "mkfifo"]), PATHS, MODES),
    st.tuples(just("one"), st.sampled_from(["unlink", "rmdir"]), PATHS),
    st.tuples(just("symlink"), PATHS, PATHS | NAMES),
    st.tuples(just("two"), just("renameat2"), PATHS, PATHS, st.sampled_from([0, 0, 1, 2])),
    st.tuples(just("two"), just("linkat"), FILES, PATHS, st.sampled_from([0, 0x400])),
    st.tuples(just("truncate"), FILES, st.sampled_from([0, 9])),
    st.tuples(just("fchmod"), MODES),
    st.tuples(just("two"), just("linkat"), NAMES, NAMES, just(0)),
    st.tuples(just("chown"), FILES, IDS, IDS, st.booleans()),
    st.tuples(
        just("xattr"),
        just("setxattr"),
        FILES | NAMES,
        st.booleans(),
        KEYS,
        just("v"),
        st.integers(0, 3),
    ),
    st.tuples(just("xattr"), just("removexattr"), FILES | NAMES, st.booleans(), KEYS),
    st.tuples(just("limit"), st.sampled_from([0, 1, 2, 50, 50, 50])),
    st.tuples(st.sampled_from(["chdir", "pin", "bind"]), PATHS),
    st.tuples(just("umask"), st.sampled_from([0, 0o022, 0o077])),
)


def test_generated_sequences_of_calls(world):
    reduce(world, "non-root")  # root would have capabilities outside
    world.settings("user", {"sandbox": {"network": {"allowAllUnixSockets": True}}})
    script = [sys.executable, "-I", world.write("calls.py", Path(calls.__file__).read_text())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def answer(process, sequence):
        print(json.dumps(sequence), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    with ExitStack() as stack:
        outside, inside = (
            stack.enter_context(subprocess.Popen(argv, cwd=world.project, env=world.env, **pipes))
            for argv in (
                [*world.wrapper, *script],
                [*world.wrapper, *PINFOLD, "run", "--", *script],
            )
        )

        @settings(max_examples=300, suppress_health_check=list(HealthCheck))
        @given(st.lists(CALLS, min_size=10, max_size=30))
        def same(sequence):
            assert answer(inside, sequence) == answer(outside, sequence)

        same()
        assert answer(inside, [["open", "a", ["WRONLY", "CREAT"], 0o666]])[0][1] == 0o100644


@pytest.mark.parametrize("suite", ["os", "shutil", "tempfile", "pathlib"])
def test_cpythons_own_suite(world, suite):
    if not importlib.util.find_spec("test") or not importlib.util.find_spec(f"test.test_{suite}"):
        pytest.skip("this Python comes without its tests")
    reduce(world, "non-root")
    world.settings("user", {"sandbox": {"network": {"allowAllUnixSockets": True}}})
    world.path("tmp").mkdir()
    argv = [sys.executable, "-m", "unittest", "-v", f"test.test_{suite}"]

    def failures(*prefix):
        output = world.call(
            [*world.wrapper, *prefix, *argv], env={"TMPDIR": str(world.path("tmp"))}
        ).stdout
        ran = int(re.search(r"^Ran (\d+) tests", output, re.MULTILINE)[1])
        assert ran > 50
        return set(re.findall(r"^(?:FAIL|ERROR): (.*)", output, re.MULTILINE))

    assert failures(*PINFOLD, "run", "--") - failures() == set()
