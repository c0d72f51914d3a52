"""What build tools need from macOS besides files and the network."""

from __future__ import annotations

from sandbox_core.confine.macos.sbpl import Filter, all_of, but, rule, where
from sandbox_core.confine.plan import Plan

# Not LaunchServices, Apple events or the pasteboard, which act outside the sandbox; not the
# keychain; not the resolver, since a lookup can carry data out.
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
RESOLVER = "/private/var/run/mDNSResponder"  # its socket, which stays shut for the same reason
# They check certificates for pip and Go programs, and fetch the addresses that a certificate names.
TRUST_SERVICES = ("com.apple.trustd.agent",)
# No `kern.procargs2`: with process-info, it shows the environment of the user's other processes.
SYSCTL_PREFIXES = (
    "hw.",
    "machdep.cpu.",
    "kern.os",
    "kern.max",
    "kern.proc.pid.",
    "kern.proc.pgrp.",
    "kern.tcsm_",  # V8 asks about these
    "net.routetable.",
)
SYSCTLS = (
    "kern.argmax", "kern.boottime", "kern.hostname", "kern.ngroups", "kern.secure_kernel",
    "kern.usrstack64", "kern.version", "sysctl.proc_cputype", "sysctl.proc_translated",
    "vm.loadavg", "kern.willshutdown", "security.mac.lockdown_mode_state",
)  # fmt: skip
DEVICES = ("null", "zero", "random", "urandom", "tty", "ptmx", "dtracehelper")
# By number, since older profile compilers lack the names.
TIOCSTI = 0x80017472  # types into a terminal
F_MAKECOMPRESSED, F_TRANSFEREXTENTS = 80, 110  # change a file that was opened for reading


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
        *rule("allow mach-lookup", map(_service, services)),
    ]


def device_rules(plan: Plan, terminals: tuple[str, ...]) -> list[str]:
    """These go after the file rules: no setting but `devices` opens another terminal, or a disk."""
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
