"""What tools are told and allowed on macOS, and what a failure there is explained with."""

import re
import shlex
import shutil

import pytest

from tests.confine.macos.posing import last_profile
from tests.support.world import linux_only

pytestmark = linux_only
SUPPORT = "~/Library/Application Support"
PIP = "SSLError(SSLCertVerificationError('OSStatus -26276'))"
GO = "tls: failed to verify certificate: x509: OSStatus -26276"
LISTEN = "Error: listen EPERM: operation not permitted 127.0.0.1:3000"
UNTRUSTED = "x509: certificate signed by unknown authority"
RULE = {"network": {"deny": [{"domain": "api.example.test", "access": "write"}]}}


def variables(mac, **options):
    return dict(line.partition("=")[::2] for line in mac.run("env", **options).stdout.splitlines())


def test_the_stores_under_library_are_hidden(mac):
    stores = [
        f"{SUPPORT}/sops/age/keys.txt",
        f"{SUPPORT}/pypoetry/auth.toml",
        f"{SUPPORT}/doctl/config.yaml",
        f"{SUPPORT}/glab-cli/config.yml",
        "~/Library/Preferences/helm/registry/config.json",
    ]
    files = [mac.write(name) for name in stores]
    plain = mac.write(f"{SUPPORT}/pypoetry/notes")
    mac.run("true")
    profile = last_profile(mac)
    assert profile.allows("file-read-data", path=str(plain))
    assert [file for file in files if profile.allows("file-read-data", path=str(file))] == []


def test_the_homes_unknown_entries_are_hidden_and_its_toolchains_are_not(mac):
    hidden = ["~/.zshrc", "~/.config/tool/a", f"{SUPPORT}/Slack/a", "~/work/other/api/.env"]
    shown = [
        "~/.nvm/nvm.sh",
        "~/.config/git/ignore",
        "~/Library/Developer/a",
        "~/notes",
        ".env.dev",
    ]
    shown += ["~/work/other/.env.example", "~/.claude/skills/a", "~/.claude/check.sh"]
    paths = {name: str(mac.write(name)) for name in (*hidden, *shown)}
    mac.host("git config --global github.token not-for-commands")
    copy, profile = variables(mac)["GIT_CONFIG_GLOBAL"], last_profile(mac)
    assert [name for name in paths if profile.allows("file-read-data", path=paths[name])] == shown
    assert profile.allows("file-read-data", path=copy)
    assert not profile.allows("file-read-data", path=str(mac.path("~/.gitconfig")))
    assert mac.run("git config --get-regexp 'token|user.name'").stdout == "user.name Dev\n"


def test_a_store_that_the_user_makes_in_another_spelling_is_hidden_too(mac):
    file = mac.write("~/.AWS/Credentials")
    mac.run("true")
    assert not last_profile(mac).allows("file-read-data", path=str(file))


def test_the_default_profile_has_few_regular_expressions(mac):
    assert mac.pinfold("enable", "--yes").returncode == 0
    mac.run("true")
    expressions = set(re.findall(r'\(regex "(.*?)"\)', (mac.base / "profile").read_text()))
    assert 0 < len(expressions) <= 45


def test_caches_and_temp_files_go_where_they_can_be_written(mac):
    found, profile = variables(mac), last_profile(mac)
    for name in ("TMPPREFIX", "CLANG_MODULE_CACHE_PATH", "xcrun_db", "GOCACHE"):
        assert profile.allows("file-write-create", path=found[name]), name
    assert not profile.allows("file-write-data", path="/tmp/xcrun_db")
    assert profile.allows("mach-lookup", name="com.apple.FSEvents")


def test_a_folder_is_cloned_from_buns_cache_but_not_from_where_a_file_may_be_hidden(mac):
    mac.sandbox(filesystem={"denyRead": ["**/*.key"]})
    cache, profile = variables(mac)["BUN_INSTALL_CACHE_DIR"], last_profile(mac)
    assert profile.allows("file-clone", path=f"{cache}/left-pad@1", kind="DIRECTORY")
    for folder in (mac.path("src"), mac.home, mac.path("~/.config")):
        assert not profile.allows("file-clone", path=str(folder), kind="DIRECTORY")


def test_tsx_gets_its_socket_but_not_the_hosts(mac):
    own, profile = variables(mac)["TMPDIR"], last_profile(mac)
    for folder, is_ours in ((own, True), ("/tmp", False), (f"{own}/moved-here", False)):
        for operation in ("network-bind", "network-outbound"):
            assert profile.allows(operation, path=f"{folder}/tsx-501/12.pipe") == is_ours
        movable = profile.allows("file-write-unlink", path=f"{folder}/tsx-501", kind="DIRECTORY")
        assert movable == is_ours


def test_go_is_told_to_read_the_bundle_and_the_users_choices_stand(mac):
    found = variables(mac, env={"GODEBUG": "a=1", "SSL_CERT_FILE": "/mine.pem"})
    assert found["GODEBUG"] == "x509sslcertoverrideplatform=1,a=1"
    assert found["SSL_CERT_FILE"] == "/mine.pem"


def test_the_proxys_password_is_in_no_variable_that_java_prints_or_makes_an_argument(mac):
    found = variables(mac)
    password, port = re.findall(r":(\w+)@.*:(\d+)", found["HTTP_PROXY"])[0]
    assert not [n for n in found if password in found[n] and not n.lower().endswith("_proxy")]
    assert last_profile(mac).allows("file-read-data", path=found["JDK_JAVA_OPTIONS"][2:-1])
    for name in ("GRADLE_OPTS", "MAVEN_OPTS"):
        assert f"-Dhttps.proxyPort={port}" in found[name]


@pytest.mark.skipif(not shutil.which("java"), reason="needs java")
def test_java_gets_the_password_and_does_not_print_it(mac):
    mac.env["XDG_DATA_HOME"] = str(mac.path("~/the user's data"))
    lines = mac.run('echo "$HTTP_PROXY"; java -XshowSettings:properties -version').stdout
    password = re.findall(r":(\w+)@", lines)[0]
    shown = [line.split()[0] for line in lines.splitlines() if password in line]
    assert shown[1:] == ["http.proxyPassword", "https.proxyPassword"]


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_a_login_zsh_keeps_the_users_path_and_reads_a_start_up_file_that_is_open(mac):
    mac.write("~/.zshenv", "echo from-zshenv\n")
    # This does what macOS's /etc/zprofile does between the two files.
    login = 'PATH=/apple:$PATH; . "$ZDOTDIR/.zprofile"; echo "$PATH"'
    before, read, after = mac.run(f'echo "$PATH"; zsh -c {shlex.quote(login)}').stdout.splitlines()
    assert (read, after) == ("from-zshenv", before)


def test_process_pools_and_a_headless_browser_get_what_they_ask_for(mac):
    mac.run("true")
    profile = last_profile(mac)
    assert profile.allows("sysctl-read", name="kern.sysv.semmns")
    assert not profile.allows("sysctl-write", name="kern.sysv.semmns")
    for operation in ("mach-register", "mach-lookup"):
        for browser in ("org.chromium.Chromium", "com.google.chrome.for.testing"):
            assert profile.allows(operation, name=f"{browser}.MachPortRendezvousServer.596")
        for name in ("com.google.Chrome.apps.0A", "com.apple.SecurityServer"):
            assert not profile.allows(operation, name=name)
    assert not profile.allows("mach-register", name="com.apple.FSEvents")


def test_the_usual_tools_of_a_mac_can_be_run(mac):
    own = [
        "~/.nvm/versions/node/v22/bin/node",
        "~/.pyenv/versions/3.13/bin/python",
        f"{SUPPORT}/fnm/node-versions/v22/installation/bin/node",
        "~/Library/Python/3.9/bin/pytest",
        "~/Library/Caches/ms-playwright/chromium_headless_shell-1/headless_shell",
        "~/Library/Caches/Homebrew/api/formula.jws.json",
        "~/Library/Developer/Toolchains/swift.xctoolchain/usr/bin/swift",
    ]
    paths = [str(mac.write(name)) for name in own]
    paths += ["/opt/homebrew/bin/brew", "/Library/Developer/CommandLineTools/usr/bin/clang"]
    paths += [
        "/private/var/db/xcode_select_link",
        "/private/etc/ssl/cert.pem",
        "/private/etc/zshrc",
    ]
    mac.run("true")
    profile = last_profile(mac)
    for operation in ("file-read-data", "process-exec"):
        assert [path for path in paths if not profile.allows(operation, path=path)] == []
    assert [path for path in paths if profile.allows("file-write-data", path=path)] == []


def test_a_local_port_with_a_rule_on_requests_is_reached_only_through_the_proxy(mac):
    rule = {"domain": "localhost:4001", "access": "write"}
    mac.sandbox(network={"allowedDomains": ["localhost:4000", "localhost:4001"], "deny": [rule]})
    mac.run("true")
    assert last_profile(mac).allows("network-outbound", remote=("localhost", 4000))
    assert not last_profile(mac).allows("network-outbound", remote=("localhost", 4001))


def said_after(mac, output):
    return mac.run(f"echo {shlex.quote(output)} >&2; exit 1").stdout.replace(output, "")


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        (PIP, "PIP_USE_DEPRECATED"),
        (GO, "enableWeakerNetworkIsolation"),
        (LISTEN, "allowLocalBinding"),
        ("Unexpected: failed copying files from cache to destination", "--backend=copyfile"),
        ("system-configuration-0.6.1: Attempted to create a NULL object.", "configd"),
        ("fatal: could not read Username for 'https://example.test'", "keychain"),
        ("Could not transfer artifact a:b:pom:1 from/to m: status code: 407", "mvn -gs"),
        ("zsh:1: operation not permitted: ps", "pinfold jobs"),
        ("sandbox initialization failed: Operation not permitted", "--no-sandbox"),
        ("Error: /opt/homebrew/Cellar is not writable. You should change the", "do not chown"),
        ("Could not GET 'u'. Received status code 407: Proxy Authentication Required", "Java 8"),
        ("Error: connect EPERM 127.0.0.1:22", "allow host localhost:22"),
    ],
)
def test_a_known_failure_gets_its_one_hint(mac, output, advice):
    said = said_after(mac, output)
    assert advice in said and said.count("pinfold: ") == 1


def test_a_hint_comes_only_while_its_cause_holds(mac):
    assert "SSL_CERT_FILE" not in said_after(mac, UNTRUSTED)
    mac.sandbox(**RULE)
    mac.sandbox("user", enableWeakerNetworkIsolation=True, network={"allowLocalBinding": True})
    assert "SSL_CERT_FILE" in said_after(mac, UNTRUSTED)
    assert "pinfold" not in said_after(mac, f"{PIP}\n{GO}\n{LISTEN}")
