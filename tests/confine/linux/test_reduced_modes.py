"""In each reduced mode, work goes on and doctor names what is lost.

tests/confine/test_boundary.py holds files, sockets and processes to the boundary in the same modes.
"""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.claude import Claude, trust
from tests.support.doctor import Report
from tests.support.live import Live
from tests.support.reduced import MODES, prepared, reduce
from tests.support.world import SECRET, linux_only

LOST = {
    "no-landlock": "no Landlock right",
    "old-landlock": "no Landlock right",
    "no-inotify": "inotify's limit",
    "few-watches": "inotify's limit",
    "masked-proc": "process list",
}


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"greeting")

    def log_message(self, *_):
        """Keep the access log off stderr."""


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("mode", MODES)
def test_doctors_gates_pass_and_it_names_what_is_lost(world, mode):
    world.write("~/.ssh/id_ed25519")
    report = Report(reduce(world, mode))
    assert report.failed == [], report.text
    if mode in LOST:
        assert report.about(LOST[mode], "note", "warn")
    if mode == "nixos":
        assert report.about("/run/current-system/sw/bin/bwrap", "ok")
    if mode == "old-bubblewrap":
        assert report.about(world.host('"$OTHER_BUBBLEWRAP" --version').stdout.strip(), "ok")


@pytest.mark.parametrize("mode", MODES)
def test_git_works_and_only_listed_hosts_are_reached(world, mode, port):
    world.write("site.key")
    world.sandbox("user", filesystem={"denyRead": [f"{world.project}/*.key"]})
    fetch = f"curl -sf --noproxy '' http://localhost:{port}/"
    with Live(reduce(world, mode)) as live:
        live.works("echo x >new; git add -A; git commit -qm new")
        live.fails(fetch)
        world.sandbox("user", network={"allowedDomains": [f"localhost:{port}"]})
        assert live.works(fetch) == "greeting"
        assert "not on the allow list" in live.works("curl -s http://unlisted.invalid/")
    assert world.host("git ls-files").stdout.split() == ["README.md", "new"]


@linux_only
@pytest.mark.parametrize("mode", ["native", "nixos", "systemd-resolved"])
def test_names_are_answered_by_the_sandboxs_resolver(world, mode):
    world.sandbox(network={"allowedDomains": ["listed.invalid"]})
    with Live(reduce(world, mode)) as live:
        assert live.works("getent ahostsv4 listed.invalid").startswith("198.18.")
        live.fails("getent ahostsv4 unlisted.invalid")


@pytest.mark.parametrize("runtime", [None, "/nonexistent/run", "/tmp"])
def test_claude_code_is_confined_with_a_linked_home_and_any_runtime_folder(world, runtime):
    reduce(world, "linked-home").write("~/.ssh/id_ed25519")
    world.env |= {"XDG_RUNTIME_DIR": runtime} if runtime else {}
    assert world.pinfold("enable", "--yes").returncode == 0
    trust(world.env, world.project)
    world.write("job.sh", "touch made ~/planted; cat ~/.ssh/id_ed25519")
    with Claude(f"{world.env['HOME']}/work/app", world.env) as claude:
        assert SECRET not in claude.bash("sh job.sh").text
        assert claude.call("Read", file_path=f"{world.env['HOME']}/.ssh/id_ed25519").failed
        assert not claude.call("Read", file_path=f"{world.env['HOME']}/work/app/job.sh").failed
    assert world.path("made").exists() and not world.path("~/planted").exists()


def test_a_session_leaves_most_of_the_users_watches_and_still_sees_everything(world):
    world.host("mkdir -p d{1..60}")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    world.wrapper = prepared("echo 80 >/proc/sys/user/max_inotify_watches", then=())
    with Live(world) as live:
        live.works("true")
        notes = Path(f"/proc/{live.pid}/fdinfo").iterdir()
        assert sum(file.read_text().count("inotify wd:") for file in notes) == 20
        for number in range(1, 61):
            world.write(f"d{number}/a.key")
        assert SECRET not in live.fails("cat d*/a.key")
