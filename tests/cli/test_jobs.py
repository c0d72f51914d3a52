"""`pinfold jobs`, over `pinfold run` and Claude Code's sessions."""

import json
import subprocess

from tests.support.claude_stand_in import finished
from tests.support.live import eventually, running
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only
QUIET = "</dev/null >/dev/null 2>&1 &"
SERVER = """
import socket, time
server, ballast = socket.create_server(("127.0.0.1", 8123)), b"x" * (40 << 20)
time.sleep(120)
"""


def jobs(world, **options):
    done = world.pinfold("jobs", "--json", **options)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)["jobs"]


def pids(job):
    return [process["pid"] for process in job["processes"]]


def test_a_job_is_listed_with_its_facts_and_stopped_alone(host):
    world = host.world
    world.write("server.py", SERVER)
    assert "No job" in world.pinfold("jobs").stdout
    host.run(f"python3 server.py {QUIET}")
    host.run(f"(setsid env -i sh -c \"trap '' TERM; sleep 120; :\" {QUIET})")
    eventually(lambda: jobs(world)[0]["memoryMB"] > 40)
    server, hidden = jobs(world)
    assert server["command"].startswith("python3 server.py") and 0 <= server["ageSeconds"] < 120
    assert (server["ports"], hidden["ports"]) == ([8123], [])
    assert hidden["processes"][-1]["command"] == "sleep 120"
    table = world.pinfold("jobs").stdout
    assert all(word in table for word in (server["id"], "8123", " MB", "server.py"))

    assert world.pinfold("jobs", "stop", hidden["id"]).returncode == 0
    assert not any(map(running, pids(hidden))) and all(map(running, pids(server)))
    assert [job["id"] for job in jobs(world)] == [server["id"]]
    assert world.pinfold("jobs", "stop", "--all").returncode == 0
    assert jobs(world) == [] and finished(host.start("true")).returncode == 0


def test_a_wrong_id_or_none_stops_nothing(host):
    host.run(f"sleep 120 {QUIET}")
    (job,) = jobs(host.world)
    for words in ([job["id"], "nope"], [], [job["id"], "--all"]):
        assert host.world.pinfold("jobs", "stop", *words).returncode == 2
    assert all(map(running, pids(job)))


def test_the_model_can_list_jobs_but_its_stop_stays_in_the_sandbox(host):
    host.run(f"sleep 120 {QUIET}")

    def call(line):
        host.decision("Bash", command=line)
        return finished(host.start(line))

    assert "sleep 120" in call("pinfold jobs").stdout
    assert len(json.loads(call("pinfold jobs --json").stdout)["jobs"]) == 1
    refused = call("pinfold jobs stop --all")
    assert refused.returncode and "`kill`" in refused.stdout + (refused.stderr or "")
    assert len(jobs(host.world)) == 1


def test_a_run_is_listed_in_its_own_project_only_and_without_secrets(world):
    other = world.write("~/work/other/file", "").parent
    argv = [*PINFOLD, "run", "--", "sh", "-c", "sleep 120; : --token=hunter2 \x1b[2J"]
    with subprocess.Popen(argv, cwd=world.project, env=world.env) as run:
        try:
            eventually(lambda: jobs(world))
            table = world.pinfold("jobs").stdout
            assert "sleep 120" in table and "\x1b" not in table
            assert "hunter2" not in table + json.dumps(jobs(world))
            assert jobs(world, cwd=other) == []
            assert world.pinfold("jobs", "stop", "--all", cwd=other).returncode == 0
            assert run.poll() is None
            assert "Stopped" in world.pinfold("jobs", "stop", "--all").stdout
            assert run.wait(30) == -15
        finally:
            run.kill()


def test_a_damaged_record_is_named_and_a_dead_sessions_is_ignored(host):
    host.run(f"sleep 120 {QUIET}")
    (job,) = jobs(host.world)
    record = host.folder / "session/jobs/record.json"
    eventually(lambda: "sleep 120" in record.read_text())
    record.write_text('{"version": 2}')
    done = host.world.pinfold("jobs", "stop", "--all")
    assert done.returncode == 2 and "damaged" in done.stdout and all(map(running, pids(job)))
    host.kill_supervisor()
    eventually(lambda: host.world.pinfold("jobs").stdout.startswith("No job"))
