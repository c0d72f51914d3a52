"""A script that holds one session and takes requests as JSON lines. See live.py."""

import json
import os
import posix
import sys
import tempfile
import threading

from sandbox_core import log
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.report.explain.account import explain
from sandbox_core.session.session import Session


def run(session, script):
    outcome, output = _outcome(session, script)
    return {"status": outcome.status, "output": output, "notes": outcome.notes}


def _outcome(session, script):
    with open(os.devnull) as nothing, tempfile.TemporaryFile("w+", errors="replace") as output:
        fds = (nothing.fileno(), output.fileno(), output.fileno())
        job = session.start(["bash", "-c", script], os.environ, os.getcwd(), fds, label=script)
        outcome = job.wait()
        output.seek(0)
        return outcome, output.read()


def start_reading(session, argv, pid, fd):
    """Leaves a command running, with another process's descriptor as its input."""
    from sandbox_core.host.linux.syscalls import pidfd_getfd, pidfd_open

    with open(pidfd_getfd(pidfd_open(pid), fd)) as theirs:
        session.start(argv, os.environ, "/", (theirs.fileno(), 2, 2), label=argv[-1])


def told(session, script):
    """The lines that would follow its output, and the refusals that the session was given."""
    given = []
    outcome, output = _outcome(session, script)
    session.mailbox.refused = given.append
    lines = explain(script, output, os.getcwd(), outcome, session.audit, session.mailbox)
    del session.mailbox.refused
    return "\n".join(lines), [decision.subject for decision in given]


def expect_command(session):
    session.expect_command()


def judge(session, action, paths):
    return [session.look().decide(action, path).allowed for path in paths]


def grant(session, kind, target):
    session.grant(Grant(kind, target))


def check(session):
    """Runs the check that a session makes twice a second while a job runs."""
    session.revoke()


def break_call(session, name, path, number, background):
    """From now on `os.NAME(path)` fails, on the watching thread or on all. No number: a bug."""
    real = getattr(os, name)

    def broken(*args, **options):
        here = not background or threading.current_thread() is not threading.main_thread()
        if here and args[:1] == (path,):
            raise OSError(number, os.strerror(number), path) if number else KeyError("a bug")
        return real(*args, **options)

    setattr(os, name, broken)


def mend_call(session, name):
    setattr(os, name, getattr(posix, name))


def problems(session):
    return [str(problem) for problem in session.problems()]


if __name__ == "__main__":
    place = Place.find(os.getcwd(), os.environ)
    log.log_to(place.folders.log)
    with Session.temporary(place, os.environ) as session:
        print(os.getpid(), flush=True)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            try:
                reply = {"result": globals()[name](session, *arguments)}
            except PinfoldError as error:
                reply = {"error": str(error)}
            print(json.dumps(reply), flush=True)
