"""Linux systems that withhold something, reproduced on the real kernel.

Each is a command prefix. What it changes, it changes in namespaces of its own.
"""

import os
import sys

import pytest

_WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | {errno}), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, long(1), long(0), long(0), long(0)) == 0
assert prctl(22, long(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


def prepared(script, then=("unshare", "--map-user=4242", "--map-group=4242")):
    """Run `script` as root of new user and mount namespaces, then go on as an ordinary user."""
    return ["unshare", "-Urm", "sh", "-ec", f'{script}; exec "$@"', "-", *then]


MODES = {
    "native": [],
    "root": prepared(":", then=()),
    "non-root": prepared(":"),
    "no-landlock": [sys.executable, "-Ic", _WITHOUT_LANDLOCK.format(errno=38)],
    # What a kernel answers when it has Landlock, but not a right that is asked for.
    "old-landlock": [sys.executable, "-Ic", _WITHOUT_LANDLOCK.format(errno=22)],
    "no-inotify": prepared("echo 0 >/proc/sys/user/max_inotify_instances"),
    "few-watches": prepared("echo 3 >/proc/sys/user/max_inotify_watches"),
    "masked-proc": prepared("mount --bind /dev/null /proc/uptime"),
    "old-bubblewrap": prepared('mount --bind "$OLD_BUBBLEWRAP" "$(command -v bwrap)"'),
}
NO_NAMESPACES = prepared("echo 0 >/proc/sys/user/max_user_namespaces", then=())


def reduce(world, mode):
    if mode != "native" and sys.platform != "linux":
        pytest.skip("a Linux mode")
    if mode == "old-bubblewrap":
        if not (program := os.environ.get("PINFOLD_TEST_OLD_BUBBLEWRAP")):
            pytest.skip("PINFOLD_TEST_OLD_BUBBLEWRAP names no program")
        world.env["OLD_BUBBLEWRAP"] = program
    if mode == "masked-proc":
        world.sandbox("user", enableWeakerNestedSandbox=True)
    world.wrapper = MODES[mode]
    return world
