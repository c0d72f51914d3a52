"""A plan as a Seatbelt profile. Where several rules match, the last one decides.

A compiled profile may be limited to 65,535 bytes, so regular expressions are kept few. What each
tool needs comes from other sandboxes' published profiles and bug reports.
"""

from __future__ import annotations

from collections.abc import Iterable

from sandbox_core.confine.macos.file_profile import DIRECTORY, FileProfile
from sandbox_core.confine.macos.name_regexes import exact
from sandbox_core.confine.macos.name_rules import NameRules
from sandbox_core.confine.macos.path_filters import Locate, PathFilters
from sandbox_core.confine.macos.sbpl import Filter, all_of, but, rule, string, where
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.files import Effect
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import PathPattern

_SOCKET = Filter("(vnode-type SOCKET)")
# A command could move a folder of the host's sockets from /tmp into its own temp folder. So no
# other socket can be renamed, and in a subfolder only multiprocessing's and tsx's names count as
# its own. Nor can the host's tsx folder be renamed.
_TSX_FOLDER = "tsx-[0-9]+"
_OWN_SOCKET = rf"([^/]+|[^/]+/(listener|sock)-[^/]+|{_TSX_FOLDER}/[0-9]+\.pipe)"

# These are the system services that build tools need. LaunchServices, Apple events and the
# pasteboard are left out because they act outside the sandbox, the keychain because it holds
# secrets, and the resolver because a lookup can carry data out.
MACH_SERVICES = (
    "com.apple.system.opendirectoryd.libinfo",  # user and group names
    "com.apple.system.opendirectoryd.membership",
    "com.apple.bsd.dirhelper",  # finds the per-user temp folder
    "com.apple.system.notification_center",  # the time zone
    "com.apple.system.logger",
    "com.apple.logd",
    "com.apple.PowerManagement.control",
    "com.apple.FSEvents",  # every watch mode
)
# A Chromium registers these, with its process number after them, for its own children to look up.
# It answers no other process, so the user's own browser gives a command nothing.
BROWSER_SERVICES = (
    "org.chromium.Chromium.MachPortRendezvousServer.*",
    "com.google.chrome.for.testing.MachPortRendezvousServer.*",
    "com.google.Chrome.MachPortRendezvousServer.*",
    "org.chromium.crashpad.child_port_handshake.*",
)
# Playwright's Chrome stops unless it can register this too. Nothing has to look it up.
BROWSER_APPS = "com.google.chrome.for.testing.apps.*"
RESOLVER = "/private/var/run/mDNSResponder"  # The resolver's socket stays shut for the same reason.
# They check certificates for pip and Go programs, and fetch the addresses that a certificate names.
TRUST_SERVICES = ("com.apple.trustd.agent",)
# `kern.procargs2` is left out, since it shows the environment of the user's other processes.
SYSCTL_PREFIXES = (
    "hw.",
    "machdep.cpu.",
    "kern.os",
    "kern.max",
    "kern.proc.pid.",
    "kern.proc.pgrp.",
    "kern.sysv.",  # Python's process pools ask for the limit on semaphores
    "kern.tcsm_",  # V8 asks about these
    "net.routetable.",
)
SYSCTLS = (
    "kern.argmax", "kern.boottime", "kern.hostname", "kern.ngroups", "kern.secure_kernel",
    "kern.usrstack64", "kern.version", "sysctl.proc_cputype", "sysctl.proc_translated",
    "vm.loadavg", "kern.willshutdown", "security.mac.lockdown_mode_state", "kern.hv_vmm_present",
)  # fmt: skip
DEVICES = ("null", "zero", "random", "urandom", "tty", "ptmx", "dtracehelper")
# By number, since older profile compilers lack the names.
TIOCSTI = 0x80017472  # types into a terminal
F_MAKECOMPRESSED, F_TRANSFEREXTENTS = 80, 110  # change a file that was opened for reading


def profile(
    plan: Plan, locate: Locate, own_temp: str | None = None, terminals: tuple[str, ...] = ()
) -> str:
    """Write the profile. Nothing outside uses `own_temp`, so the sockets there are commands'."""
    pinned = [where("literal", own_temp)] if own_temp else []
    paths = PathFilters(locate, plan.files.folding)
    rules = [
        "(version 1)",
        "(deny default)",
        *process_rules(plan),
        *FileProfile(plan, locate).rules(),
        *NameRules(plan, paths).rules(),
        *rule("deny file-write-unlink", pinned),
        *device_rules(plan, terminals),
        *_port_rules(plan),
        *_socket_rules(plan, paths, own_temp),
    ]
    return "\n".join(rules) + "\n"


def shut_ports(ports: Iterable[tuple[str, int]]) -> str:
    """Write what has to follow a profile, to take these protocols' loopback ports out of it."""
    ends = (where(f"remote {protocol}", f"localhost:{port}") for protocol, port in sorted(ports))
    return "".join(rule("deny network-outbound", ends))


def _port_rules(plan: Plan) -> list[str]:
    if not plan.local_binding:
        ports = (where("remote tcp", f"localhost:{port}") for port in plan.host_ports)
        return rule("allow network-outbound", ports)
    # Seatbelt cannot tell the sandbox's listeners from the host's, so `shut_ports` follows this.
    # A denial has the very form of its opening, since only then is the later known to win.
    loopback = string("localhost:*")
    return [
        f"(allow network-bind network-inbound (local ip {loopback}))",
        f"(allow network-outbound (remote tcp {loopback}) (remote udp {loopback}))",
    ]


def _socket_rules(plan: Plan, paths: PathFilters, own_temp: str | None) -> list[str]:
    own = [where("regex", f"^{exact(own_temp)}/{_OWN_SOCKET}$")] if own_temp else []
    own_tsx = [where("regex", f"^{exact(own_temp)}/{_TSX_FOLDER}$")] if own_temp else []
    hosts_tsx = but(all_of(DIRECTORY, where("regex", f"^(/[^/]+)*/{_TSX_FOLDER}$")), own_tsx)
    every = [where("subpath", "/")] if plan.all_unix_sockets else []
    listed = [paths.covering(PathPattern(path), wide=False) for path in plan.unix_sockets]
    # Connecting is no file operation, so hiding a folder does not shut the sockets in it.
    shut = [
        paths.covering(one.pattern, wide=True)
        for one in plan.files.rules
        if one.effect is Effect.DENY_READ and one.origin.scope is Scope.BUILTIN
    ]
    shut = [*shut, where("literal", RESOLVER)] if every or listed else []
    return [
        "(allow system-socket (socket-domain AF_UNIX))",
        *rule("deny file-write-unlink file-link", [] if every else [but(_SOCKET, own), hosts_tsx]),
        *rule("allow network-bind network-inbound", (_socket("local", s) for s in own + every)),
        *rule("allow network-outbound", (_socket("remote", s) for s in every + listed)),
        *rule("deny network-outbound", (_socket("remote", s) for s in shut)),
        *rule("allow network-outbound", (_socket("remote", s) for s in own)),
    ]


def _socket(end: str, path: Filter) -> Filter:
    return Filter(f"({end} unix-socket {path})")


def process_rules(plan: Plan) -> list[str]:
    services = MACH_SERVICES + TRUST_SERVICES * plan.weaker_network + plan.mach_lookup
    sysctls = [where("sysctl-name-prefix", prefix) for prefix in SYSCTL_PREFIXES]
    return [
        "(allow process-fork)",
        "(allow signal (target same-sandbox))",
        # `(deny default)` leaves these open.
        "(deny process-info*)",
        f"(deny system-fcntl (fcntl-command {F_MAKECOMPRESSED} {F_TRANSFEREXTENTS}))",
        "(allow process-info* (target same-sandbox))",
        "(allow ipc-posix-sem ipc-posix-shm*)",
        '(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))',
        *rule("allow sysctl-read", sysctls + [where("sysctl-name", name) for name in SYSCTLS]),
        # How the JVM reads the CPU type, and how V8 sets a mitigation for its own thread.
        '(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))',
        *rule("allow mach-lookup", map(_service, services + BROWSER_SERVICES)),
        *rule("allow mach-register", map(_service, (*BROWSER_SERVICES, BROWSER_APPS))),
    ]


def device_rules(plan: Plan, terminals: tuple[str, ...]) -> list[str]:
    """Shut /dev, but for a few devices. These follow the file rules, and so override them."""
    any_terminal = where("regex", "^/dev/ttys[0-9]+$")
    named = (*(f"/dev/{name}" for name in DEVICES), *plan.devices, *terminals)
    usable = [
        *(where("literal", path) for path in named),
        where("subpath", "/dev/fd"),
        all_of(any_terminal, where("extension", "com.apple.sandbox.pty")),  # made in the sandbox
    ]
    others = but(where("subpath", "/dev"), [where("literal", "/dev"), *usable])
    return [
        "(allow pseudo-tty)",
        *rule("allow file-read-data file-write*", usable),
        *rule("deny file-read-data file-write*", [others]),
        *rule("allow file-ioctl", [*usable, any_terminal]),
        f"(deny file-ioctl (ioctl-command {TIOCSTI}))",
    ]


def _service(name: str) -> Filter:
    if name.endswith("*"):
        return where("global-name-prefix", name[:-1])
    return where("global-name", name)
