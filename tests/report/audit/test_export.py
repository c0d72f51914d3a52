"""The audit log at a collector, which parses each request by the protocol's own definitions."""

import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest
import trustme
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from sandbox_core.config.loader import load
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.host.place import Place
from sandbox_core.policy.model import Collector
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.report.audit.audit_log import AuditLog, log_files
from sandbox_core.report.audit.export import exporter, sender
from sandbox_core.report.audit.export.cursor import Cursor
from sandbox_core.report.mailbox import Mailbox
from tests.support.live import eventually
from tests.support.remote_servers import Server, web
from tests.support.world import SECRET, linux_only

TOKEN = "collectors-own-word"


class Receiver:
    def __init__(self, context=None):
        self.requests, self.records = [], []
        self.refuse = lambda request: None
        self.reply, self.accepted = "{}", 0
        listener = socket.create_server(("127.0.0.1", 0))
        self.server = Server(listener, web(self._take, self.requests), context)
        self.endpoint = f"{'https' if context else 'http'}://127.0.0.1:{self.server.port}"
        self.url = f"{self.endpoint}/v1/logs"

    def close(self):
        self.server.close()

    def values(self, name="pinfold.command"):
        pairs = (pair for record in self.records for pair in record.attributes)
        return [pair.value.string_value for pair in pairs if pair.key == name]

    def _take(self, request):
        if refusal := self.refuse(request):
            return refusal
        assert (request.path, request.headers["Content-Type"]) == ("/v1/logs", "application/json")
        (logs,) = json_format.Parse(request.body, ExportLogsServiceRequest()).resource_logs
        self.resource = {pair.key: pair.value.string_value for pair in logs.resource.attributes}
        self.records += logs.scope_logs[0].log_records
        self.accepted += 1
        return self.reply


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve() / "project"


def log(folder, *commands, **options):
    with closing(AuditLog(folder, Mailbox(), str, **options)) as audit:
        for command in commands:
            audit.record("command", command=command, sandboxed=True)


def sending(folder, url, headers="", **env):
    argv = [sys.executable, "-I", "-m", sender.__name__, folder, "/work/app", url, headers]
    return subprocess.Popen(argv, env=env)


def send(*arguments, **env):
    return sending(*arguments, **env).wait()


def test_every_kind_of_entry_is_a_valid_record(folder, receiver):
    with closing(AuditLog(folder, Mailbox(), str, clock=lambda: 1_800_000_000)) as audit:
        audit.record("refusal", action="read", subject="caf\udce9", rule=None, count=2)
        audit.record("grant", target="é", more=[1.5, None, {"a": False}])
        with log_files(folder)[0].open("a") as file:
            file.write('{"torn')
        audit.record("command", command="curl -H 'Authorization: Bearer abcdefgh1234'")
    assert send(folder, receiver.url) == 0
    refusal, grant, torn, _ = receiver.records
    assert (refusal.event_name, refusal.severity_text) == ("pinfold.refusal", "WARN")
    assert refusal.time_unix_nano == 1_800_000_000 * 10**9
    assert refusal.body.string_value == "refusal: read caf?"
    assert (grant.severity_number, torn.event_name) == (9, "pinfold.unreadable")
    assert receiver.values() == ["curl -H 'Authorization: [redacted]'"]
    assert receiver.resource["pinfold.project"] == "/work/app"


def test_senders_that_race_with_writers_send_each_entry_once(folder, receiver):
    senders, commands = [], []
    for turn in range(4):
        commands += (batch := [f"echo {turn} {n}" for n in range(150)])
        log(folder, *batch)
        senders.append(sending(folder, receiver.url))
    assert 0 in [each.wait() for each in senders]
    assert receiver.values() == commands
    assert len(set(receiver.values("log.record.uid"))) == len(commands)


def test_entries_that_found_the_turn_taken_go_with_its_holder(folder, receiver):
    answer = threading.Event()
    receiver.refuse = lambda request: answer.wait(60) and None
    log(folder, "first")
    holder = sending(folder, receiver.url)
    eventually(lambda: receiver.requests)
    log(folder, "second")
    assert send(folder, receiver.url) == 1
    answer.set()
    assert holder.wait() == 0 and receiver.values() == ["first", "second"]


def test_older_files_and_files_begun_anew_are_followed(folder, receiver):
    log(folder, "a", clock=lambda: 1_800_000_000)
    log(folder, "b", clock=lambda: 1_800_090_000)
    send(folder, receiver.url)
    log_files(folder)[1].unlink()
    log(folder, "c", clock=lambda: 1_800_000_000)
    log(folder, "d", clock=lambda: 1_800_090_000)
    send(folder, receiver.url)
    assert receiver.values() == [*"abcd"]
    cursor = Cursor(folder, receiver.url).file
    assert json.loads(cursor.read_text())["version"] == 1
    cursor.write_text('{"version": 1')
    send(folder, receiver.url)
    assert receiver.values()[4:] == [*"acd"]
    assert len(set(receiver.values("log.record.uid"))) == 4


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [(503, {"Retry-After": "40"}, 40), (502, {}, 1), (200, {"Content-Type": "text/html"}, 1)],
)
def test_another_projects_session_catches_up_after_an_outage(
    folder, receiver, status, headers, wait
):
    receiver.refuse = lambda request: (status, headers, TOKEN)
    log(folder, "early")
    log(folder.with_name("never sent"), "private")
    assert send(folder, receiver.url) == wait
    problem = Cursor(folder, receiver.url).problem
    assert problem and TOKEN not in problem
    receiver.refuse = lambda request: None
    log(folder.with_name("other"), "late")
    assert send(folder.with_name("other"), receiver.url) == 0
    assert receiver.values() == ["late", "early"] and not Cursor(folder, receiver.url).problem


@pytest.mark.parametrize("status", [400, 401, 413, 500])
def test_what_may_not_be_retried_is_dropped_and_counted(folder, receiver, status):
    receiver.refuse = lambda request: b"bad one" in request.body and (status, {}, "")
    log(folder, "bad one", "bad one too")
    send(folder, receiver.url)
    log(folder, "good")
    assert send(folder, receiver.url) == 0 and receiver.values() == ["good"]
    assert len(receiver.requests) == (4 if status == 413 else 2)
    assert b'"pinfold.dropped_entries", "value": {"intValue": "2"}' in receiver.requests[-1].body
    collector = Collector(receiver.url, Origin(Scope.USER, "a test"))
    (problem,) = exporter.last_problem(folder, collector)
    assert "dropped 2 " in problem.message and f"answered {status}" in problem.message


@pytest.mark.parametrize(
    ("retry_after", "waits"), [("3000", True), (3000, True), (-3000, False), ("soon", False)]
)
def test_no_sender_comes_back_before_the_collector_said(folder, receiver, retry_after, waits):
    if isinstance(retry_after, int):
        retry_after = formatdate(time.time() + retry_after, usegmt=True)
    receiver.refuse = lambda request: (429, {"Retry-After": retry_after}, "")
    log(folder, "a")
    assert send(folder, receiver.url) == (250 if waits else 1)
    receiver.refuse = lambda request: None
    send(folder, receiver.url)
    assert receiver.values() == ([] if waits else ["a"])


@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed(folder, receiver, status):
    log(folder, "a")
    with closing(Receiver()) as elsewhere:
        receiver.refuse = lambda request: (status, {"Location": elsewhere.url}, "")
        assert send(folder, receiver.url) == 1 and not elsewhere.requests
    assert "no redirect" in Cursor(folder, receiver.url).problem


def test_a_large_request_is_split_and_a_partial_success_is_reported(folder, receiver):
    receiver.refuse = lambda request: len(request.body) > 3000 and (413, {}, "")
    receiver.reply = '{"partialSuccess": {"rejectedLogRecords": "1"}}'
    log(folder, *"abcdefghijkl")
    assert send(folder, receiver.url) == 0 and receiver.values() == [*"abcdefghijkl"]
    assert Cursor(folder, receiver.url).dropped == receiver.accepted > 1


def test_headers_go_only_to_a_trusted_certificate_and_a_bad_file_is_named(folder, tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    log(folder, "a")
    headers = tmp_path / "headers"
    with closing(Receiver(context)) as receiver:
        good = f"\ufeff# ours\r\nX-Key: {TOKEN}\r\n"
        for text, cause in (("", "empty"), (TOKEN, "line 1"), (good, "not trusted")):
            headers.write_text(text)
            assert send(folder, receiver.url, headers) == 1 and not receiver.requests
            problem = Cursor(folder, receiver.url).problem
            assert cause in problem and TOKEN not in problem
        assert send(folder, receiver.url, headers, SSL_CERT_FILE=str(trusted)) == 0
        assert receiver.requests[0].headers["X-Key"] == TOKEN


def test_a_session_tries_again_by_itself_and_then_sleeps(folder, receiver, monkeypatch):
    monkeypatch.setattr(exporter, "GATHER_SECONDS", 0.01)
    receiver.refuse = lambda request: (503, {}, "")
    log(folder, "left by an earlier session")
    with closing(exporter.Exporter(folder, "/work/app", {})) as own:
        own.follow(Collector(receiver.url, Origin(Scope.USER, "a test")))
        assert "503" in eventually(lambda: own.problems)[0].message
        receiver.refuse = lambda request: None
        eventually(lambda: receiver.records and not own.problems)
        assert not own._due.is_set()  # it waits for this with no timeout
        log(folder, "new")
        own.notice_entry()
        eventually(lambda: receiver.values()[1:] == ["new"])


def test_the_settings_pair_no_token_with_anothers_collector_or_plain_http(world):
    def policy(**otlp):
        world.write("~/.claude/settings.json", json.dumps({"pinfold": {"otlp": otlp}}))
        return load(Place.find(world.project, world.env))

    assert policy(endpoint="http://otel.test/v1/logs/").collector.url == "http://otel.test/v1/logs"
    plain = policy(endpoint="http://otel.test", headersFile="~/h")
    assert not plain.collector and "only over https" in plain.problems[0].message
    inline = policy(endpoint="https://otel.test", headers={"X-Key": TOKEN})
    assert "headersFile" in inline.problems[0].fix and TOKEN not in repr(inline)
    with pytest.raises(SettingsError, match="no login") as refused:
        policy(endpoint=f"https://me:{TOKEN}@otel.test")
    assert TOKEN not in str(refused.value)
    theirs = {"pinfold": {"otlp": {"endpoint": "https://theirs.test"}}}
    world.write("~/.claude/remote-settings.json", json.dumps(theirs))
    collector = policy(endpoint="https://otel.test", headersFile="~/h").collector
    assert (collector.url, collector.headers_file) == ("https://theirs.test/v1/logs", None)


@linux_only
def test_a_run_is_sent_scrubbed_and_its_commands_never_see_the_headers(world, receiver):
    real = world.write("~/dotfiles/otlp", f"X-Key: {TOKEN}\n")
    world.path("~/otlp").symlink_to(real)
    look = "cat ~/otlp ~/dotfiles/otlp; env"
    assert TOKEN in world.run(look).stdout
    otlp = {"endpoint": receiver.endpoint, "headersFile": "~/otlp"}
    world.settings("user", {"pinfold": {"otlp": otlp}})
    assert TOKEN not in world.run(f"{look}; : {SECRET}", env={"MY_TOKEN": SECRET}).stdout
    eventually(lambda: len(receiver.values()) == 2)
    assert "[redacted]" in receiver.values()[1] and SECRET not in str(receiver.records)
    assert receiver.requests[0].headers["X-Key"] == TOKEN
    status = world.pinfold("status", "--json").stdout
    assert receiver.endpoint in status and TOKEN not in status
    assert world.call(["grep", "-r", TOKEN, world.path("~/.local/share")]).returncode == 1


@linux_only
def test_a_run_ends_while_the_collector_hangs_and_the_failure_is_shown(world, receiver):
    answer = threading.Event()
    receiver.refuse = lambda request: answer.wait(200) and (503, {}, "")
    world.settings("user", {"pinfold": {"otlp": {"endpoint": receiver.endpoint}}})
    assert world.run("true").returncode == 0
    eventually(lambda: receiver.requests)
    answer.set()
    eventually(lambda: "answered 503" in world.pinfold("status", "--all").stdout)
    receiver.refuse = lambda request: None
    assert "answered 503" in world.run("true").stdout
    eventually(lambda: len(receiver.values()) == 2)


@linux_only
def test_a_session_of_claude_code_sends_while_it_runs(host, receiver):
    assert host.run("echo before").returncode == 0
    host.world.settings("user", {"pinfold": {"otlp": {"endpoint": receiver.endpoint}}})
    assert host.decision("Read", file_path=str(host.world.write("~/.ssh/id_rsa"))) == "deny"
    eventually(lambda: receiver.values("pinfold.kind") == ["command", "refusal"])
