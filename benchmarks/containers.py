"""A `docker run`, and reads and writes in a bind mount, under pinfold and on a plain engine.

    python -m benchmarks.containers [--rounds 5]

It needs root, and the programs that tests/containers/get-docker fetches. Each piece of work is
timed from inside its container, and the two engines take turns.
"""

from __future__ import annotations

import argparse
import re
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.rig import machine
from tests.support.docker import DockerLaptop
from tests.support.world import World, remove_world

FILES = 2000
WORK = {
    f"write {FILES} small files": f"mkdir t; for i in $(seq {FILES}); do echo $i > t/$i; done",
    "list them with their sizes": "ls -l t",
    "read them": "cat t/*",
    "remove them": "rm -r t",
    "write 256 MB": "dd if=/dev/zero of=big bs=1M count=256",
    "read 256 MB": "dd if=big bs=1M",
    "10,000 writes of 4 KB": "rm big; dd if=/dev/zero of=small bs=4k count=10000; rm small",
}
PLAIN_ENGINE = """mount -t tmpfs tmpfs /run; export XDG_RUNTIME_DIR=/run PATH=$PATH:/usr/sbin
[ ! -d /opt ] || mount -t tmpfs tmpfs /opt  # containerd makes a folder there.
ip link set lo up; echo '{"deprecated-key-path": "/run/key.json"}' > /run/daemon.json
exec dockerd --rootless --config-file /run/daemon.json --data-root ~/plain \\
    --exec-root /run/docker --pidfile /run/pid -H "$0" -G 0"""
RUN = "TIMEFORMAT=%R; time {} run --rm tiny true"
RUNS_PER_ROUND = 4


def seconds(output: str) -> list[float]:
    found = re.findall(r"real\s+(\d+)m ([\d.]+)s", output)
    assert len(found) == len(WORK), output
    return [60 * int(minutes) + float(rest) for minutes, rest in found]


def measure(laptop: DockerLaptop, rounds: int) -> None:
    world = laptop.world
    steps = "; ".join(f"time sh -ec {shlex.quote(each)} >/dev/null" for each in WORK.values())
    run = f"run --rm --network none -v $PWD:/s -w /s tiny sh -ec {shlex.quote(steps)}"
    address = f"unix://{world.base}/plain.sock"
    ids = ("--map-users=100000,1,65536", "--map-groups=100000,1,65536")
    argv = [*world.wrapper, "unshare", "-rmn", *ids, "sh", "-ec", PLAIN_ENGINE, address]
    live, plain = laptop.session(), f"docker -H {address}"
    with subprocess.Popen(argv, env=world.env, stderr=subprocess.DEVNULL) as engine:
        try:
            laptop.outside(f"until {plain} import {laptop.image} tiny; do sleep 0.3; done")
            times = [
                (
                    seconds(laptop.outside(f"{plain} {run}").stdout),
                    seconds(live.works(f"docker {run}")),
                )
                for _ in range(rounds)
            ]
            runs = [
                (
                    float(laptop.outside(RUN.format(plain)).stdout),
                    float(live.works(RUN.format("docker"))),
                )
                for _ in range(rounds * RUNS_PER_ROUND)
            ]
        finally:
            engine.terminate()
    print(machine(), f"\n{'median seconds':30}{'plain':>8}{'pinfold':>9}")
    theirs, ours = map(statistics.median, zip(*runs, strict=True))
    print(f"{'docker run --rm tiny true':30}{theirs:8.3f}{ours:9.3f}")
    for number, name in enumerate(WORK):
        theirs, ours = (statistics.median(each[side][number] for each in times) for side in (0, 1))
        print(f"{name:30}{theirs:8.2f}{ours:9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
    try:
        with DockerLaptop(World(base)) as laptop:
            measure(laptop, rounds)
    finally:
        remove_world(base)


if __name__ == "__main__":
    main()
