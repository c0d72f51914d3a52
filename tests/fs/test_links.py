"""The resolver, against the kernel."""

import os
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.fs.links import follow, real_path, resolve
from sandbox_core.fs.lookup import Lookup

NAMES = st.sampled_from(["a", "b", "c", "d"])
PATHS = st.lists(NAMES | st.sampled_from([".", "..", ""]), min_size=1, max_size=4).map("/".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(PATHS, st.none() | PATHS), max_size=12), st.lists(PATHS, max_size=8))
def test_it_leads_where_the_kernel_does(made, asked):
    with tempfile.TemporaryDirectory() as base:
        top = os.path.realpath(base) + "/u" * 8
        os.makedirs(top)
        for name, target in made:
            try:
                path = f"{top}/{name.replace('..', '.')}"
                os.symlink(target.lstrip("/") or top, path) if target else os.mkdir(path)
            except OSError:
                continue
        lookup = Lookup()
        for path in (f"{top}/{each}" for each in asked):
            route = resolve(path)
            assert lookup.resolve(path).end == route.end
            assert all(map(os.path.islink, route.links))
            if os.path.exists(path):
                assert os.path.samefile(path, route.end) and route.end == os.path.realpath(path)


def test_a_loop_and_a_path_that_differs_for_each_process_have_no_end(tmp_path):
    base = real_path(tmp_path)
    for name, target in (("loop", "loop"), ("own", "/proc/self/cwd"), ("plain", "absent")):
        os.symlink(target, f"{base}/{name}")
    assert resolve(f"{base}/loop/x").loops and follow(f"{base}/own/x").end is None
    assert follow(f"{base}/plain/x") == (f"{base}/absent/x", (f"{base}/plain",), "", False)
