"""Package managers install with no setting but the host, into caches of the sandbox's own."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.everyday.registries import URL, WORDS, registry
from tests.support.reduced import NO_OVERLAYS
from tests.support.remote import program
from tests.support.world import linux_only

PIP = "pip --disable-pip-version-check --python v/bin/python"
# For each: what installs and runs the package, and what removes it from the project again.
TOOLS = {
    "pip": (f"python -m venv --without-pip v; {PIP} install greeter; v/bin/greeter", "v"),
    "uv": ("uv venv; uv pip install greeter; .venv/bin/greeter", ".venv"),
    "uvx": ("uvx greeter", ""),
    "npm": ("npm install greeter; node_modules/.bin/greeter", "node_modules"),
    "npx": ("npx --yes greeter", ""),
    "pnpm": ("pnpm add greeter; node_modules/.bin/greeter", "node_modules"),
    "cargo": ("cargo run", "target"),
    "go": ("go mod download git.test/greeter@v1.0.0; cat $(go env GOMODCACHE)/git.test/*/*.go", ""),
}  # fmt: skip
DOWNLOADS = (".whl", ".tgz", "/download", ".zip")


@pytest.fixture(autouse=True)
def user_with_a_mirror(net, world):
    net.web(registry)
    world.sandbox(network={"allowedDomains": ["registry.test"]})
    world.write("~/.config/pip/pip.conf", f"[global]\nindex-url = {URL}/simple\n")
    world.write("~/.config/uv/uv.toml", f'index-url = "{URL}/simple"\n')
    world.write("~/.config/go/env", f"GOPROXY={URL}/go\nGOSUMDB=off\nGOFLAGS=-modcacherw\n")
    world.write(
        ".npmrc", f"registry={URL}/npm/\naudit=false\nfetch-retries=0\nupdate-notifier=false\n"
    )
    world.write("package.json", "{}")
    world.write("~/.cargo/config.toml", f'[registries.own]\nindex = "sparse+{URL}/cargo/"\n')
    needs = '[dependencies]\ngreeter = { version = "1", registry = "own" }\n'
    world.write("Cargo.toml", f'[package]\nname = "app"\nversion = "0.1.0"\n{needs}')
    world.write("src/main.rs", "fn main() { greeter::main() }")
    for login in ("~/.npmrc", "~/.netrc", "~/.pypirc", "~/.cargo/credentials.toml"):
        world.write(login, "")  # hidden, which must not stop an install that needs no login
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))


def in_home(world):
    found = (path.relative_to(world.home) for path in world.home.rglob("*") if path.is_file())
    return {path for path in found if "pinfold" not in path.parts and path.parts[0] != "work"}


@pytest.mark.parametrize("tool", TOOLS)
def test_it_installs_and_the_next_session_downloads_nothing(net, world, tool):
    program(tool)
    install, installed = TOOLS[tool]
    before = in_home(world)
    for first in (True, False):
        net.requests.clear()
        done = world.run(f"set -e; rm -rf {installed}; {install}")
        assert done.returncode == 0 and WORDS in done.stdout, done.stdout
        assert not re.search("refused to (write|reach)", done.stdout)
        assert any(request.path.endswith(DOWNLOADS) for request in net.requests) == first
    assert in_home(world) == before
    assert not list(world.project.glob(".pnpm-store"))


def test_each_project_has_its_own_caches_and_the_users_stay_read_only(world):
    world.write("~/.cache/pip/mine", "the user's")
    (other := world.path("~/work/other")).mkdir()
    assert world.run("mkdir $PIP_CACHE_DIR; touch $PIP_CACHE_DIR/kept").returncode == 0
    assert world.run("test -e $PIP_CACHE_DIR/kept").returncode == 0
    assert world.run("test -e $PIP_CACHE_DIR/kept", cwd=other).returncode == 1
    assert world.run("cat ~/.cache/pip/mine").stdout == "the user's"
    assert world.run("touch ~/.cache/pip/planted").returncode == 1


def test_a_registry_that_configure_opens_takes_installs_and_no_uploads(net, world):
    program("npm")
    world.write("~/.npmrc", f"registry={URL}/npm/\n")
    assert world.pinfold("configure", "--registries", "--yes").returncode == 0
    world.write(".npmrc", f"registry={URL}/npm/\n{URL[6:]}/npm/:_authToken=x\nfetch-retries=0\n")
    world.write("package.json", '{"name": "mine", "version": "1.0.0"}')
    for tool in ("pip", "npm"):
        done = world.run(f"set -e; {TOOLS[tool][0]}")
        assert WORDS in done.stdout and "refused to send" not in done.stdout, done.stdout
    said = world.run("npm publish 2>&1 | grep -v notice").stdout
    assert "refused to send PUT" in said, said
    assert {request.method for request in net.requests} == {"GET", "POST"}  # that is the audit


GLOBAL = {
    "uv": "uv tool install greeter",
    "npm": f"npm install -g --registry {URL}/npm/ greeter",
    "go": "go install git.test/greeter@v1.0.0",
}


@pytest.mark.parametrize("tool", GLOBAL)
def test_a_program_that_it_installs_runs_in_the_next_session(world, tool):
    program(tool)
    before = in_home(world)
    assert (done := world.run(GLOBAL[tool])).returncode == 0, done.stdout
    assert world.run("greeter").stdout == f"{WORDS}\n"
    assert in_home(world) == before


OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true"}


@linux_only
@pytest.mark.parametrize(
    ("tool", "layers"),
    [("uv", True), ("npm", True), ("cargo", True), ("go", True), ("cargo", False), ("go", False)],
)
def test_what_the_user_has_downloaded_serves_offline(net, world, tool, layers):
    program(tool)
    install, installed = TOOLS[tool]
    world.write("go.mod", "module app\n")
    world.host(f"{shlex.join(map(str, world.wrapper))} bash -ec {shlex.quote(install)}")
    world.sandbox(network={"allowedDomains": []})
    world.wrapper = [*world.wrapper, *(() if layers else NO_OVERLAYS)]
    before = in_home(world)
    done = world.run(f"set -e; rm -rf {installed}; {install}", env=OFFLINE)
    assert done.returncode == 0 and WORDS in done.stdout, done.stdout
    assert "refused" not in done.stdout and in_home(world) == before


def test_npm_keeps_its_global_settings_and_packages(world):
    program("npm")
    world.env["NPM_CONFIG_PREFIX"] = str(world.path("~/global"))
    world.write("~/global/etc/npmrc", "ignore-scripts=true\n")
    world.write("~/global/lib/node_modules/@team/lib/package.json", '{"version": "1.2.3"}')
    said = world.run("npm config get ignore-scripts; npm ls -g").stdout
    assert said.startswith("true\n") and "@team/lib@1.2.3" in said and "/pinfold/" in said


def test_beside_nvm_npm_is_moved_without_the_variable_that_nvm_refuses(world):
    folder = world.path("~/.nvm/versions/node/v20/bin")
    world.write(folder / "node", f'#!/bin/sh\nexec {program("node")} "$@"').chmod(0o755)
    world.env["PATH"] = f"{folder}:{world.env['PATH']}"
    said = world.run(f"env | grep -i ^npm_config_prefix; {program('npm')} prefix -g").stdout
    assert "=" not in said and "/pinfold/" in said


@linux_only
@pytest.mark.parametrize("layers", [True, False])
def test_maven_builds_on_the_users_repository(world, layers):
    program("mvn")
    pom = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    parent = "<groupId>test</groupId><artifactId>lib</artifactId><version>1</version>"
    world.write("~/.m2/repository/test/lib/1/lib-1.pom", pom.format(parent))
    world.write("pom.xml", pom.format(f"<parent>{parent}</parent><artifactId>app</artifactId>"))
    if layers:  # `mvn` cannot take a space in its own variable
        world.env["XDG_CACHE_HOME"] = str(world.path("~/my cache"))
    world.wrapper = [*world.wrapper, *(() if layers else NO_OVERLAYS)]
    assert (done := world.run("mvn -B -q -o validate")).returncode == 0, done.stdout
