"""Runs one session many times, each with a different one of pinfold's file-system calls failing.

`injector.py SCRIPT PART PARTS` prints a JSON line for each run. The calls are found by watching a
run in which none fails, so new code is covered as it comes. A call is known by the lines that led
to it, and fails for every path until the first command has ended. A second command then runs.
"""

import builtins
import errno
import io
import json
import os
import pkgutil
import shutil
import sys
import tempfile
from importlib import import_module

import jsonschema  # noqa: F401  loaded once, and not in each run

import sandbox_core
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

PACKAGE = os.path.dirname(sandbox_core.__file__) + "/"
# What Python itself says takes a path or a descriptor, and the rest of the kind.
CALLS = {call.__name__ for call in os.supports_dir_fd | os.supports_fd} - {"execve"}
CALLS |= {"lstat", "fstat", "replace", "read", "write", "fsync", "ftruncate"}
CALLS -= {"access"}  # which raises nothing
DEPTH = 2  # lines: a helper is tried once for each of its callers


class Faults:
    def __init__(self, failing):
        self.failing, self.seen, self.hits = failing, {}, 0
        for module, name in (*((os, n) for n in CALLS), (io, "open"), (builtins, "open")):
            setattr(module, name, self._wrapped(name, getattr(module, name)))

    def _wrapped(self, name, call):
        def wrapper(*args, **options):
            frame, lines = sys._getframe(1), []
            while frame and len(lines) < DEPTH:
                if (file := frame.f_code.co_filename).startswith(PACKAGE):
                    lines.append(f"{file.removeprefix(PACKAGE)}:{frame.f_lineno}")
                frame = frame.f_back
            if lines:
                self.seen[site := " < ".join((name, *lines))] = None
                if site == self.failing:
                    self.hits += 1
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
            return call(*args, **options)

        return wrapper


def attempt(session, script, result):
    """The file tools' answers, and then the command."""
    try:
        for action, name in json.loads(os.environ["SHUT"]):
            if session.look().decide(action, name).allowed:
                result["allowed"].append(name)
        with open(os.devnull) as nothing, tempfile.TemporaryFile("w+") as output:
            fds = (nothing.fileno(), output.fileno(), output.fileno())
            session.start(["bash", "-c", script], os.environ, os.getcwd(), fds, label="git").wait()
            output.seek(0)
            result["outputs"].append(output.read())
    except (PinfoldError, OSError) as error:
        result["errors"].append(str(error))


def run(script, failing):
    faults = Faults(failing)
    result = {"site": failing, "allowed": [], "outputs": [], "errors": []}
    try:
        with Session.temporary(Place.find(os.getcwd(), os.environ), os.environ) as session:
            attempt(session, script, result)
            sites, faults.failing = list(faults.seen), None
            if faults.hits:
                attempt(session, script, result)
            result["sites"] = None if failing else sites
    except (PinfoldError, OSError) as error:
        result["errors"].append(str(error))
    return {**result, "hits": faults.hits}


def in_a_fresh_world(script, failing):
    """In a child, so that no cache outlives a run."""
    home, project = os.environ["HOME"], os.environ["PWD"]
    shutil.rmtree(home)
    shutil.copytree(f"{home}.model", home, symlinks=True)
    os.chdir(project)
    with tempfile.TemporaryFile("w+") as report:
        if (child := os.fork()) == 0:
            try:
                result = run(script, failing)
            except BaseException as error:
                result = {"site": failing, "crash": repr(error)}
            json.dump(result, report)
            report.flush()
            os._exit(0)
        os.waitpid(child, 0)
        report.seek(0)
        result = json.load(report)
    result["changed"] = [name for _, name in json.loads(os.environ["SHUT"]) if changed(name, home)]
    print(json.dumps(result), flush=True)
    return result


def changed(name, home):
    with open(name, "rb") as now, open(f"{home}.model{name.removeprefix(home)}", "rb") as before:
        return now.read() != before.read()


if __name__ == "__main__":
    script, part, parts = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    for module in pkgutil.walk_packages(sandbox_core.__path__, "sandbox_core."):
        if module.name.split(".")[1] in ("egress", "confine") and ".macos" not in module.name:
            import_module(module.name)
    shutil.copytree(os.environ["HOME"], os.environ["HOME"] + ".model", symlinks=True)
    for site in sorted(in_a_fresh_world(script, None)["sites"])[part::parts]:
        in_a_fresh_world(script, site)
