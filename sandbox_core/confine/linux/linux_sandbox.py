"""The Linux backend: bubblewrap's namespaces, a view for each plan, Landlock and seccomp."""

from __future__ import annotations

import os
import socket
import stat
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from sandbox_core.confine.backend import UNBOUNDED, Bounds, Judge, Unavailable
from sandbox_core.confine.linux import diagnosis
from sandbox_core.confine.linux.broker_client import BrokerClient
from sandbox_core.confine.linux.bubblewrap import Namespaces
from sandbox_core.confine.linux.keeper_client import Command, KeeperClient, OwnNetwork, RunnerClient
from sandbox_core.confine.linux.layers import Layers
from sandbox_core.confine.linux.mounts import (
    RESTRICTIONS,
    Access,
    Mount,
    as_restriction,
    mounts_for,
)
from sandbox_core.confine.linux.process_table import NamespaceTable
from sandbox_core.confine.plan import Plan
from sandbox_core.host.linux import call_numbers, rlimits
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import lineage


class BubblewrapSandbox:
    """The `Sandbox` for Linux, whose protocol describes each public method."""

    def __init__(self, recorder: str, program: str | None = None, host_proc: bool = False) -> None:
        self._host_proc = host_proc
        self._runners: dict[bool, RunnerClient] = {}
        self._broker: BrokerClient | None = None
        self._view: int | None = None
        self._table: NamespaceTable | None = None
        self._spaces: list[int] = []  # The table's namespaces are held, to keep their numbers.
        self._built: dict[Mount, object] = {}  # The openings that the newest view was built with.
        self._older_views = False
        self._plan: Plan | None = None  # The last plan whose denials reached every view.
        self._applied: Plan | None = None
        self._access: Access | None = None
        self._mounts: list[Mount] = []
        self._openings: list[Mount] = []  # Those of `_mounts` that only a new view can have.
        self._restrictions: set[Mount] = set()  # All that the newest view has been given.
        self._is_too_tight = False  # Whether some of those are no longer in `_mounts`.
        system = os.uname()
        if cause := diagnosis.unsupported(
            system.release, system.machine, tuple(call_numbers.MACHINES)
        ):
            raise Unavailable(cause)
        # Two interpreters start here, side by side with whatever the caller does before `start`.
        self._keeper = KeeperClient(recorder)
        self._layers = Layers(self._keeper)
        try:
            self._namespaces = Namespaces(program, host_proc)
        except Unavailable:
            self._keeper.close()
            raise
        self.program = self._namespaces.program

    def start(self) -> OwnNetwork:
        try:
            init = self._namespaces.await_init()
            self._keeper.request("enter", init)
            self._spaces.append(os.open(f"/proc/{init}/ns/pid", os.O_RDONLY))
            self._table = NamespaceTable(os.fstat(self._spaces[0]).st_ino, init)
        except OSError as error:
            raise Unavailable(diagnosis.not_entered(error)) from None
        return OwnNetwork(self._keeper)

    def start_broker(self, judge: Judge, turn: str) -> BrokerClient:
        try:
            self._broker = BrokerClient(self._keeper, judge, turn)
        except OSError as error:
            if error.filename != "seccomp":  # A mere fault is no reason to go without a broker.
                raise
            raise Unavailable(diagnosis.broker_refused(error)) from None
        return self._broker

    def alive(self) -> bool:
        runners = all(runner.alive() for runner in self._runners.values())
        broker = self._broker is None or self._broker.alive()
        return runners and broker and self._keeper.alive() and self._namespaces.alive()

    def apply(self, plan: Plan) -> None:
        if plan is not self._applied:
            self.tighten(plan)
            wanted = {mount: _identity(mount, plan) for mount in self._openings}
            if self._layers.add(plan.layers):
                self._built = {}
            if self._view is None or wanted != self._built or self._is_too_tight:
                self._build(wanted)
            if plan.all_unix_sockets not in self._runners:
                runner = RunnerClient(self._keeper, plan.all_unix_sockets)
                self._runners[plan.all_unix_sockets] = runner
            self._applied = plan
        if self._older_views and not self.busy():
            self._keeper.request("retire")
            self._older_views = False

    def tighten(self, plan: Plan) -> None:
        if plan is self._plan:
            return
        if self._broker:
            self._broker.follow(plan)
        self._layers.remove(plan.layers)
        if self._access is None or self._access.files is not plan.files:
            self._access = Access(plan.files, plan.hidden)
        changed = _changed(plan, self._plan) if self._plan else {*plan.places}
        same_shape = self._plan is not None and _same_shape(plan, self._plan, changed)
        mounts = self._mounts if same_shape else mounts_for(plan, self._access)
        if self._view is not None:
            # A mount is lost, or moves away, when the host replaces its file or a folder above.
            suspect = {name for path in changed for name in lineage(path)}
            if same_shape:  # This follows nearly every command, so it looks only at a few mounts.
                due = [m for path in sorted(suspect) for m in _at(path, mounts)]
            else:
                known = set(self._mounts)
                due = [m for m in mounts if m.path in suspect or m not in known]
            if restrictions := [tuple(r) for m in due if (r := as_restriction(m, plan))]:
                self._restrictions.update(m for m in due if m.kind in RESTRICTIONS)
                self._is_too_tight |= not same_shape  # It is set first, in case mounting fails.
                self._mount("ensure", restrictions)
        if not same_shape:
            self._openings = [mount for mount in mounts if mount.kind not in RESTRICTIONS]
            self._is_too_tight = not self._restrictions.issubset(mounts)
        self._plan, self._applied, self._mounts = plan, None, mounts

    def layered(self) -> frozenset[str]:
        return frozenset(self._layers.mounted)

    def terminal(self) -> tuple[int, int]:
        master, slave = self._keeper.request("terminal")
        return master, slave

    def prepare(self) -> None:
        if self._applied and self._view is not None and not self._older_views:
            self._runners[self._applied.all_unix_sockets].prepare(self._view)

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        bounds: Bounds = UNBOUNDED,
    ) -> Command:
        assert self._applied and self._view is not None, "apply a plan first"
        runner = self._runners[self._applied.all_unix_sockets]
        self._layers.refresh()
        return runner.spawn(argv, environ, cwd, [self._view, *fds], bounds)

    def processes(self) -> NamespaceTable:
        assert self._table, "start it first"
        return self._table

    def adopt(self, namespace: int) -> None:
        """Have the table include the processes in and below another process namespace."""
        self._spaces.append(os.dup(namespace))
        self.processes().adopted = os.fstat(namespace).st_ino

    def listen(self, name: str) -> tuple[socket.socket, int]:
        """A listening socket in `endpoints.SOCKETS`, and a handle on its file."""
        listener, file = self._keeper.request("listen", name)
        return socket.socket(fileno=listener), file

    def busy(self) -> bool:
        return self._namespaces.busy()

    def limits(self) -> list[str]:
        found = diagnosis.kernel_limits(brokered=self._broker is not None)
        if self._broker and not all(runner.is_traced for runner in self._runners.values()):
            found.append(diagnosis.NOT_TRACED)
        if not rlimits.caps_processes():
            found.append(
                "For root, and before Linux 5.14, the kernel does not hold commands to "
                "pinfold.limits.processes. pinfold counts ten times a second, and stops the job."
            )
        if causes := ", ".join(sorted({*self._layers.refused.values()})):
            found.append(
                f"overlayfs is refused here ({causes}), so some tools download again what your own "
                "caches hold. docs/tools.md says which."
            )
        if self._host_proc:
            found.append(
                "With enableWeakerNestedSandbox, commands see this machine's process list and "
                "command lines, and the ids that `ps` prints are not the ones that `kill` takes."
            )
        return found

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()
        for fd in (self._view, *self._spaces):
            if fd is not None:
                os.close(fd)
        self._view, self._spaces = None, []
        self._namespaces.close()
        if self._broker:
            self._broker.close()
        self._keeper.close()

    def _build(self, wanted: dict[Mount, object]) -> None:
        layered = self._layers.mounted
        mounts = (m for m in self._mounts if m.kind != "same-layer" or m.source in layered)
        (view,) = self._mount("build", [tuple(mount) for mount in mounts])
        if self._view is not None:
            os.close(self._view)
            self._older_views = True
        self._view, self._built = view, wanted
        self._restrictions = {mount for mount in self._mounts if mount.kind in RESTRICTIONS}
        self._is_too_tight = False

    def _mount(self, request: str, records: list[tuple[str, ...]]) -> list[int]:
        try:
            return self._keeper.request(request, records)
        except OSError as error:
            if error.filename is None and self._view is None:
                raise Unavailable(diagnosis.not_entered(error)) from None
            raise PinfoldError(
                f"nothing was run: the sandbox could not be brought up to date ({error}).\n"
                "  If that path was changing, run the command again. `pinfold status` shows the "
                "rule that names it."
            ) from None


def _at(path: str, mounts: list[Mount]) -> list[Mount]:
    """Those of the sorted `mounts` that are at `path`."""
    return mounts[bisect_left(mounts, (path,)) : bisect_left(mounts, (f"{path}\0",))]


def _changed(plan: Plan, before: Plan) -> set[str]:
    same_places = plan.places is before.places
    paths = {*plan.restamped, *before.restamped} if same_places else plan.places
    return {path for path in paths if plan.stamp(path) != before.stamp(path)}


def _same_shape(plan: Plan, before: Plan, changed: set[str]) -> bool:
    """Whether the plans differ only in stamps, as they do after any write to a writable root."""
    stamps = dict.fromkeys(("places", "restamped"))
    return (
        len(plan.places) == len(before.places)
        and all(
            p in before.places and before.places[p].kind == plan.places[p].kind for p in changed
        )
        and vars(plan) | stamps == vars(before) | stamps
    )


def _identity(mount: Mount, plan: Plan) -> object:
    """What must stay the same for a view to go on showing the right file."""
    stamp = plan.stamp(mount.path)
    # The view holds a folder open, so its number cannot be reused.
    held = stamp.inode if stamp and stamp.kind == stat.S_IFDIR else stamp
    return (held, os.stat(mount.source).st_ino) if mount.kind == "stand-in" else held
