"""Pulls go through the host filter, and logins through masking."""

import json

import pytest

from tests.support.registry import LAYERS, LOGIN, REGISTRY, TOKENS, serve_registry
from tests.support.world import SECRET

PULL = f"docker pull -q {REGISTRY}/open"


@pytest.fixture(autouse=True)
def registry(laptop):
    serve_registry(laptop)


@pytest.mark.parametrize("options", ["", "--read-only"])
def test_one_grant_covers_the_hosts_that_a_registry_names(laptop, world, options):
    live = laptop.session()
    live.fails(PULL)
    assert f"pinfold allow host {REGISTRY}" in live.ask("told", PULL)[0]
    assert not laptop.requests
    world.host(f"pinfold allow host {REGISTRY} {options} --save")
    assert live.works(f"{PULL} >/dev/null; docker run --rm {REGISTRY}/open echo ran") == "ran\n"
    assert {*laptop.hosts_reached()} == {REGISTRY, TOKENS, LAYERS}

    laptop.requests.clear()
    live.fails(f"curl -sSf https://{LAYERS}/ || curl -sSf https://{TOKENS}/token")
    live.fails(f"docker pull {LAYERS}/other || docker pull {TOKENS}/other")
    assert not laptop.requests


def test_a_build_pulls_its_base(laptop, world):
    world.sandbox(network={"allowedDomains": [REGISTRY]})
    world.write("Dockerfile", f"FROM {REGISTRY}/open\nRUN env > /seen\n")
    seen = laptop.session().works("docker build -q -t app . && docker run --rm app cat /seen")
    assert "PATH=" in seen and "PROXY" not in seen


@pytest.mark.parametrize(
    "rule", [{"deniedDomains": [LAYERS]}, {"ask": [LAYERS]}, {"strictAllowlist": True}]
)
def test_a_referral_lifts_no_rule(laptop, world, rule):
    world.sandbox("user", network={"allowedDomains": [REGISTRY, TOKENS], **rule})
    live = laptop.session()
    live.fails(f"timeout 3 {PULL}")
    assert {*laptop.hosts_reached()} == {REGISTRY, TOKENS}


def test_a_login_is_used_only_once_it_is_masked_and_is_never_seen(laptop, world):
    world.sandbox(network={"allowedDomains": [REGISTRY]})
    config = {"auths": {REGISTRY: {"auth": LOGIN}}, "currentContext": "desktop"}
    world.write("~/.docker/config.json", json.dumps(config, indent=1))
    world.write("Dockerfile", f"FROM {REGISTRY}/private\nRUN true\n")
    live = laptop.session()
    live.fails(f"docker pull {REGISTRY}/private")
    assert f"{REGISTRY}, {TOKENS}" in world.pinfold("credentials", "mask", "docker").stdout
    live.works(f"docker build -q . && docker pull {REGISTRY}/private")
    users = "docker run --rm -v ~:/h tiny cat /h/.docker/config.json"
    seen = live.run(f"cat $DOCKER_CONFIG/config.json ~/.docker/config.json; {users}").output
    assert '"auth"' in seen and LOGIN not in seen and SECRET not in seen
    assert {r.host for r in laptop.requests if LOGIN in str(r.headers)} == {TOKENS}


def test_masking_says_so_if_no_login_is_in_the_file(world):
    world.write("~/.docker/config.json", json.dumps({"auths": {REGISTRY: {}}, "credsStore": "x"}))
    assert "keychain" in world.host("! pinfold credentials mask docker").stdout


def test_an_image_is_copied_in_through_a_pipe_and_lasts(laptop, world):
    with laptop.session() as live:
        live.works("docker tag tiny mine; docker save -o saved.tar mine; docker rmi mine tiny")
    loaded = laptop.outside("cat saved.tar | pinfold run -- docker load")
    assert "Loaded image: mine" in loaded.stdout, loaded.stdout
    assert "ran" in world.run("docker run --rm mine echo ran").stdout
