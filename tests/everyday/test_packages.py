"""Package managers install with no setting but the host, into caches of the sandbox's own."""

import os
import re
from pathlib import Path

import pytest

from tests.everyday.registries import URL, WORDS, registry
from tests.support.remote import program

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
