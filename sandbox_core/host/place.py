"""Where a session runs: its project, the user's folders, and the settings files that apply."""

from __future__ import annotations

import os
import pwd
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.checkout import Checkout, find_checkout
from sandbox_core.host.folders import Folders
from sandbox_core.host.git_sources import GitSources
from sandbox_core.host.given_settings import GivenSettings
from sandbox_core.host.toolchains import FOLDER_VARIABLES, NEEDED_VARIABLES, SETTINGS_VARIABLES
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join

MANAGED_DIR = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_PROFILES = "/Library/Managed Preferences"
_PROFILE = "com.anthropic.claudecode.plist"
PROJECT_FILE = ".claude/settings.json"
LOCAL_FILE = ".claude/settings.local.json"
# Variables that move a credential store or a start-up file, or say where a program is.
POINTERS = (
    "XDG_CONFIG_HOME", "ZDOTDIR", "BASH_ENV", "SHELL", "CLAUDE_CODE_EXECPATH",
    "AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "CARGO_HOME", "CLOUDSDK_CONFIG",
    "DOCKER_CONFIG", "GH_CONFIG_DIR", "GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG",
    "NETRC", "PATH", "CONDA_EXE", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", *SETTINGS_VARIABLES,
    *FOLDER_VARIABLES, *NEEDED_VARIABLES,
)  # fmt: skip
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
_DARWIN_USER_TEMP_DIR = 65537  # confstr(3): Apple's tools use it whatever TMPDIR says


@dataclass(frozen=True)
class Place:
    """The folders that matter to one session. Every path is absolute and holds no link."""

    start: str
    root: str  # the git top level, else `start`
    main_root: str  # the root of the main worktree, else `root`
    home: str
    config_dir: str
    git_dir: str | None
    common_dir: str | None
    temp: tuple[str, ...]
    managed_dir: str
    folders: Folders
    git_sources: GitSources
    pointers: tuple[tuple[str, str], ...] = ()  # the absolute paths in POINTERS, as written
    device_profiles: tuple[str, ...] = ()  # macOS: the user's, then the device's
    # With another provider, Claude Code fetches no settings from its server.
    other_provider: bool = False
    given: GivenSettings | None = None  # These come from `claude --settings`, for one session.
    is_wsl: bool = False

    @classmethod
    def find(
        cls,
        start: str | os.PathLike[str],
        environ: Mapping[str, str],
        config_dir: str | None = None,
    ) -> Place:
        start = real_path(start)
        home = real_path(environ.get("HOME") or os.path.expanduser("~"))
        config_dir = config_dir or environ.get("CLAUDE_CONFIG_DIR") or join(home, ".claude")
        temp = _temp_folders(environ, home)
        checkout = find_checkout(start)
        # A repository of dotfiles must not make the whole home one project, nor may a `.git`
        # that some sandbox left in /tmp.
        too_wide = checkout and (inside(home, checkout.root) or checkout.root in temp)
        if checkout is None or (too_wide and checkout.root != start):
            checkout = Checkout(start, start)
        folders = Folders.of_environment(environ, home)
        return cls(
            start=start,
            root=checkout.root,
            main_root=checkout.main_root,
            home=home,
            config_dir=real_path(config_dir),
            git_dir=checkout.git_dir,
            common_dir=checkout.common_dir,
            temp=temp,
            managed_dir=real_path(MANAGED_DIR),
            folders=folders,
            git_sources=GitSources.of(environ, home),
            pointers=_pointers(environ, home),
            device_profiles=_device_profiles() if sys.platform == "darwin" else (),
            other_provider=_uses_other_provider(environ),
            given=GivenSettings.named_in(environ, folders),
            is_wsl="WSL_DISTRO_NAME" in environ or os.path.isdir("/run/WSL"),
        )

    @property
    def shared(self) -> Place:
        """This place as other sessions see it, without this session's `--settings`."""
        return replace(self, given=None)

    def pointed(self, variable: str) -> list[str]:
        """Return the absolute paths in one of the variables of POINTERS."""
        return [path for name, path in self.pointers if name == variable]

    @property
    def local_settings(self) -> str:
        """The local settings file, at the main root unless that is home or someone else's."""
        root = self.main_root
        ours = all(map(_ours, (root, join(root, ".git"), join(root, ".claude"))))
        return join(root if ours and root != self.home else self.start, LOCAL_FILE)

    @property
    def project_settings(self) -> str:
        return join(self.root, PROJECT_FILE)

    @property
    def user_settings(self) -> str:
        return join(self.config_dir, "settings.json")

    @property
    def server_settings(self) -> str:
        """Claude Code's copy of the settings that its server delivers."""
        return join(self.config_dir, "remote-settings.json")


def _device_profiles() -> tuple[str, ...]:
    device = join(_PROFILES, _PROFILE)
    try:
        return join(_PROFILES, f"{pwd.getpwuid(os.getuid()).pw_name}/{_PROFILE}"), device
    except KeyError:
        return (device,)


def _uses_other_provider(environ: Mapping[str, str]) -> bool:
    switches = (environ.get(f"CLAUDE_CODE_USE_{name}", "") for name in _PROVIDERS)
    host = environ.get("ANTHROPIC_BASE_URL", "").split("://")[-1].partition("/")[0]
    chosen = any(value.strip().lower() in ("1", "true", "yes", "on") for value in switches)
    return chosen or host.lower().removesuffix(":443") not in ("", "api.anthropic.com")


def _ours(path: str) -> bool:
    status = disk.status(path, follow=True)
    return status is None or status.st_uid == os.geteuid()


def _temp_folders(environ: Mapping[str, str], home: str) -> tuple[str, ...]:
    named = [environ.get(name, "") for name in ("TMPDIR", "CLAUDE_CODE_TMPDIR")]
    if sys.platform == "darwin":
        with logged(OSError, ValueError):
            named.append(os.confstr(_DARWIN_USER_TEMP_DIR) or "")
    real = (real_path(path) for path in named if os.path.isabs(path))
    # TMPDIR=$HOME must not open the home folder.
    narrow = [path for path in real if not inside(home, path)]
    return tuple(dict.fromkeys([real_path("/tmp"), *narrow]))


def _pointers(environ: Mapping[str, str], home: str) -> tuple[tuple[str, str], ...]:
    names = (name for name in dict.fromkeys(POINTERS) if name in environ)
    pairs = [(name, path) for name in names for path in environ[name].split(":")]
    pairs = [(name, home + path[1:] if path[:2] == "~/" else path) for name, path in pairs]
    with logged(OSError):  # hooks are not told the binary's path
        if (pid := environ.get("CLAUDE_PID", "")).isdecimal():
            pairs.append(("CLAUDE_CODE_EXECPATH", os.readlink(f"/proc/{pid}/exe")))
    return tuple((name, os.path.normpath(path)) for name, path in pairs if os.path.isabs(path))


def trusted_folders(place: Place) -> list[str]:
    """Return the folders of PATH from which the user's tools are safe to run outside.

    That leaves out what a sandbox may write: the project, temp, caches and virtual environments.
    """
    tops = (place.root, *place.temp, str(place.folders.cache))
    writable = [top for top in tops if not inside(place.home, top)]
    return [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not any(inside(real_path(folder), top) for top in writable)
        and not os.path.exists(os.path.join(folder, "../pyvenv.cfg"))
    ]
