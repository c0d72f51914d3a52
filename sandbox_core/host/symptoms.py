"""The sandbox's usual failures, and the services and folders that would let a command out.

A sign is plain text in lower case, looked for in a command's output. A path is relative to the
home folder, or to where a variable points.
"""

from __future__ import annotations

import sys
from typing import Literal, NamedTuple

from sandbox_core.host.toolchains import EXCLUDE, IN_THEIR_TERMINAL
from sandbox_core.policy.decision import ASKS_FIRST


class Service(NamedTuple):
    """A service of the host's that would let a command run or type something outside."""

    names: str  # a regular expression for its socket's path, or for the program that listens
    fix: str
    ports: tuple[int, ...] = ()
    signs: tuple[str, ...] = ()
    present: tuple[str, ...] = ()  # variables and paths, of which one shows that the user has it


class Symptom(NamedTuple):
    """A failure that the sandbox causes, as a command's output shows it, and the advice for it."""

    signs: tuple[str, ...]
    advice: str
    platform: str = ""  # on which the sandbox causes it
    pattern: str = ""  # a regular expression that has to match as well
    # What has to hold as well: trustd is shut, the proxy ends TLS, no port can be bound, or
    # containers are off.
    cause: Literal["", "trustd", "authority", "binding", "no engine"] = ""


DOCKER_OUTSIDE = EXCLUDE.format("docker")
_DOCKER_INSIDE = (
    f"For an engine in the sandbox, at $DOCKER_HOST, run: pinfold allow containers{ASKS_FIRST}"
)
SERVICES = {
    "Docker": Service(
        "docker|podman|containerd|crio|colima|orbstack",
        _DOCKER_INSIDE if sys.platform == "linux" else DOCKER_OUTSIDE,
        (2375, 2376),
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

LEAVE_TLS_ALONE = (
    "To leave its TLS alone, ask the user to add the host to "
    'sandbox.network.tlsTerminate.excludeDomains, with "onlyWhereNeeded": true beside a new list.'
)
_NO_NESTING = "a sandbox or a container cannot start inside this one"
SYMPTOMS = {
    "watchman": Symptom(
        ("watchman",),
        "Watchman is a service outside the sandbox. Run: jest --no-watchman",
        pattern=r"watchman (crawl failed|error|.*get-sockname)|watchman: .*(denied|permitted)",
    ),
    "docker": Symptom(
        ("docker", "working container runtime"),
        f"Docker's socket would open the whole host, so it is shut. {SERVICES['Docker'].fix}",
        pattern=r"(trying|failed|cannot|n't) (to )?connect to (the )?docker"
        r"|docker\.sock.*(permission denied|operation not permitted|no such file)"
        r"|while fetching server api version|find a (working container runtime|valid docker env)",
        cause="no engine",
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
    "move": Symptom(
        ("cross-device link",),
        "a rename or a hard link cannot take a held file along, take a submodule to another "
        "folder, or lead from one writable place to another. Use mv or cp, which copy instead. "
        "For git mv of a submodule, ask the user to run it in their own terminal.",
        "linux",
        r"(?m)^(?!.*/tmp/).*cross-device link",
    ),
    "32-bit": Symptom(
        ("bad system call",),
        "A 32-bit program cannot run in the sandbox. "
        "Use a 64-bit build, or list the command in sandbox.excludedCommands.",
        "linux",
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
    "chromium on macOS": Symptom(
        ("sandbox initialization failed", "bootstrap_check_in"),
        "a browser can open no window and no sandbox of its own here. "
        "Use chrome-headless-shell, and start it with --no-sandbox.",
        "darwin",
    ),
    "homebrew": Symptom(
        ("not writable",),
        f"Homebrew's folders are read-only here, so do not chown them. {IN_THEIR_TERMINAL}",
        "darwin",
        r"not writable(?s:.{0,200})(homebrew|cellar)|(homebrew|cellar)\S* is not writable",
    ),
    "gradle": Symptom(
        ("proxy authentication required",),
        "Java 8 is not given the proxy's password, since it would print it. Use a newer Java, or "
        "add -Dhttps.proxyPassword=PASSWORD, with the one in $HTTPS_PROXY.",
        "darwin",
        r"could not (get|head) '.*\b407\b",
    ),
    "sudo": Symptom(
        ('"no new privileges" flag is set', "sudo: "),
        f"nothing can gain privileges in the sandbox. {IN_THEIR_TERMINAL}",
        "linux",
        r"no new privileges|sudo: .*(owned by uid|effective uid is not 0)",
    ),
    # pinfold cannot set the variable: a pip before 24.2, such as Apple's, stops at it.
    "pip": Symptom(
        ("osstatus -26276",),
        "pip checks certificates through trustd, which is shut. To have it use its own list, "
        "run it after: export PIP_USE_DEPRECATED=legacy-certs",
        "darwin",
        r"sslcertverificationerror.*osstatus -26276",
        "trustd",
    ),
    # These clients hang up without the alert by which the proxy knows the others.
    "certificate": Symptom(
        (
            "self_signed_cert_in_chain", "signed certificate in certificate chain",
            "have a known issuer", "does not match pinned public key", "certificate pinning fail",
        ),
        "at a host with a masked secret or a rule on requests, pinfold ends TLS, and a client "
        f"with a list of certificates of its own does not trust that. {LEAVE_TLS_ALONE}",
        cause="authority",
    ),
    "trustd": Symptom(
        ("osstatus -26276", "x509: "),
        "this program checks certificates through trustd, which is shut. One built with Go 1.27 "
        "or later does without. Or ask the user to set sandbox.enableWeakerNetworkIsolation to "
        "true.",
        "darwin",
        r"(?m)^(?!.*sslcertverificationerror).*osstatus -26276|x509: .*(trustd|secpolicycreatessl)",
        "trustd",
    ),
    "go": Symptom(
        ("x509: ",),
        "on macOS, a program built with Go before 1.27 ignores SSL_CERT_FILE, so it does not trust "
        "the proxy at a host with a masked secret or a rule on requests. Use a newer build, or "
        "ask the user to add the program to sandbox.excludedCommands.",
        "darwin",
        r"x509: .*(unknown authority|pinfold.*not trusted)",
        "authority",
    ),
    "bun": Symptom(
        ("failed copying files from cache", "clonefile"),
        "no folder can be cloned from where a rule may hide a file. "
        "Run: bun install --backend=copyfile",
        "darwin",
        r"(unexpected|eperm|permissiondenied): failed copying|(eperm|not permitted).*clonefile",
    ),
    "maven": Symptom(
        ("could not transfer artifact",),
        "Maven takes the proxy's password only from a settings file. Write one in $TMPDIR, with a "
        "<proxy> that has the host, port, username and password of $HTTPS_PROXY, and run: "
        "mvn -gs FILE",
        "darwin",
        r"could not transfer artifact.*(proxy authentication|\b407\b|unknown host|nodename nor)",
    ),
    "configd": Symptom(
        ("attempted to create a null object",),
        "this program stops if it cannot read the system's network settings, as older versions of "
        "uv do. Use a newer one, or ask the user to add "
        '"com.apple.SystemConfiguration.configd" to sandbox.network.allowMachLookup.',
        "darwin",
        "system-configuration",
    ),
    "keychain": Symptom(
        ("could not read username for",),
        "the keychain is shut, with any login that git keeps there. To use one without seeing "
        "it, ask the user to run: pinfold credentials mask github   (or gitlab)",
        "darwin",
    ),
    "listening": Symptom(
        ("operation not permitted",),
        "commands cannot listen on a port. Ask the user to set sandbox.network.allowLocalBinding "
        "to true.",
        "darwin",
        r"listen eperm.*:\d+|listen tcp.*bind: operation not|bindexception|bind\(2\) for .* port"
        r"|bind on address.*not permitted"
        r"|\.bind\((self.server_address|\().*\n(.*\^\n)?permissionerror",
        "binding",
    ),
    "setuid": Symptom(
        ("operation not permitted",),
        "macOS starts no set-user-ID program in a sandbox, and ps, top and sudo are such. "
        "To see what commands have left running, run: pinfold jobs",
        "darwin",
        r"(?m)\b(ps|top|sudo): operation not permitted|not permitted: (\S*/)?(ps|top|sudo)$",
    ),
}  # fmt: skip

# Written in passing by programs that carry on if they cannot: regular expressions for a path's end.
INCIDENTAL_WRITES = {
    "python": r"__pycache__(/.*)?|[^/]*\.pyc(\.\d+)?",
    "shells": r"\.[^/]*(history|hist|hst|hsts)([.-][^/]*)?|\.zcompdump[^/]*|\.viminf[^/]*",
    "pnpm": r"_tmp_\d+_[0-9a-f]+",  # It tries from which folders it can make hard links.
    "git": r"index\.lock",  # `git status` refreshes the index if it can
    "gpg": r"trustdb\.gpg",
    "fontconfig": r"\.?fontconfig(/.*)?|fonts/(.*/)?\.uuid[^/]*",
    "go": r"go/telemetry(/.*)?|\.config/go",
    "npm": r"configstore(/update-notifier-.*)?",
    "chromium": r"chromium/extensions|(\.local/share/|\.)pki(/nssdb(/.*)?)?|Crash Reports(/.*)?",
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
