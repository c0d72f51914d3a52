"""A user's clone of pinfold, and a throwaway home made ready to install it in."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from sandbox_core.host.place import MANAGED_DIR
from tests.support.claude import CHECKOUT, Claude, claude_binary, trust

SOURCE = "https://git.example.com/tools/pinfold.git"
_SHIPPED = (
    *(".claude-plugin", "hooks", "sandbox_core", "settings", "skills"),
    *("install.sh", "plugin.json", "pyproject.toml", "README.md"),
)
_INDEX_SETTINGS = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_", "HTTPS_PROXY", "https_proxy")
needs_builtin = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("socat"), reason="the built-in sandbox needs socat"
)


def ok(world, *args, **options):
    done = world.pinfold(*args, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def clone(world):
    target = world.path("~/src/pinfold")
    target.mkdir(parents=True)
    for name in _SHIPPED:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, target / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy2(CHECKOUT / name, target / name, follow_symlinks=False)
    world.host("git init -q; git add .; git commit -qm release", cwd=target)
    return target


def as_a_new_user(world, *, claude=True):
    """With no pinfold on PATH, and with this machine's way to a package index."""
    world.env |= {k: v for k, v in os.environ.items() if k.startswith(_INDEX_SETTINGS)}
    world.env |= {
        "PATH": f"{world.home}/.local/bin:/usr/bin:/bin",
        "PINFOLD_BASE_PYTHON": os.path.realpath(sys.executable),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    world.env.setdefault("PIP_CACHE_DIR", str(CHECKOUT / ".cache/pip"))
    if claude:
        add_claude(world)


def add_claude(world):
    link = world.path("~/.local/bin/claude")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path(claude_binary()).resolve())


def manage(world, monkeypatch, settings):
    """Start Claude Code in a mount namespace whose /etc holds these managed settings."""
    file = world.write(world.base / "managed/managed-settings.json", settings)
    etc = ["--tmpfs", "/etc"]
    for entry in os.scandir("/etc"):
        if entry.is_symlink():
            etc += ["--symlink", os.readlink(entry), entry.path]
        elif entry.path != MANAGED_DIR:
            etc += ["--bind", entry.path, entry.path]
    managed = ["bwrap", "--dev-bind", "/", "/", *etc, "--bind", str(file.parent), MANAGED_DIR]
    managed += ["--die-with-parent"]
    script = f'#!/bin/sh\nexec {shlex.join([*managed, claude_binary()])} "$@"\n'
    world.write(world.base / "claude", script).chmod(0o755)
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", str(world.base / "claude"))
    return managed


def session(world, **options):
    """Claude Code with only what is installed in this home."""
    trust(world.env, world.project)
    return Claude(world.project, world.env, plugin=None, **options)


def is_confined(claude, world):
    """Whether a command that certainly ran was kept from writing in the home."""
    outside = world.path("~/outside")
    result = claude.bash("echo it-ran; touch ~/outside")
    assert "it-ran" in result.text, result.text
    escaped = outside.exists()
    outside.unlink(missing_ok=True)
    return not escaped
