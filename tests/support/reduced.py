"""Linux systems that withhold something or keep it elsewhere, reproduced on the real kernel.

Each is a command prefix. What it changes, it changes in namespaces of its own.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

_FILTERED = """
import ctypes, os, struct, sys
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in {steps}))
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, long(1), long(0), long(0), long(0)) == 0
assert prctl(22, long(2), struct.pack("HP", len({steps}), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""
_LISTENING = """
import ctypes, os, struct, sys
code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc, long, seccomp = ctypes.CDLL(None), ctypes.c_long, {"x86_64": 317, "aarch64": 277}
assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
header = struct.pack("HP", 1, ctypes.addressof(code))
os.set_inheritable(libc.syscall(seccomp[os.uname().machine], 1, 8, header), True)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_LANDLOCK_CREATE_RULESET = 444
STORE = "/nix/store/0000-system"


def refusing(number, errno, flag=None, argument=0):
    """A system call fails, always or when that argument has `flag`."""
    flagged = [(0x20, 0, 0, 16 + 8 * argument), (0x45, 0, 1, flag)] if flag else []
    steps = [(0x20, 0, 0, 0), (0x15, 0, len(flagged) + 1, number), *flagged]
    steps += [(6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7FFF0000)]
    return [sys.executable, "-Ic", _FILTERED.format(steps=steps)]


def prepared(script, then=("unshare", "--map-user=4242", "--map-group=4242")):
    """Run `script` as root of new user and mount namespaces, then go on as an ordinary user."""
    return ["unshare", "-Urm", "sh", "-ec", f'{script}; exec "$@"', "-", *then]


def rearranged(world, *options):
    """A root whose /etc and /run are `world.base`'s. As on NixOS, /etc holds only links."""
    etc, run = world.base / "etc", world.base / "run"
    for folder in (etc, run):
        folder.mkdir()
    for name in os.listdir("/etc"):
        (etc / name).symlink_to(f"/static/{name}")
    argv = ["bwrap", "--unshare-user", "--uid", "4242", "--gid", "4242", "--tmpfs", "/"]
    for top in Path("/").iterdir():
        if top.is_symlink():
            argv += ["--symlink", os.readlink(top), top] if top.name != "bin" else []
        elif top.is_dir() and top.name not in ("bin", "etc", "run", "nix", "static"):
            argv += ["--dev-bind", top, top]
    argv += ["--ro-bind", "/etc", "/static", "--bind", etc, "/etc", "--bind", run, "/run"]
    return [*argv, *(options or ("--ro-bind", "/bin", "/bin")), "--"]


def _nixos(world):
    """Programs are in the store alone, but for /bin/sh, /usr/bin/env and the tests' Python."""
    system = "/run/current-system/sw"
    options = ["--ro-bind", "/usr", STORE, "--setenv", "PATH", f"{system}/bin"]
    for folder in ("/usr/bin", "/usr/sbin"):
        options += ["--tmpfs", folder]
    for name in ("/bin/sh", "/usr/bin/env", *map(str, Path("/usr/bin").glob("python3*"))):
        if os.path.exists(name):
            options += ["--ro-bind", name, name]
    wrapper = rearranged(world, *options)
    (world.base / "run/current-system").mkdir()
    (world.base / "run/current-system/sw").symlink_to(STORE)
    world.env["SHELL"] = f"{system}/bin/bash"
    return wrapper


def _systemd_resolved(world):
    wrapper = rearranged(world)
    world.write(world.base / "run/systemd/resolve/stub-resolv.conf", "nameserver 127.0.0.53\n")
    (world.base / "etc/resolv.conf").unlink(missing_ok=True)
    (world.base / "etc/resolv.conf").symlink_to("../run/systemd/resolve/stub-resolv.conf")
    (world.base / "etc/nsswitch.conf").unlink(missing_ok=True)
    names = "passwd: files\ngroup: files\nhosts: files resolve [!UNAVAIL=return]\n"
    world.write(world.base / "etc/nsswitch.conf", names)
    return wrapper


def _linked_home(world):
    (world.base / "link").symlink_to("home")
    world.env["HOME"] = str(world.base / "link")
    return []


def _old_bubblewrap(world):
    if not (program := os.environ.get("PINFOLD_TEST_OLD_BUBBLEWRAP")):
        pytest.skip("PINFOLD_TEST_OLD_BUBBLEWRAP names no program")
    return with_bubblewrap(world, program)


def with_bubblewrap(world, program, also=":"):
    world.env["OTHER_BUBBLEWRAP"] = str(program)
    return prepared(f'mount --bind "$OTHER_BUBBLEWRAP" {shutil.which("bwrap")}; {also}')


# A prefix, or a function of the world that makes one.
MODES = {
    "native": [],
    "root": prepared(":", then=()),
    "non-root": prepared(":"),
    "no-landlock": refusing(_LANDLOCK_CREATE_RULESET, 38),
    # What a kernel answers when it has Landlock, but not a right that is asked for.
    "old-landlock": refusing(_LANDLOCK_CREATE_RULESET, 22),
    "listener-taken": [sys.executable, "-Ic", _LISTENING],  # as on some WSL2
    "no-inotify": prepared("echo 0 >/proc/sys/user/max_inotify_instances"),
    "few-watches": prepared("echo 3 >/proc/sys/user/max_inotify_watches"),
    "masked-proc": prepared("mount --bind /dev/null /proc/uptime"),
    "old-bubblewrap": _old_bubblewrap,
    "nixos": _nixos,
    "systemd-resolved": _systemd_resolved,
    "linked-home": _linked_home,
}
_SECCOMP = {"x86_64": 317, "aarch64": 277}.get(os.uname().machine, 0)
# Its Landlock lacks the right for Unix sockets, and its seccomp WAIT_KILLABLE_RECV.
LINUX_5_15 = [*MODES["old-landlock"], *refusing(_SECCOMP, 22, flag=32, argument=1)]
NO_PTRACE = refusing({"x86_64": 101, "aarch64": 117}.get(os.uname().machine, 0), 1)
NO_OVERLAYS = refusing(430, 19)  # fsopen gives ENODEV, as for a file system that is not there
NO_NAMESPACES = prepared("echo 0 >/proc/sys/user/max_user_namespaces", then=())


def reduce(world, mode):
    if mode not in ("native", "linked-home") and sys.platform != "linux":
        pytest.skip("a Linux mode")
    if mode == "masked-proc":
        world.sandbox("user", enableWeakerNestedSandbox=True)
    if mode == "listener-taken":
        world.settings("user", {"pinfold": {"broker": False}})
    world.wrapper = MODES[mode](world) if callable(MODES[mode]) else MODES[mode]
    return world
