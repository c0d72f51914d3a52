"""A throwaway home with a git project in it, and the ways to act there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SECRET = "s3cr3t-5d0c41b7e9"
PINFOLD = [sys.executable, "-I", "-X", "utf8", "-m", "sandbox_core"]
SETTINGS = {
    "project": ".claude/settings.json",
    "local": ".claude/settings.local.json",
    "user": "~/.claude/settings.json",
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs the Linux backend")


class World:
    """Each runner returns a CompletedProcess whose `stdout` holds both streams."""

    def __init__(self, base: Path):
        self.base = base
        self.home = base / "home"
        self.project = self.home / "work/app"
        self.project.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "USER": "dev",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "PATH": f"{self.home}/.local/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.wrapper = []  # what to start pinfold with, to take something away from it
        self.write("~/.gitconfig", "[user]\nname = Dev\nemail = dev@example.test\n")
        self.write("README.md", "hello\n")
        self.host("git init -qb main; git add .; git commit -qm start")

    def path(self, name):
        """`~/x` is in the home, and a relative name in the project."""
        name = str(name)
        return self.home / name[2:] if name.startswith("~/") else self.project / name

    def write(self, name, text=SECRET):
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def settings(self, scope, settings):
        """Merge `settings` into the project, local or user file."""
        path = self.path(SETTINGS[scope])
        before = json.loads(path.read_text()) if path.exists() else {}
        self.write(path, json.dumps(merged(before, settings), indent=2))

    def sandbox(self, scope="local", **block):
        self.settings(scope, {"sandbox": block})

    def call(self, argv, cwd=None, env=None, input="", timeout=120):
        return subprocess.run(
            argv,
            cwd=cwd or self.project,
            env={**self.env, **(env or {})},
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )

    def host(self, script, **options):
        """Run a script as the user would in their own terminal. It must succeed."""
        done = self.call(["bash", "-ec", script], **options)
        assert done.returncode == 0, done.stdout
        return done

    def pinfold(self, *args, **options):
        return self.call([*self.wrapper, *PINFOLD, *map(str, args)], **options)

    def run(self, script, **options):
        """Run a script under `pinfold run`. It must start: a dead sandbox passes no test."""
        marker = "sandbox-started\n"
        done = self.pinfold("run", "--", "bash", "-c", f"echo {marker}{script}", **options)
        assert marker in done.stdout, done.stdout
        done.stdout = done.stdout.replace(marker, "", 1)
        return done


def slug_of(folder):
    """Claude Code's name for a project."""
    return re.sub(r"[^a-zA-Z0-9]", "-", str(folder))


def remove_world(base):
    """With the folders that Claude Code named after its projects."""
    slug = slug_of(base)
    for folder in (base, *Path(f"/tmp/claude-{os.getuid()}").glob(f"{slug}-*")):
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        subprocess.run(["rm", "-rf", folder], capture_output=True)  # It copes with any depth.


def merged(base, extra):
    both = {k: merged(base[k], v) for k, v in extra.items() if isinstance(base.get(k), dict)}
    return {**base, **extra, **both}
