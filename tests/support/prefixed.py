"""Starts hooks and MCP servers as Claude Code does: as its own children, through the entry."""

import json
import shlex
import socket
import subprocess
import sys
from multiprocessing.connection import Connection

from tests.support.claude_stand_in import StandIn

_PARENT = """
import subprocess, sys
from multiprocessing.connection import Connection
link = Connection(int(sys.argv[1]))
while True:
    argv, options = link.recv()
    link.send(subprocess.run(argv, capture_output=True, timeout=90, **options))
"""
EVENT = json.dumps({"hook_event_name": "PreToolUse"}).encode()


def hook(command, event="PreToolUse", matcher="*", **more):
    hooks = [{"type": "command", "command": command, **more}]
    return {"hooks": {event: [{"matcher": matcher, "hooks": hooks}]}}


class Parent(StandIn):
    """`hook` and `server` each give a CompletedProcess, in bytes."""

    def __init__(self, world, *arguments, **environ):
        super().__init__(world)
        self.process.kill()
        self.process.wait()
        ours, theirs = socket.socketpair()
        self._link, self._environ = Connection(ours.detach()), {**world.env, **environ}
        with theirs:
            argv = [*world.wrapper, sys.executable, "-c", _PARENT, str(theirs.fileno()), *arguments]
            self.process = subprocess.Popen(argv, env=self._environ, pass_fds=[theirs.fileno()])
        self.env |= {"CLAUDE_PID": str(self.process.pid), **environ}
        self.wrapper = world.wrapper

    def hook(self, line, event=EVENT, cwd=None, **env):
        argv = ["/bin/sh", "-c", shlex.join([str(self.entry), line])]
        return self._start(argv, {**self.env, **env}, event, cwd)

    def server(self, *words, cwd=None, **env):
        return self._start([self.entry, shlex.join(words)], {**self._environ, **env}, b"", cwd)

    def _start(self, argv, env, given, cwd):
        env = {"CLAUDE_PROJECT_DIR": str(self.world.project), **env}
        self._link.send((argv, {"env": env, "input": given, "cwd": cwd or self.world.project}))
        return self._link.recv()
