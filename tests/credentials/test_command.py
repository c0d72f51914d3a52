import json
import shutil

import pytest

from sandbox_core.config.loader import load
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.host.place import Place
from tests.credentials.bench import TOKEN, Call
from tests.support.world import SECRET, linux_only

OTHER = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
GH_HOSTS = f"""git.corp.test:
    oauth_token: {OTHER}
github.com:
    users:
        second:
            oauth_token: {SECRET}
        dev:
            oauth_token: {TOKEN}
    oauth_token: {TOKEN}
    user: dev
"""
GLAB_CONFIG = f"""# Your GitLab access token. Keep it private.
hosts:
    gitlab.com:
        api_protocol: https
        # A comment
        token: !!null {TOKEN}
    git.corp.test:
        token: {OTHER}
        job_token: "{SECRET}"
"""
NPMRC = f"""registry=https://packages.test/npm/
//packages.test/npm/:_authToken={TOKEN}
//scoped.test/:_authToken="{OTHER}"
//third.test/:_authToken=${{THIRD_TOKEN}}
https-proxy=http://dev:{SECRET}@proxy.test
key="-----BEGIN PRIVATE KEY-----\\n{SECRET[::-1]}\\n-----END PRIVATE KEY-----"
"""


def listing(world):
    done = world.pinfold("credentials", "--json")
    report = json.loads(done.stdout)["credentials"]
    return {item["name"].replace(str(world.home), "~"): item["state"] for item in report}


def entries(world, group="envVars"):
    settings = json.loads(world.path("~/.claude/settings.json").read_text())
    return settings["sandbox"]["credentials"][group]


def mask(world, *args):
    done = world.pinfold("credentials", "mask", *args)
    assert done.returncode == 0, done.stdout
    return done.stdout


def opened(world):
    place = Place.find(world.project, world.env)
    policy, vault = load(place), Vault(world.base / "public", world.env, can_mask_files=True)
    return vault, vault.update(policy.credentials, within_reach(policy.files, place.root))


def test_each_credential_is_listed_with_its_state_and_without_its_value(world):
    world.env |= dict.fromkeys(["GH_TOKEN", "DB_PASSWORD", "OPEN_TOKEN", "LICENCE"], SECRET)
    for name in ("~/.ssh/id_ed25519", "~/.kube/config", "web/.env.local", ".env.example"):
        world.write(name)
    world.settings("user", {"pinfold": {"allowVariables": ["OPEN_TOKEN"]}})
    denied = {"envVars": [{"name": "LICENCE", "mode": "deny"}]}
    world.sandbox("user", filesystem={"allowRead": ["~/.kube"]}, credentials=denied)
    mask(world, "github")
    assert listing(world) == {
        "GH_TOKEN": "masked",
        "DB_PASSWORD": "hidden",
        "LICENCE": "hidden",
        "OPEN_TOKEN": "exposed",
        "~/.ssh": "hidden",
        "~/.kube": "exposed",
        "~/work/app/web/.env.local": "exposed",
    }
    text = world.pinfold("credentials").stdout
    assert "GH_TOKEN  (sent to github.com, api.github.com" in text
    assert SECRET not in text + world.pinfold("credentials", "--json").stdout


def test_from_the_sandbox_nothing_is_listed_or_written(world):
    output = world.run("pinfold credentials; pinfold credentials mask github").stdout
    assert output.count("your own terminal") == 2, output
    assert not world.path("~/.claude/settings.json").exists()


def test_masking_twice_keeps_one_entry_and_the_users_keys(world):
    world.env["API_TOKEN"] = SECRET
    world.settings("user", {"model": "mine"})
    assert "pinfold allow host a.test --save" in mask(world, "API_TOKEN", "--host", "a.test")
    mask(world, "API_TOKEN", "--host", "a.test", "--host", "b.test")
    expected = {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["a.test", "b.test"]}
    assert entries(world) == [expected]
    assert '"model": "mine"' in world.path("~/.claude/settings.json").read_text()


@linux_only
@pytest.mark.parametrize(
    ("tool", "file", "text", "host"),
    [
        ("github", "~/.config/gh/hosts.yml", GH_HOSTS, "api.github.com"),
        ("gitlab", "~/.config/glab-cli/config.yml", GLAB_CONFIG, "gitlab.com"),
        ("npm", "~/.npmrc", NPMRC, "packages.test"),
    ],
    ids=["github", "gitlab", "npm"],
)
def test_a_tools_file_shows_no_token_and_its_host_gets_only_its_own(world, tool, file, text, host):
    path = world.write(file, text)
    mask(world, tool)
    vault, masking = opened(world)
    with open(masking.files[str(path)]) as stand_in:
        shown = " ".join(stand_in.read().split())
    assert not any(secret in shown for secret in (TOKEN, OTHER, SECRET, SECRET[::-1]))
    sent = Call(vault, {"X-All": shown}, host=host).sent.header("x-all")
    assert TOKEN in sent and OTHER not in sent and SECRET not in sent
    assert listing(world)[file] == "masked"


@linux_only
def test_aws_gets_entries_for_what_the_user_has(world):
    world.write(
        "~/.aws/credentials", f"[a]\naws_access_key_id=AKIA1\naws_secret_access_key={OTHER}\n"
    )
    world.env |= {"AWS_ACCESS_KEY_ID": TOKEN, "AWS_SECRET_ACCESS_KEY": SECRET}
    world.write("~/.aws/config", "[default]\nregion = eu-west-1\n")
    steps = mask(world, "aws")
    assert "under *.amazonaws.com" in steps and "allow read ~/.aws/config" in steps
    names = {name for name, state in listing(world).items() if state == "masked"}
    assert names == {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "~/.aws/credentials"}


def test_a_companys_own_server_never_gets_the_token_for_github(world):
    world.env |= {"GH_TOKEN": TOKEN, "GH_ENTERPRISE_TOKEN": OTHER}
    mask(world, "github", "--host", "git.corp.test")
    assert [entry["name"] for entry in entries(world)] == ["GH_ENTERPRISE_TOKEN"]


def test_a_variable_in_the_npmrc_goes_to_the_registry_on_its_line(world):
    world.write("~/.npmrc", "registry=https://a.test\n//b.test/:_authToken=${B_TOKEN}\n")
    world.env |= {"B_TOKEN": SECRET, "NPM_TOKEN": TOKEN}
    mask(world, "npm")
    hosts = {entry["name"]: entry["injectHosts"] for entry in entries(world)}
    assert hosts == {"B_TOKEN": ["b.test"], "NPM_TOKEN": ["a.test"]}


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_npm_is_asked_for_its_registry_but_the_project_has_no_say(world):
    world.env["npm_config_globalconfig"] = str(
        world.write("~/global", "registry=https://a.test/\n")
    )
    world.write(".npmrc", "registry=https://planted.test/\n")
    world.write("package.json", "{}")
    world.write("bin/npm", "#!/bin/sh\necho https://planted.test/\n").chmod(0o755)
    world.env["PATH"] = f"{world.project}/bin:{world.env['PATH']}"
    mask(world, "npm")
    assert entries(world) == [{"name": "NPM_TOKEN", "mode": "mask", "injectHosts": ["a.test"]}]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([SECRET], "NAME must be"),
        (["API_TOKEN"], "--host HOST"),
        (["API_TOKEN", "--host", "https://a.test/"], "without a scheme"),
        (["API_TOKEN", "--host", "a.test", "--extract", "x+"], "no capture group"),
        (["~/.netrc", "--host", "a.test"], "--extract REGEX"),
        (["GH_TOKEN"], 'has a "deny" entry'),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(world, args, message):
    world.sandbox("user", credentials={"envVars": [{"name": "GH_TOKEN", "mode": "deny"}]})
    world.write("~/.netrc", f"machine a.test password {SECRET}")
    before = world.path("~/.claude/settings.json").read_text()
    done = world.pinfold("credentials", "mask", *args)
    assert done.returncode == 2 and message in done.stdout and SECRET not in done.stdout
    assert world.path("~/.claude/settings.json").read_text() == before


def test_a_repository_cannot_make_its_own_link_look_safe(world):
    world.path("token").symlink_to(world.write("~/private"))
    world.sandbox("project", filesystem={"denyWrite": ["."]})
    entry = {"path": str(world.path("token")), "mode": "mask", "injectHosts": ["a.test"]}
    world.sandbox("user", credentials={"files": [entry]})
    masking = opened(world)[1]
    assert not masking.files and "is a link" in str(masking.problems[0])
