"""The sandbox's usual failures, and the services and folders that would let a command out.

A sign is plain text in lower case, looked for in a command's output. A path is relative to the
home folder, or to where a variable points.
"""

from __future__ import annotations

from typing import NamedTuple

from sandbox_core.host.toolchains import EXCLUDE, IN_THEIR_TERMINAL


class Login(NamedTuple):
    signs: tuple[str, ...]
    files: tuple[str, ...]
    variables: tuple[str, ...] = ()
    marks: str = r"\w"  # a regular expression for what the file holds after a login
    fix: str = ""  # by default, to mask the file or the variable


class Service(NamedTuple):
    """Whoever can talk to one can start a program outside the sandbox, or type into one."""

    names: str  # a regular expression for its socket's path, or for the program that listens
    fix: str
    ports: tuple[int, ...] = ()
    signs: tuple[str, ...] = ()
    present: tuple[str, ...] = ()  # variables and paths, of which one shows that the user has it


class Symptom(NamedTuple):
    signs: tuple[str, ...]
    advice: str
    platform: str = ""  # on which the sandbox causes it
    pattern: str = ""  # a regular expression that has to match as well


SERVICES = {
    "Docker": Service(
        "docker|podman|containerd|crio|colima|orbstack", EXCLUDE.format("docker"), (2375, 2376)
    ),
    "the message bus (D-Bus)": Service(
        "system_bus_socket|/bus$|dbus|at-spi|systemd/private",
        "For a bus of its own, run: dbus-run-session -- COMMAND. For the desktop's, ask the user "
        "to run it in their own terminal.",
        signs=(
            '" message bus', "failed to connect to bus", "failed to connect to the bus",
            "scope bus via", "cannot autolaunch d-bus", "dbus.error.", "dbus-launch",
        ),
        present=("DBUS_SESSION_BUS_ADDRESS", "/run/dbus/system_bus_socket"),
    ),
    "the display": Service(
        r"\.X11-unix|wayland-|^X(org|wayland)$",
        "Run it headless, or with a display of its own: xvfb-run -a COMMAND",
        tuple(range(6000, 6020)),
        (
            "open display", "connect to display", "open x display", "missing x server",
            "connect to x server", "connect to x11", "connect to wayland", "connect to a wayland",
            "without having a xserver",
        ),
        ("DISPLAY", "WAYLAND_DISPLAY"),
    ),
    "the user's tmux": Service("tmux", "For a server of its own, run: tmux -L NAME"),
    "the user's terminal or editor": Service(
        r"/screens?/|^screen$|zellij|kitty|wezterm|alacritty|nvim|emacs|vscode-ipc"
        r"|sway-ipc|/i3/|/hypr/",
        IN_THEIR_TERMINAL,
    ),
    "an open SSH connection": Service(r"^ssh$", "Run ssh with: -o ControlPath=none"),
    "a service that runs programs": Service(
        "libvirt|lxd|incus|snapd|watchman|supervisor(d|.sock)|/.pm2/", IN_THEIR_TERMINAL
    ),
    "a debugger": Service("(?!)", "Start the program to debug in the sandbox.", (9222, 9229)),
}  # fmt: skip

_NO_NESTING = "a sandbox or a container cannot start inside this one"
SYMPTOMS = {
    "watchman": Symptom(
        ("watchman",),
        "Watchman is a service outside the sandbox. Run: jest --no-watchman",
        pattern=r"watchman (crawl failed|error|.*get-sockname)|watchman: .*(denied|permitted)",
    ),
    "docker": Symptom(
        ("docker",),
        f"Docker's socket would open the whole host, so it is shut. {SERVICES['Docker'].fix}",
        pattern=r"(permission denied|operation not permitted) while trying to connect to the docker"
        r"|docker\.sock.*(permission denied|operation not permitted)",
    ),
    "ssh": Symptom(
        ("unix_listener: cannot bind to path",),
        "ssh cannot share connections from the sandbox. Run it with: -o ControlPath=none",
    ),
    "pnpm": Symptom(
        ("err_pnpm_unexpected_store", "err_pnpm_aborted_remove_modules_dir_no_tty"),
        "node_modules was installed from another pnpm store than the sandbox's. "
        "Run: pnpm install --config.confirmModulesPurge=false",
    ),
    "rename": Symptom(
        ("cross-device link",),
        "/tmp is a mount of its own in the sandbox, so nothing can be renamed out of it. "
        "Run it with TMPDIR set to a folder in the project.",
        "linux",
        r"cross-device link.*/tmp/|/tmp/.*cross-device link",
    ),
    "chromium": Symptom(
        ("no usable sandbox", "failed to move to new namespace", "suid sandbox helper"),
        "Chromium's own sandbox cannot start inside this one. Start it with --no-sandbox.",
        "linux",
    ),
    "unshare": Symptom(
        (
            "unshare failed: operation not", "bwrap: no permissions to creat",
            "creating new namespace failed", "cannot clone: operation not", "clone_newuser",
            "support the kernel namespaces", "create user namespace", "create a user namespace",
            "create new user namespace", "cannot re-exec process",
        ),
        f"commands can make no namespace, so {_NO_NESTING}. Turn the program's own sandbox off, "
        "since this one holds, or ask the user to run it in their own terminal.",
        "linux",
    ),
    "sandbox-exec": Symptom(
        ("sandbox_apply: operation not permitted",),
        f"{_NO_NESTING}. Turn the program's own off, as with: swift build --disable-sandbox",
        "darwin",
    ),
    "sudo": Symptom(
        ('"no new privileges" flag is set', "sudo: "),
        f"nothing can gain privileges in the sandbox. {IN_THEIR_TERMINAL}",
        "linux",
        r"no new privileges|sudo: .*(owned by uid|effective uid is not 0)",
    ),
    "go": Symptom(
        ("osstatus -26276", "x509: "),
        "Go programs such as gh, gcloud and terraform check certificates through trustd, which is "
        "shut. Ask the user to set sandbox.enableWeakerNetworkIsolation to true.",
        "darwin",
        r"osstatus -26276|x509: .*(trustd|secpolicycreatessl)",
    ),
}  # fmt: skip

# Written in passing by programs that carry on if they cannot: regular expressions for a path's end.
INCIDENTAL_WRITES = {
    "python": r"__pycache__(/.*)?|[^/]*\.pyc(\.\d+)?",
    "shells": r"\.[^/]*(history|hist|hst|hsts)([.-][^/]*)?|\.zcompdump[^/]*|\.viminf[^/]*",
    "git": r"index\.lock",  # `git status` refreshes the index if it can
    "gpg": r"trustdb\.gpg",
    "fontconfig": r"\.?fontconfig(/.*)?|fonts/(.*/)?\.uuid[^/]*",
    "go": r"go/telemetry(/.*)?|\.config/go",
    "npm": r"configstore(/update-notifier-.*)?",
    "pyenv": r"shims/\.\w+-shim",
}

# What the user's own programs load as code, beside PATH and the paths that are never written.
LOADED_OUTSIDE = {
    "system": ("/etc", "/var/spool/cron", "bin", ".local/bin", ".local/lib"),
    "desktop": (".local/share/applications", ".local/share/dbus-1"),
    "shells": (".oh-my-zsh", ".local/share/bash-completion", ".config/tmux", ".tmux"),
    "vim": (".vimrc", ".vim", ".config/nvim", ".local/share/nvim"),
    "emacs": (".emacs", ".emacs.d", ".config/emacs"),
    "code": (".vscode", ".vscode-server", ".config/Code/User"),
    "cargo": (".cargo/config", ".cargo/config.toml", ".cargo/env", ".rustup"),
    "gradle": (".gradle/init.d", ".gradle/init.gradle", ".gradle/gradle.properties"),
    "maven": (".m2/settings.xml", ".mavenrc"),
    "pip": (".config/pip", ".pip"),
    "npm": (".npmrc", ".yarnrc", ".yarnrc.yml", ".nvm"),
    "gdb": (".gdbinit",),
}
