"""What the Seatbelt profile allows besides plain reads and writes, according to the model."""

import stat

import pytest

from sandbox_core.confine.macos.path_filters import as_written
from sandbox_core.confine.macos.profile import TIOCSTI, profile
from sandbox_core.confine.plan import Plan
from sandbox_core.fs.stamps import Stamp
from sandbox_core.policy.files import FileRules
from tests.confine.macos.test_agreement import rule
from tests.support.seatbelt import Seatbelt

RULES = [
    rule("allowWrite", "p"),
    rule("allowWrite", "tmp"),
    rule("denyWrite", "p/.claude/settings.json"),
    rule("denyRead", "p/conf/key"),
    rule("denyRead", "p/**/*.pem"),
]


def seatbelt(rules=RULES, terminals=(), **plan):
    plan = Plan(FileRules(rules, "/home"), **plan)
    return Seatbelt(profile(plan, as_written, "/tmp/own", terminals))


def test_the_model_takes_the_last_matching_rule_and_rejects_what_it_does_not_know():
    model = Seatbelt(
        '(version 1)(deny default)(allow file-read* (subpath "/a"))'
        '(deny file-read* (regex "^/a/[bc]$"))'
    )
    answers = [model.allows("file-read-data", path=p) for p in ("/a/x", "/a/b", "/ab")]
    assert answers == [True, False, False]
    for bad in (
        "(allow file-reed*)",
        '(allow file-read* (regex "^a{2}"))',
        '(deny signal (x "/"))',
    ):
        with pytest.raises((AssertionError, KeyError)):
            Seatbelt(f"(version 1){bad}")


@pytest.mark.parametrize("operation", ["lsopen", "appleevent-send", "job-creation", "file-mount"])
def test_what_is_not_named_is_denied(operation):
    assert not seatbelt().allows(operation)


def test_neither_a_protected_path_nor_a_folder_above_it_can_be_renamed():
    model = seatbelt(
        places={"/p/a/b/x.pem": Stamp(stat.S_IFREG, 1, 1)}, links=frozenset({"/p/l/k"})
    )
    for path in ("", "/.claude", "/.claude/settings.json", "/conf", "/a", "/a/b", "/l", "/l/k"):
        assert not model.allows("file-write-unlink", path=f"/p{path}", kind="DIRECTORY"), path
    for path in ("/p/src", "/p/a/other", "/p/conf/other"):
        assert model.allows("file-write-unlink", path=path, kind="DIRECTORY"), path


def test_no_folder_can_be_moved_into_place_above_a_protected_name():
    assert not seatbelt().allows("file-write-create", path="/p/.claude", kind="DIRECTORY")
    assert seatbelt().allows("file-write-create", path="/p/.other", kind="DIRECTORY")


def test_a_writable_folder_cannot_become_a_link():
    assert not seatbelt().allows("file-write-create", path="/tmp", kind="SYMLINK")
    assert not seatbelt().allows("file-write-unlink", path="/tmp", kind="DIRECTORY")
    assert seatbelt().allows("file-write-create", path="/tmp/x", kind="SYMLINK")


@pytest.mark.parametrize(
    "operation", ["file-link", "file-clone", "process-exec", "file-read-xattr"]
)
def test_a_hidden_file_cannot_be_linked_cloned_or_run(operation):
    assert not seatbelt().allows(operation, path="/p/conf/key")
    assert seatbelt().allows(operation, path="/p/conf/other")


def test_no_folder_is_cloned_and_no_unwritable_file_is_linked():
    assert not seatbelt().allows("file-clone", path="/p/conf", kind="DIRECTORY")
    assert not seatbelt().allows("file-link", path="/home/.zshrc")
    assert not seatbelt().allows("file-link", path="/p/.claude/settings.json")


def test_only_the_listed_loopback_ports_are_reached():
    model = seatbelt(host_ports=(4000,))
    assert model.allows("network-outbound", remote=("localhost", 4000))
    assert not model.allows("network-outbound", remote=("localhost", 4001))
    assert not model.allows("network-outbound", remote=("elsewhere", 4000))
    assert not model.allows("network-bind", local=("localhost", 3000))
    assert not seatbelt().allows("network-outbound", remote=("localhost", 4000))


def test_local_binding_opens_loopback_and_nothing_beyond():
    model = seatbelt(local_binding=True)
    assert model.allows("network-bind", local=("localhost", 3000))
    assert model.allows("network-outbound", remote=("localhost", 3000))
    assert not model.allows("network-outbound", remote=("elsewhere", 443), local=("localhost", 0))


def test_unix_sockets_are_the_sandboxs_own_or_listed():
    model = seatbelt(unix_sockets=("/run/agent",))
    assert model.allows("network-bind", path="/tmp/own/s")
    assert model.allows("network-outbound", path="/tmp/own/s")
    assert model.allows("network-outbound", path="/run/agent")
    assert not model.allows("network-bind", path="/run/agent")
    for path in ("/tmp/hosts.sock", "/run/agent2", "/private/var/run/mDNSResponder"):
        assert not model.allows("network-outbound", path=path)
    assert seatbelt(all_unix_sockets=True).allows("network-outbound", path="/tmp/hosts.sock")


def test_mach_services_open_by_name_or_prefix():
    model = seatbelt(mach_lookup=("com.example.one", "org.example.*"))
    for name, allowed in {
        "com.example.one": True,
        "com.example.one.more": False,
        "org.example.any": True,
        "com.apple.SecurityServer": False,
        "com.apple.coreservices.launchservicesd": False,
        "com.apple.trustd.agent": False,
    }.items():
        assert model.allows("mach-lookup", name=name) == allowed, name
    assert seatbelt(weaker_network=True).allows("mach-lookup", name="com.apple.trustd.agent")


def test_other_processes_are_out_of_reach():
    for operation in ("signal", "process-info-pidinfo"):
        assert seatbelt().allows(operation, target="same-sandbox")
        assert not seatbelt().allows(operation, target="others")
    assert seatbelt().allows("sysctl-read", name="hw.ncpu")
    assert not seatbelt().allows("sysctl-read", name="kern.procargs2")


def test_other_terminals_and_disks_stay_shut_even_when_everything_is_writable():
    model = seatbelt([rule("allowWrite", "/")], ("/dev/ttys007",), devices=("/dev/cu.board",))
    for operation in ("file-read-data", "file-write-data"):
        for path in ("/dev/null", "/dev/fd/1", "/dev/ttys007", "/dev/cu.board"):
            assert model.allows(operation, path=path)
        for path in ("/dev/ttys001", "/dev/disk0", "/dev/bpf0"):
            assert not model.allows(operation, path=path)
        assert model.allows(operation, path="/dev/ttys002", extension="com.apple.sandbox.pty")
    assert model.allows("file-ioctl", path="/dev/ttys007", name=1)
    assert not model.allows("file-ioctl", path="/dev/ttys007", name=TIOCSTI)
