"""A script that makes sequences of file calls, each in a fresh folder, and prints the results.

It reads one JSON list of calls a line. The same script runs inside the sandbox and outside.
"""

import ctypes
import errno
import fcntl
import json
import os
import socket
import stat
import subprocess
import sys
import tempfile

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


class Calls:
    """A name that begins with `@` is relative to a descriptor, and one with `/` is absolute."""

    def __init__(self, top):
        self.top, self.fds = top, [os.open(top, os.O_RDONLY)]
        self.folder = self.fds[0]

    def at(self, name):
        if name.startswith("@"):
            return name[1:], self.folder
        if name.startswith("#"):
            return f"/proc/self/fd/{self.fds[-1]}{name[1:]}", None
        return (self.top + name if name.startswith("/") else name), None

    def open(self, name, flags, mode):
        path, folder = self.at(name)
        how = sum({getattr(os, f"O_{flag}") for flag in flags}) | os.O_NONBLOCK
        self.fds.append(fd := os.open(path, how, mode, dir_fd=folder))
        if how & os.O_ACCMODE and stat.S_ISREG(os.fstat(fd).st_mode):
            os.write(fd, b"text")
        return fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW, os.fstat(fd).st_mode

    def one(self, call, name, *arguments):
        path, folder = self.at(name)
        getattr(os, call)(path, *arguments, dir_fd=folder)

    def symlink(self, target, name):
        path, folder = self.at(name)
        os.symlink(self.at(target)[0], path, dir_fd=folder)

    def two(self, call, old, new, flags):
        both = (self.at(old), self.at(new))
        (a, at_a), (b, at_b) = ((path.encode(), -100 if fd is None else fd) for path, fd in both)
        checked(getattr(libc, call)(at_a, a, at_b, b, flags))

    def truncate(self, name, length):
        os.truncate(self.at(name)[0], length)

    def fchmod(self, mode):
        os.fchmod(self.fds[-1], mode)

    def chdir(self, name):
        os.chdir(self.at(name)[0])

    def pin(self, name):
        self.fds.append(os.open(self.at(name)[0], os.O_RDONLY | os.O_NONBLOCK))
        self.folder = self.fds[-1]

    def umask(self, mask):
        os.umask(mask)

    def bind(self, name):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(self.at(name)[0])


def tree(folder):
    found = {}
    for name in sorted(os.listdir(folder)):
        status = os.lstat(path := f"{folder}/{name}")
        facts = [status.st_mode, status.st_nlink]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.path.basename(os.readlink(path)).strip("0123456789"))
        elif stat.S_ISDIR(status.st_mode):
            os.chmod(path, 0o700)
            facts.append(tree(path))
        elif stat.S_ISREG(status.st_mode):
            facts.append(status.st_size)
        found[name] = facts
    return found


def run(sequence, base):
    """Deep enough that no `..` leads out."""
    outer = tempfile.mkdtemp(dir=base)
    os.umask(0o022)
    os.makedirs(top := outer + "/u" * 4)
    os.chdir(top)
    calls, results = Calls(top), []
    for name, *arguments in sequence:
        try:
            results.append(getattr(calls, name)(*arguments))
        except OSError as error:
            results.append(errno.errorcode.get(error.errno))
    os.chdir(base)
    for fd in calls.fds:
        os.close(fd)
    results.append(tree(outer))
    subprocess.run(["rm", "-rf", outer], check=True)
    return results


if __name__ == "__main__":
    base = os.getcwd()
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line), base)), flush=True)
