"""A program that does random things to the folder that it runs in: `SEED COUNT`."""

import contextlib
import ctypes
import mmap
import os
import random
import shutil
import sys

NAMES = ("a", "b", "c", "d e", "\udcffé\n")
_EXCHANGE = 2


def _write(path, mode, data):
    with open(path, mode) as file:
        file.write(data)


def _write_mapped(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = (memory[0] + 1) % 256


def _exchange(first, second):
    libc, first, second = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        libc.renamex_np(first, second, _EXCHANGE)
    else:
        libc.renameat2(-100, first, -100, second, _EXCHANGE)


def _save_by_rename(path, data):
    _write(f"{path}~", "wb", data)
    os.replace(f"{path}~", path)


def act(chance):
    existing = sorted(
        os.path.join(folder, name)
        for folder, inner, files in os.walk(".")
        for name in inner + files
    )
    folders = [".", *(p for p in existing if os.path.isdir(p) and p.count("/") < 3)]
    fresh = os.path.join(chance.choice(folders), chance.choice(NAMES))
    old, other = (chance.choice(existing or [fresh]) for _ in range(2))
    either, data = chance.choice((fresh, other)), chance.randbytes(chance.choice((0, 5, 5, 9000)))
    is_pipe = any(
        os.path.exists(p) and not (os.path.isfile(p) or os.path.isdir(p)) for p in (old, fresh)
    )
    writes = (
        lambda: _write(fresh, "wb", data),
        lambda: _write(fresh, "wb", data),
        lambda: _write(old, "ab", data),
        lambda: _write(old, "wb", data),
        lambda: _write_mapped(old),
        lambda: _save_by_rename(old, data),
    )
    others = (
        lambda: os.truncate(old, 3),
        lambda: os.mkdir(fresh),
        lambda: os.mkdir(fresh, 0o750),
        lambda: os.rmdir(old),
        lambda: os.unlink(old),
        lambda: shutil.rmtree(old) if os.path.isdir(old) else None,
        lambda: os.rename(old, either),
        lambda: os.rename(old, either),
        lambda: _exchange(old, other),
        lambda: os.symlink(chance.choice(NAMES), fresh),
        lambda: os.link(old, fresh, follow_symlinks=False),
        lambda: os.chmod(
            old, chance.choice((0o700, 0o755, 0o555 if os.path.isdir(old) else 0o444))
        ),
        lambda: os.mkfifo(fresh) if chance.random() < 0.2 else None,
    )
    with contextlib.suppress(OSError, ValueError):
        chance.choice(others if is_pipe else writes + others)()


if __name__ == "__main__":
    chance = random.Random(sys.argv[1])
    for _ in range(int(sys.argv[2])):
        act(chance)
