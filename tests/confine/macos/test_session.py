"""The whole program as it runs on macOS, with a script in place of sandbox-exec.

The script confines nothing. It keeps the profile that it was given, which the model then reads.
"""

import json
import os
import sys

import pytest

from tests.confine.macos.posing import AS_MACOS, last_profile, pose
from tests.support.world import SECRET, linux_only

pytestmark = linux_only  # on a Mac, the enforcement tests run on the real thing


def test_every_other_module_imports_without_the_linux_backend(mac):
    every = """
import importlib, pkgutil, sandbox_core
names = [m.name for m in pkgutil.walk_packages(sandbox_core.__path__, "sandbox_core.")]
# What macOS needs of these is imported by the others.
linux = ("broker.", "containers.", "confine.linux", "host.linux.", "undo.recorder")
linux += ("session.containers", "__main__")
for name in names:
    if not name.removeprefix("sandbox_core.").startswith(linux):
        print(importlib.import_module(name).__name__)
"""
    done = mac.call([sys.executable, "-Ic", AS_MACOS + every])
    assert done.returncode == 0, done.stdout
    assert {"sandbox_core.claude.supervisor.server", "sandbox_core.cli.doctor"} < {
        *done.stdout.split()
    }


def test_nothing_runs_if_the_first_probe_is_not_refused(mac):
    assert mac.pinfold("run", "true").returncode == 0
    pose(mac, "")
    done = mac.pinfold("run", "touch", "ran")
    assert "cannot be trusted" in done.stdout and not mac.path("ran").exists()


def test_the_default_profile_holds_the_boundary(mac):
    mac.write("~/.ssh/id_ed25519")
    mac.sandbox(filesystem={"denyRead": ["**/*.key"]})
    assert mac.pinfold("enable", "--yes").returncode == 0
    proxy = mac.run('echo "$HTTPS_PROXY"').stdout.strip()
    profile = last_profile(mac)

    def allows(operation, name):
        return profile.allows(operation, path=str(mac.path(name)))

    for name in ("src/new.py", "README.md", ".git/objects/ab", ".git/index"):
        assert allows("file-write-create", name) and allows("file-read-data", name), name
    for name in ("~/new", ".git/hooks/pre-commit", ".git/config", ".MCP.json", ".claude/x"):
        assert not allows("file-write-create", name), name
    for name in ("~/.ssh/id_ed25519", "made/later/site.KEY"):
        assert not allows("file-read-data", name), name
    for name in (".git", ".claude", "~/work/app"):
        assert not allows("file-write-unlink", name), name
    port = int(proxy.rpartition(":")[2])
    assert "@127.0.0.1" in proxy  # it has a password, since any local process can connect
    assert profile.allows("network-outbound", remote=("localhost", port))
    assert not profile.allows("network-outbound", remote=("localhost", port + 1))


@pytest.mark.parametrize("network", [{"allowAllUnixSockets": True}, {"allowUnixSockets": ["/"]}])
def test_no_setting_opens_the_supervisors_socket_or_the_resolvers(mac, network):
    mac.sandbox(network=network)
    mac.run("true")
    profile = last_profile(mac)
    assert profile.allows("network-outbound", path=str(mac.path("~/agent")))
    private = mac.path("~/.local/share/pinfold/private/sessions/1/socket")
    for path in (str(private), "/private/var/run/mDNSResponder"):
        assert not profile.allows("network-outbound", path=path)


@pytest.mark.parametrize("name", ["default", "strict", "planner"])
def test_each_profile_has_a_temp_folder(mac, name):
    done = mac.pinfold("run", "--profile", name, "printenv", "TMPDIR")
    path = os.path.join(done.stdout.strip(), "file")
    assert last_profile(mac).allows("file-write-create", path=path), done.stdout
    assert last_profile(mac).allows("network-outbound", path=path)


def test_a_file_mask_becomes_a_denial_and_says_so(mac):
    token = mac.write("~/token")
    entry = {"path": "~/token", "mode": "mask", "injectHosts": ["api.example.test"]}
    mac.sandbox("user", credentials={"files": [entry]})
    said = mac.run("true").stdout
    assert "~/token" in said and "hidden" in said
    assert not last_profile(mac).allows("file-read-data", path=str(token))


def test_a_variable_is_masked(mac):
    entry = {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["api.example.test"]}
    mac.sandbox("user", credentials={"envVars": [entry]})
    mac.sandbox(network={"allowedDomains": entry["injectHosts"]})
    shown = mac.run("printenv API_TOKEN", env={"API_TOKEN": SECRET}).stdout.strip()
    assert len(shown) == len(SECRET) and shown != SECRET


def test_doctor_fails_a_backend_that_confines_nothing_and_a_launcher_service(mac):
    mac.write("~/.aws/credentials", SECRET)
    mac.sandbox(network={"allowMachLookup": ["com.apple.coreservices.*", "org.example.tool"]})
    done = mac.pinfold("doctor", "--json")
    passed = {check["name"]: check["passed"] for check in json.loads(done.stdout)["checks"]}
    assert passed == {"setup": True, "confinement": False, "credentials": False, "hosts": True}
    assert "not yet been run on a Mac" in done.stdout
    assert done.stdout.count("The Mach service") == 1


def test_git_leaves_an_untracked_hidden_file_alone(mac):
    mac.write("site.key")
    mac.sandbox("user", filesystem={"denyRead": [f"{mac.project}/*.key"]})
    assert mac.run("touch new; git add -A; git commit -qm new").returncode == 0
    assert mac.host("git ls-files").stdout.split() == ["README.md", "new"]


def test_a_socket_of_the_host_cannot_be_moved_to_where_the_sandboxs_own_are(mac):
    own = mac.pinfold("run", "printenv", "TMPDIR").stdout.strip()
    profile = last_profile(mac)
    for path, ours in (
        (f"{own}/server.sock", True),
        (f"{own}/pymp-1/listener-2", True),
        (f"{own}/moved-here/agent.1", False),
        (os.path.realpath("/tmp/agent.1"), False),
    ):
        assert profile.allows("file-write-unlink", path=path)
        for operation in ("network-outbound", "file-write-unlink", "file-link"):
            assert profile.allows(operation, path=path, kind="SOCKET") == ours, (operation, path)


def test_a_dotenv_files_keys_are_kept_from_the_tools_and_its_app_still_starts(mac):
    file = mac.write(".env", f"ACME_TOKEN={SECRET}\n")
    assert mac.pinfold("enable", "--yes").returncode == 0
    said = mac.run('echo "[$SSL_CERT_FILE]"').stdout
    assert "commands read the real file" in said and "[]" in said
    assert last_profile(mac).allows("file-read-data", path=str(file))
    assert f"Read(/{file})" in mac.path(".claude/settings.local.json").read_text()


def test_a_dotenv_file_that_no_app_needs_to_start_is_hidden_until_it_is_unmasked(mac):
    needed = [".env.local", "api/.env", ".env.development.local", ".env.test"]
    others = [".env.production", ".env.bak", "deploy/prod.env", ".envrc"]
    files = {name: str(mac.write(name, f"ACME_TOKEN={SECRET}\n")) for name in needed + others}
    files["plain"] = str(mac.write(".env.staging", "PORT=1\n"))
    assert mac.pinfold("enable", "--yes").returncode == 0

    def readable():
        profile = last_profile(mac)
        return [name for name in files if profile.allows("file-read-data", path=files[name])]

    said = mac.run("echo 'cat: .env.production: Operation not permitted' >&2; exit 1").stdout
    assert readable() == [*needed, "plain"]
    assert f"Read(/{files['.env.bak']})" in mac.path(".claude/settings.local.json").read_text()
    assert f"pinfold credentials unmask {files['.env.production']}" in said
    assert mac.pinfold("credentials", "unmask", ".env.production").returncode == 0
    mac.run("true")
    assert readable() == [*needed, ".env.production", "plain"]
