"""A plan as a Seatbelt profile. Where several rules match, the last one decides."""

from __future__ import annotations

from sandbox_core.confine.macos.file_profile import DIRECTORY, FileProfile
from sandbox_core.confine.macos.name_regexes import exact
from sandbox_core.confine.macos.path_filters import Locate, PathFilters
from sandbox_core.confine.macos.sbpl import Filter, all_of, but, rule, string, where
from sandbox_core.confine.macos.system import RESOLVER, device_rules, process_rules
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


def profile(
    plan: Plan, locate: Locate, own_temp: str | None = None, terminals: tuple[str, ...] = ()
) -> str:
    """`own_temp` is a folder that nothing outside uses, so the sockets there are the sandbox's."""
    pinned = [where("literal", own_temp)] if own_temp else []
    rules = [
        "(version 1)",
        "(deny default)",
        *process_rules(plan),
        *FileProfile(plan, locate).rules(),
        *rule("deny file-write-unlink", pinned),
        *device_rules(plan, terminals),
        *_port_rules(plan),
        *_socket_rules(plan, PathFilters(locate, plan.files.folding), own_temp),
    ]
    return "\n".join(rules) + "\n"


def _port_rules(plan: Plan) -> list[str]:
    if not plan.local_binding:
        ports = (where("remote tcp", f"localhost:{port}") for port in plan.host_ports)
        return rule("allow network-outbound", ports)
    # Seatbelt cannot tell the sandbox's listeners from the host's, so this opens both.
    loopback = string("localhost:*")
    return [
        f"(allow network-bind network-inbound (local ip {loopback}))",
        f"(allow network-outbound (remote ip {loopback}))",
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
