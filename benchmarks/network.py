"""Downloads and new connections through pinfold's proxy and through sandbox-runtime's.

    python -m benchmarks.network --srt PATH

The server is in a network namespace of its own. The rivals take turns, so that a busy machine
slows them alike.
"""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import traffic
from benchmarks.rig import cpu_nanoseconds, machine, megabytes
from tests.support.live import Live
from tests.support.remote import Network
from tests.support.world import PINFOLD, World

MB = 10**6
TRAFFIC = [sys.executable, "-I", "-S", traffic.__file__]
# The way, then the bytes of each reply, the number of connections, and how many at a time.
LOADS = {
    "download by CONNECT": ("tunnel", 500 * MB, 1, 1),
    "download by HTTP": ("http", 500 * MB, 1, 1),
    "connections by CONNECT, one at a time": ("tunnel", 100, 500, 1),
    "connections by CONNECT, 16 at a time": ("tunnel", 100, 800, 16),
    "connections by HTTP, one at a time": ("http", 100, 500, 1),
    "connections by HTTP, 16 at a time": ("http", 100, 800, 16),
}


def fetching(*load: object) -> str:
    return shlex.join([*TRAFFIC, "fetch", *map(str, load)])


def compare(world: World, srt: Path, rounds: int) -> None:
    settings = {
        "network": {"allowedDomains": [traffic.HOST], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    file = world.write("~/srt.json", json.dumps(settings))
    rivals = {
        "pinfold": [*PINFOLD, "run", "--", "sh", "-c"],
        "sandbox-runtime": [str(srt), "--settings", str(file), "-c"],
    }
    for title, load in LOADS.items():
        _, size, count, _ = load
        amount, unit = (size / MB, "MB/s") if count == 1 else (count, "a second")
        rates: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(rounds):
            for name, argv in rivals.items():
                done = world.call([*world.wrapper, *argv, fetching(*load)], timeout=600)
                assert done.returncode == 0, done.stdout
                rates[name].append(amount / float(done.stdout.split()[-1]))
        ours, theirs = map(statistics.median, rates.values())
        figures = f"pinfold {ours:.0f}, sandbox-runtime {theirs:.0f}; ratio {ours / theirs:.2f}"
        print(f"{title} ({unit}): {figures}", flush=True)


def compare_with_tls_ended(net: Network, srt: Path, rounds: int) -> None:
    world, body = net.world, bytes(200 * MB)
    net.web(lambda _: body)
    world.sandbox(network={"allow": [{"domain": "api.test", "access": "read"}]})
    settings = {
        "network": {"allowedDomains": ["api.test"], "deniedDomains": [], "tlsTerminate": {}},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    file = world.write("~/srt.json", json.dumps(settings))
    fetch = "curl -fsS -o /dev/null -w '%{speed_download}' https://api.test/"
    rivals = ([*PINFOLD, "run", "--", "sh", "-c"], [str(srt), "--settings", str(file), "-c"])
    rates: tuple[list[float], ...] = ([], [])
    for _ in range(rounds):
        for argv, found in zip(rivals, rates, strict=True):
            done = world.call([*world.wrapper, *argv, fetch], timeout=600)
            assert done.returncode == 0, done.stdout
            found.append(float(done.stdout.split()[-1]) / MB)
    ours, theirs = map(statistics.median, rates)
    print(f"download with TLS ended (MB/s): pinfold {ours:.0f}, sandbox-runtime {theirs:.0f}")


def footprint(world: World) -> None:
    with Live(world) as live:
        for way in ("tunnel", "http"):
            live.works(fetching(way, MB, 1, 1))
            sizes = [megabytes(live.pid)]
            download = threading.Timer(0, live.works, [fetching(way, 2000 * MB, 1, 1)])
            download.start()
            while download.is_alive():
                download.join(0.05)
                sizes.append(megabytes(live.pid))
            figures = f"before {sizes[0]:.1f}, most {max(sizes):.1f}, after {sizes[-1]:.1f}"
            print(f"memory over a 2 GB download, {way} (MB): {figures}", flush=True)
        time.sleep(2)
        before = cpu_nanoseconds(live.pid)
        time.sleep(10)
        print(f"CPU in 10 idle seconds (ms): {(cpu_nanoseconds(live.pid) - before) / 1e6:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--srt", type=Path, required=True, help="sandbox-runtime's program")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(machine(), flush=True)
    base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
    try:
        world = World(base)
        world.sandbox(network={"allowedDomains": [traffic.HOST], "allowLocalBinding": True})
        with Network(world) as net:
            serve = [*net.remote.wrapper, *TRAFFIC, "serve"]
            with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
                assert server.stdout and server.stdout.readline(), "the server did not start"
                compare(world, options.srt.absolute(), options.rounds)
                footprint(world)
            compare_with_tls_ended(net, options.srt.absolute(), options.rounds)
    finally:
        shutil.rmtree(base, ignore_errors=True)


if __name__ == "__main__":
    main()
