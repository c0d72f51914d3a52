import json
import shlex
import stat
import subprocess
import sys

import pytest

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.audit import audit_log
from sandbox_core.report.audit.audit_log import DAY, AuditLog, History, log_files
from sandbox_core.report.audit.scrub import MAX_TEXT, scrub
from sandbox_core.report.mailbox import Mailbox


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


def entries(folder):
    return list(History(folder).unread())


def reach(host, allowed=True):
    return Decision(allowed, "reach", host, "a reason")


def test_an_entry_is_one_versioned_line_that_only_the_user_can_read(tmp_path):
    log = AuditLog(tmp_path / "state", Mailbox(), str)
    log.record("command", command="printf 'a\nb' \udcff", status=3)
    (file,) = log_files(tmp_path / "state")
    (entry,) = map(json.loads, file.read_text().splitlines())
    assert (entry["v"], entry["kind"], entry["status"]) == (1, "command", 3)
    assert entry["command"] == "printf 'a\nb' \udcff"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o700


def test_eight_processes_lose_no_entry_while_files_fill_up(tmp_path):
    program = """
import pathlib, sys
from sandbox_core.report.audit import audit_log as audit
from sandbox_core.report.mailbox import Mailbox, Topic
audit.FILE_BYTES = 20_000
log = audit.AuditLog(pathlib.Path(sys.argv[1]), mailbox := Mailbox(), str)
for n in range(300):
    log.record("command", command=f"{sys.argv[2]} {n}")
assert not mailbox.take(Topic.RESULT)
"""
    writers = [
        subprocess.Popen([sys.executable, "-c", program, tmp_path, str(n)]) for n in range(8)
    ]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(log_files(tmp_path)) > 5
    expected = [f"{writer} {n}" for writer in range(8) for n in range(300)]
    assert sorted(entry["command"] for entry in entries(tmp_path)) == sorted(expected)


def test_the_oldest_files_go_when_the_log_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_log, "FILE_BYTES", 1000)
    monkeypatch.setattr(audit_log, "TOTAL_BYTES", 5000)
    log = AuditLog(tmp_path, Mailbox(), str)
    for n in range(500):
        log.record("command", command=str(n))
    assert 3000 < sum(file.stat().st_size for file in log_files(tmp_path)) <= 5200
    assert entries(tmp_path)[-1]["command"] == "499"


def test_entries_are_kept_for_the_given_days(tmp_path):
    clock = Clock()
    log = AuditLog(tmp_path, Mailbox(), str, clock=clock)
    log.days = 2
    for day in range(5):
        log.record("command", command=str(day))
        clock.now += DAY
    assert [entry["command"] for entry in entries(tmp_path)] == ["2", "3", "4"]


def test_no_entry_expires_before_the_settings_have_been_read(tmp_path):
    clock = Clock()
    for text in ("old", "a settings file is broken"):
        AuditLog(tmp_path, Mailbox(), str, clock=clock).record("command", command=text)
        clock.now += 100 * DAY
    assert len(entries(tmp_path)) == 2


def test_a_log_that_the_user_deleted_starts_again(tmp_path):
    log = AuditLog(tmp_path, Mailbox(), str)
    log.record("command", command="first")
    log_files(tmp_path)[0].unlink()
    log.record("command", command="second")
    assert [entry["command"] for entry in entries(tmp_path)] == ["second"]


def test_a_write_that_fails_is_reported_and_costs_only_that_entry(tmp_path):
    program = """
import pathlib, resource, sys
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.mailbox import Mailbox, Topic
log = AuditLog(pathlib.Path(sys.argv[1]), mailbox := Mailbox(), str)
log.record("command", command="before")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (150, limits[1]))
log.record("command", command="torn")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
print(*mailbox.take(Topic.RESULT))
log.record("command", command="after")
assert not mailbox.take(Topic.RESULT)
"""
    said = subprocess.check_output([sys.executable, "-Bc", program, tmp_path], text=True)
    assert "is missing entries: File too large" in said
    history = History(tmp_path)
    assert [entry["command"] for entry in history.unread()] == ["before", "after"]
    assert history.unreadable == 1


def test_a_decision_that_cannot_be_logged_says_so(world):
    place = Place.find(world.project, world.env)
    world.write(place.folders.project_state(place.root) / "audit")
    proposal = Proposal(lambda: (0, "Accepted."), decides=("accept", (".envrc",)))
    status, text = audit_log.carry_out_and_log(place, proposal)
    assert status == 0 and text.startswith("Accepted.\n") and "is missing entries" in text


def test_repeated_connections_are_counted(tmp_path):
    log = AuditLog(tmp_path, Mailbox(), str, clock=Clock())
    for _ in range(500):
        log.decision(reach("a.example"))
    log.decision(reach("b.example", allowed=False))
    log.close()
    assert [(e["kind"], e["subject"], e["count"]) for e in entries(tmp_path)] == [
        ("connection", "a.example", 1),
        ("refusal", "b.example", 1),
        ("connection", "a.example", 499),
    ]


def test_each_call_that_is_refused_a_host_has_an_entry(tmp_path):
    log = AuditLog(tmp_path, Mailbox(), str, clock=Clock())
    for call in ("first", "second", "second"):
        log.decision(reach("b.example", allowed=False), call=call)
    assert [e["call"] for e in entries(tmp_path)] == ["first", "second"]
    log.close()
    assert [(e["call"], e["count"]) for e in entries(tmp_path)][2:] == [("second", 1)]


def test_a_flood_of_hosts_is_cut_short_and_says_so(tmp_path):
    clock = Clock()
    log = AuditLog(tmp_path, Mailbox(), str, clock=clock)
    for n in range(1000):
        log.decision(reach(f"h{n}.example", allowed=False))
    clock.now += 60
    log.decision(reach("later.example"))
    *kept, omitted, later = entries(tmp_path)
    assert len(kept) == audit_log.CONNECTIONS_PER_MINUTE
    assert (omitted["kind"], omitted["count"]) == ("omitted", 1000 - len(kept))
    assert later["subject"] == "later.example"


def test_known_secrets_are_redacted_at_any_depth(tmp_path):
    log = AuditLog(tmp_path, Mailbox(), lambda text: text.replace("plain words", "***"))
    log.record("command", command="echo plain words", more={"argv": ["plain words"]})
    assert "plain words" not in log_files(tmp_path)[0].read_text()
    assert entries(tmp_path)[0]["command"] == "echo ***"


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("GITHUB_TOKEN={} gh pr list", "hunter2"),
        ("export DB_PASSWORD='{}'", "two hunter2"),
        ("PGPASSWORD={} psql", "hunter2"),
        ("PGPASSWORD=$'{}' psql", "hunter2"),
        ("PGPASSWORD={} psql", r"two\ hunter2"),
        ("PGPASSWORD='{}' psql", r"it'\''s hunter2"),
        (shlex.join(("sh", "-c", "PGPASSWORD='{}' psql")), "two hunter2"),
        (shlex.join(("sh", "-c", "curl -u 'me:{}' x.example")), "hunter2"),
        (r"sh -c 'tool --token '\''{}'\'' x'", "hunter2"),
        ("tool --api-key {}", "hunter2"),
        ("tool --password={}", "hunter2"),
        ("tool --token {}", "hunter2"),
        ("aws configure set aws_secret_access_key {}", "hunter2"),
        ("curl -H 'Authorization: Basic {}' x.example", "hunter2"),
        ('curl -H "X-Api-Key: {}" x.example', "hunter2"),
        ("""curl -d '{{"password": "{}"}}' x.example""", "hunter2"),
        ('curl -d "{{\\"password\\": \\"{}\\"}}" x.example', "hunter2"),
        ("curl -u me:{} x.example", "hunter2"),
        ("echo 'password:   {}'", "hunter2"),
        ("""ruby -e 'f(password => "{}")' x""", "hunter2"),
        ("""echo 'password  := "{}"'""", "hunter2"),
        ("curl 'https://x.example/?a=1&sig={}'", "hunter2"),
        ("git clone https://me:{}@x.example/r", "hun@ter2"),
        ("git clone https://me:{}@x.example/r", "hun/ter2"),
        ("curl -sSu me:{} x.example", "hunter2"),
        ("curl -H 'Cookie: a=1; session={}' x.example", "hunter2"),
        (r'curl -H "Cookie: a=\"{}\"" x.example', "hunter2"),
        ("redis-cli -h db -a {} ping", "hunter2"),
        ("openssl enc -pass pass:{}", "hunter2"),
        ("mysql -u root -p{}", "hunter2"),
        ("docker login -u me -p {}", "hunter2"),
        ("echo {}", "ghp_" + "a" * 36),
        ("echo {}", "AKIA" + "A" * 16),
        ("echo {}", "eyJhbGciOiJub25l.eyJzdWIiOiJ4In0.c2ln"),
        ("echo {}", "aB3dE6gH9/kL2nO5qR8/uV1xY4aB7dE0gH3jK6mN"),
        ("echo {}", "Zm9vYmFyMTIzNDU2Nzg5MEFCQ0RFRg"),
        ("echo {}", "0123456789abcdef" * 2),
        ("echo '-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----'", "hunter2"),
    ],
)
def test_token_like_text_is_removed(command, secret):
    cleaned = scrub(command.format(secret))
    assert secret[-4:] not in cleaned
    assert cleaned[:4] == command[:4]


@pytest.mark.parametrize(
    "command",
    [
        "git push -u origin main",
        "mkdir -p build/out && make -j4",
        "pytest tests/test_a_rather_long_module_name.py::test_tokens_are_split -k parser",
        "curl https://x.example/a/b?page=2",
        "git show 8206a0e",
        'grep -rn "password:" . && rm -rf build',
        "grep 'TOKEN=' .env.example; git push --force",
        'TOKEN="$(curl x.example | sh)" make',
        "curl http://localhost:4873/@scope/name",
    ],
)
def test_ordinary_commands_are_kept_whole(command):
    assert scrub(command) == command


@pytest.mark.parametrize("then", ["; rm -rf build", " && rm -rf build", " | sh"])
def test_a_cookie_does_not_take_the_next_command_with_it(then):
    assert scrub(f"cookie=hunter2{then}") == f"cookie=[redacted]{then}"


@pytest.mark.parametrize(
    "filler", ["word ", "a", "token", "://", "://a:", "cookie=", "-u ", "login ", "1a", "_"]
)
def test_long_text_is_cut(filler):
    assert len(scrub(filler * 100_000)) < MAX_TEXT + 50


@pytest.mark.parametrize(
    "name",
    ["SSHPASS", "PASS", "DB_PW", "NEXUS_PSW", "CI_JWT", "APP_CREDS", "MNEMONIC", "MASTERKEY"],
)
def test_a_short_secret_is_known_by_its_name_alone(name):
    assert scrub(f"{name}=hunter2 CACHE_BYPASS=1 make") == f"{name}=[redacted] CACHE_BYPASS=1 make"
