"""One run of the engine: the user's own `dockerd`, with its launcher and its file server."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sandbox_core.confine.linux.keeper_client import OwnNetwork, ProgramClient
from sandbox_core.containers import network, root, rootlesskit, trust
from sandbox_core.containers.bind_mounts import BindMountNotes
from sandbox_core.containers.launcher import GRACE_SECONDS
from sandbox_core.containers.pulls import PullDialler
from sandbox_core.containers.store import Store
from sandbox_core.egress.transparent.syn_capture import OWN_ADDRESS
from sandbox_core.host.linux import channel
from sandbox_core.host.programs import system_path, system_program

if TYPE_CHECKING:
    from sandbox_core.containers.service import EngineJob, Surroundings

_LAUNCHER = "from sandbox_core.containers.launcher import main; main(*map(int, sys.argv[2:]))"
_FILE_SERVER = (sys.executable, "-I", "-X", "utf8", "-m", "sandbox_core.containers.files", "0")
_KEPT_BYTES, _SHOWN = 4096, 600
_OPTIONS = (
    "--rootless", "--group=0", "--host=fd://", f"--host=unix://{root.OWN_SOCKET}",
    f"--data-root={root.STORE}", "--exec-root=/run/docker", "--pidfile=/run/docker.pid",
    f"--dns={OWN_ADDRESS}", f"--host-gateway-ip={OWN_ADDRESS}", "--log-level=warn",
    f"--shutdown-timeout={GRACE_SECONDS}",
)  # fmt: skip
_OWN_FILES = {"/etc/resolv.conf": f"nameserver {OWN_ADDRESS}\n".encode(), **rootlesskit.FILES}
# With this home it finds no daemon.json. The user's own is written for another engine.
_VARIABLES = {
    "HOME": "/run",
    "XDG_RUNTIME_DIR": "/run",
    **rootlesskit.VARIABLES,
    **trust.ENGINE_VARIABLES,
}


class Engine:
    """One thread calls `run`, and any may call `stop`."""

    def __init__(self, around: Surroundings, store: Store, direct: Sequence[str]) -> None:
        self._around, self._store, self.direct = around, store, direct
        self._stopping, self._stop = os.pipe()
        self._lock = threading.Lock()
        self._said = b""
        self._notes = BindMountNotes(around.sandbox.processes(), around.tell)
        self._has_job = self._is_stopped = False

    def run(self, listener: int, started: Callable[[EngineJob], None]) -> str:
        """Serve `listener` until the engine ends or is stopped. Returns its last words."""
        output, output_end = os.pipe()
        try:
            with ExitStack() as running:
                running.callback(os.close, output_end)
                init, job = self._start(listener, output_end, running)
                started(job)
                events = select.poll()
                for fd in (output, init, self._stopping):
                    events.register(fd, select.POLLIN)
                while [fd for fd, _ in events.poll()] == [output]:
                    self._read(output)
        except OSError as error:
            self._said += os.fsencode(f"{error.strerror or error}\n")
        finally:
            os.set_blocking(output, False)
            self._read(output)
            with self._lock:
                channel.close_all((output, self._stopping, self._stop))
                self._stop = -1
        lines = self._said.decode(errors="replace").splitlines()
        return " ".join([line for line in lines if "level=warn" not in line][-2:])[-_SHOWN:]

    def stop(self) -> bool:
        """Have `run` return. Says whether it has got as far as starting the file server."""
        with self._lock:
            self._is_stopped = True
            if self._stop >= 0:
                os.write(self._stop, b".")
        return self._has_job

    def _start(self, listener: int, output: int, running: ExitStack) -> tuple[int, EngineJob]:
        around = self._around
        jobs = running.enter_context(ExitStack())  # The server outlasts the containers.
        launcher = ProgramClient(_LAUNCHER, (listener, output))
        running.callback(launcher.close)
        store = (self._store.data, self._store.engine_lock)
        (device,) = launcher.request("mount", around.sandbox.program, *store, list(self.direct))
        try:
            job = around.start_job(_FILE_SERVER, (device, output, output))
        finally:
            os.close(device)
        self._has_job = True
        jobs.callback(job.signal, signal.SIGKILL)
        threading.Thread(target=self._outlive, args=(job,), name="file server", daemon=True).start()

        runc = system_program("runc") or "/usr/bin/runc"
        files = _OWN_FILES | trust.engine_files(around.authorities(), around.public, runc)
        argv = [system_program("dockerd"), *_OPTIONS]
        port, close_port = around.gateway.second_proxy(PullDialler)
        running.callback(close_port)
        proxy, path = f"http://{OWN_ADDRESS}:{port}", f"{trust.PROGRAMS}:{system_path()}"
        environ = {"HTTPS_PROXY": proxy, "PATH": path, **_VARIABLES}
        handles = launcher.request("build", files, argv, environ, tuple(job.bounds))
        running.callback(channel.close_all, handles)
        init, processes, network_namespace = handles
        around.sandbox.adopt(processes)
        running.callback(self._notes.start(job.bounds.job))
        own_network = OwnNetwork(launcher)
        network.connect(around.network, own_network, network_namespace)
        running.callback(around.gateway.attach(own_network, network.EnginePorts))
        if not self._is_stopped:
            launcher.request("start")
        return init, job

    def _outlive(self, job: EngineJob) -> None:
        job.wait()
        self.stop()

    def _read(self, output: int) -> None:
        try:
            self._said = (self._said + os.read(output, 1 << 16))[-_KEPT_BYTES:]
        except BlockingIOError:
            return
        self._notes.hear(self._said)
