"""Programs that ask more of the system than files and connections."""

import os
import stat

import pytest

from tests.support.remote import program
from tests.support.world import linux_only

POOLS = """
import multiprocessing as m
from multiprocessing.shared_memory import SharedMemory
if __name__ == "__main__":
    for method in m.get_all_start_methods():
        with m.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    SharedMemory(create=True, size=10).unlink()
    print(m.Manager().list([6 * 7]))
"""
BROWSER = (
    "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    " --ignore-certificate-errors --dump-dom"
)


def test_multiprocessing_works(world):
    world.write("pools.py", POOLS)
    assert world.run("python pools.py").stdout == "[42]\n"


def test_a_program_can_open_a_pseudo_terminal(world):
    done = world.run("""python -c 'import pty; pty.spawn(["sh", "-c", "tty && test -t 1"])'""")
    assert done.stdout.startswith(("/dev/pts/", "/dev/ttys")), done.stdout


def test_headless_chromium_shows_a_local_page_that_calls_an_allowed_host(net, world):
    program("chromium")
    net.web(lambda request: f"document.write('from ' + '{request.host}')")
    scripts = (f'<script src="https://{name}.test/"></script>' for name in ("api", "other"))
    world.write("index.html", "".join(scripts))
    world.sandbox(network={"allowedDomains": ["api.test"]})
    serve = "python -m http.server 8000 & until curl -s localhost:8000; do sleep 0.05; done"
    done = world.run(f"{serve}; {BROWSER} http://localhost:8000/")
    assert "from api.test" in done.stdout, done.stdout
    assert set(net.hosts_reached()) == {"api.test"}


def a_device():
    """One that the sandbox does not have by itself, and that is harmless to open."""
    for path in ("/dev/fuse", "/dev/net/tun", "/dev/kvm"):
        if os.access(path, os.R_OK | os.W_OK) and stat.S_ISCHR(os.stat(path).st_mode):
            return path
    return pytest.skip("this machine has no device to pass through")


@linux_only
def test_one_setting_passes_a_device_through(world):
    device = a_device()
    done = world.run(f"exec 3<{device}")
    assert done.returncode and "pinfold.devices" in done.stdout, done.stdout
    world.settings("local", {"pinfold": {"devices": [f"{device[:-1]}*"]}})
    assert world.run(f"exec 3<>{device}").returncode == 0
