"""Docker's everyday commands work in the sandbox."""

import pytest

from tests.support.live import eventually

COMPOSE = """
services:
  web:
    image: tiny
    pull_policy: never
    stop_grace_period: 0s
    ports: ["8081:80"]
    volumes: ["data:/data"]
    command: sh -c "chown 999 /data && httpd -f -h /www"
    healthcheck: {test: wget -qO- http://127.0.0.1/, interval: 0.2s, retries: 100}
volumes: {data: {}}
"""


def test_run_exec_cp_and_logs(laptop, world):
    live = laptop.session()
    live.works("docker run -d --init --name box -u app tiny sh -c 'id -u; exec sleep 600'")
    assert live.works("docker exec -u root box id -u") == "0\n"
    assert eventually(lambda: live.works("docker logs box")) == "999\n"
    live.works("docker cp README.md box:/tmp/in && docker cp box:/tmp/in copied")
    assert world.path("copied").read_text() == "hello\n"
    assert live.works("echo piped | docker exec -i box cat") == "piped\n"
    assert "/dev/pts/" in live.works("docker exec -t box tty")
    assert live.run("docker run --rm -v $PWD:/s:ro tiny sh -c 'cat /s/copied; exit 7'").status == 7
    assert "Server" in live.works("docker version")
    assert not live.told()


@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_a_build_reaches_an_allowed_host(laptop, world, buildkit):
    laptop.web()
    world.sandbox(network={"allowedDomains": ["api.test"]})
    steps = "COPY README.md /\nRUN wget -qO- http://api.test/ >> /README.md"
    world.write("Dockerfile", f"FROM tiny\n{steps}\n")
    live = laptop.session()
    live.works(f"DOCKER_BUILDKIT={buildkit} docker build -t app .")
    assert live.works("docker run --rm app cat /README.md").startswith("hello\nreached api.test")


def test_compose_with_a_volume_and_a_published_port(laptop, world):
    world.write("compose.yaml", COMPOSE)
    world.sandbox(network={"allowLocalBinding": True})
    live = laptop.session()
    assert live.works("docker compose up --wait 2>/dev/null; curl -sS localhost:8081") == "served\n"
    assert "served" in live.works("docker compose run --rm web wget -qO- http://web/")
    assert eventually(lambda: laptop.outside("curl -s localhost:8081").stdout) == "served\n"
    live.works("docker compose down -v")
    eventually(lambda: live.run("curl -s localhost:8081").status == 7)


def test_a_low_port_is_published_and_a_taken_one_is_told(laptop):
    live = laptop.session()
    live.works("python -m http.server -b 127.0.0.1 8082 >/dev/null 2>&1 &")
    eventually(lambda: live.run("curl -s localhost:8082").status == 0)
    live.works("docker run -d --init -p 80:80 -p 8082:80 tiny httpd -f -h /www")
    assert eventually(lambda: live.run("curl -s localhost").output) == "served\n"
    assert "port 8082 in the sandbox" in live.told()


def test_a_container_reaches_a_server_of_the_sandbox(laptop):
    live = laptop.session()
    live.works("python -m http.server 8083 >/dev/null 2>&1 &")
    eventually(lambda: live.run("curl -s localhost:8083").status == 0)
    run = "docker run --rm --add-host host.docker.internal:host-gateway tiny"
    assert live.works(f"{run} wget -qO- host.docker.internal:8083/README.md") == "hello\n"


@pytest.mark.parametrize("socket", ["/var/run/docker.sock", "${DOCKER_HOST#unix://}"])
def test_a_container_can_be_given_the_engines_socket(laptop, socket):
    live = laptop.session()
    live.works(f"docker run --rm -v {socket}:/docker.sock tiny test -S /docker.sock")
