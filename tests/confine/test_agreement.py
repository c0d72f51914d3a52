"""On generated trees and policies, the file tools' answers are the kernel's."""

import json
import shutil
import sys

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.live import Live

FOLDERS = st.sampled_from(["a", "b", "a b", "é"])
FILES = st.sampled_from(["f.key", "g.txt", ".h", "q'\"$x"])
ROOTS = st.sampled_from(["~/work/app/t", "~/t"])
PATHS = st.builds(
    lambda root, folders, name: "/".join([root, *folders, name]),
    ROOTS,
    st.lists(FOLDERS, max_size=3),
    FILES,
)
PARTS = st.one_of(FOLDERS, FILES, st.sampled_from(["**", "*", "*.key", "?", "l0", "l1"]))
PATTERNS = st.builds(
    lambda root, parts: "/".join([root, *parts]), ROOTS, st.lists(PARTS, max_size=3)
)
KEYS = ("allowWrite", "denyWrite", "denyRead", "allowRead")
POLICIES = st.fixed_dictionaries({key: st.lists(PATTERNS, max_size=3) for key in KEYS})

TRY_EACH = """
import json, os
def opens(path, flags):
    try:
        os.close(os.open(path, flags))
    except OSError:
        return False
    return True
paths = json.load(open("paths.json"))
print(json.dumps([[opens(path, flags) for path in paths] for flags in (os.O_RDONLY, os.O_WRONLY)]))
"""


def test_decision_and_kernel_agree(world):
    world.write("try.py", TRY_EACH)
    answers = set()

    # One session meets every example, so stale mounts would show too.
    @settings(max_examples=120, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(PATHS, min_size=4, max_size=14),
        st.lists(st.tuples(ROOTS, st.booleans()), max_size=2),
        POLICIES,
    )
    def agree(files, links, policy):
        for root in ("~/work/app/t", "~/t"):
            shutil.rmtree(world.path(root), ignore_errors=True)
            world.path(root).mkdir()
        paths = [world.write(name) for name in files]
        for index, (root, to_folder) in enumerate(links):
            link, target = world.path(f"{root}/l{index}"), paths[index]
            link.symlink_to(target.parent if to_folder else target)
            paths.append(link / target.name if to_folder else link)
        names = list(map(str, paths))
        world.write("paths.json", json.dumps(names))
        world.sandbox(filesystem=policy)
        kernel = json.loads(live.works(f"{sys.executable} -I -S try.py"))
        tools = [live.ask("judge", action, names) for action in ("read", "write")]
        assert dict(zip(names, zip(*tools, strict=True), strict=True)) == dict(
            zip(names, zip(*kernel, strict=True), strict=True)
        )
        answers.update(zip(*kernel, strict=True))

    with Live(world) as live:
        agree()
    assert answers == {(True, True), (True, False), (False, False)}
