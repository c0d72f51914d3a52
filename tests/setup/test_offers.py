"""What `configure` finds of a project's registries and local services."""

import json
import zipfile

import pytest

from sandbox_core.setup import local_services
from sandbox_core.setup.project_files import ProjectFiles
from sandbox_core.setup.project_hosts import local_offers

ENV = """\
PORT=4001
APP_URL=http://localhost:4001
FRONTEND="http://localhost:5173/"
export DATABASE_URL='postgresql+asyncpg://app:pw@localhost/app' # the usual port
CACHE_PORT=6390
REDIS_URL=redis://127.0.0.1:${CACHE_PORT}/0
DB_HOST=Localhost
DB_PORT=3307
SMTP_HOST=mail.example.test
SMTP_PORT=1025
# OLD_URL=redis://localhost:7000
ELSEWHERE=postgres://localhost.example.test:7001/app
DOCKER_HOST=tcp://localhost:2375
GIT_URL=ssh://git@localhost:22/app
SEARCH=9201
"""
COMPOSE = """\
x-base: &base
  ports: [1026:1025]
services:
  app: {build: ., ports: ["8001:8000"]}
  empty:
  none: {ports: null}
  mail:
    <<: *base
  db:
    ports: !override
      - "127.0.0.1:${PG_PORT:-5433}:5432"
      - ${SEARCH}:9200/tcp
      - 53:53/udp
      - 6000:22
      - 5432
      - "${UNSET}:1"
      - 7100-7101:80-81
      - {target: 80, published: 7200}
"""
EXPECTED = {5432, 6390, 3307, 1026, 5433, 9201, 7100, 7101, 7200}
SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
}


@pytest.fixture
def running(monkeypatch):
    monkeypatch.setattr(local_services, "listening_ports", lambda: ports)
    return (ports := set())


def ports_of(files):
    return {int(offer.host.removeprefix("localhost:")) for offer in local_offers(files)}


@pytest.mark.parametrize("how", [*SAVED, "link"])
def test_services_are_found_however_the_files_are_saved(tmp_path, running, how):
    for name, text in {".env": ENV, "compose.yaml": COMPOSE}.items():
        (tmp_path / name).write_bytes(SAVED.get(how, str.encode)(text))
        if how == "link":
            (tmp_path / name).symlink_to((tmp_path / name).rename(tmp_path / f"real{name}"))
    files = ProjectFiles(str(tmp_path))
    assert ports_of(files) == EXPECTED and not files.faults
    assert not any(offer.recommended for offer in local_offers(files))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", ""), ("[]", ""), ("services:", ""), ("a: [", "syntax"), ("#" * (2 << 20), "larger")],
    ids=["empty", "list", "null", "broken", "large"],
)
def test_a_compose_file_without_services_offers_none(tmp_path, running, text, cause):
    (tmp_path / "docker-compose.yml").write_text(text)
    files = ProjectFiles(str(tmp_path))
    assert ports_of(files) == set() and len(files.faults) == bool(cause)
    assert cause in "".join(files.faults)


@pytest.mark.parametrize("how", [*SAVED, "link"])
def test_a_registry_is_found_however_its_file_is_saved(tmp_path, how):
    file = tmp_path / "requirements.txt"
    file.write_bytes(SAVED.get(how, str.encode)("-i https://packages.test/simple\nflask\n"))
    if how == "link":
        file.symlink_to(file.rename(tmp_path / "real.txt"))
    files = ProjectFiles(str(tmp_path))
    is_found = "https://packages.test/simple" in files.source_lines(file.name)
    assert (is_found, "is a link" in "".join(files.faults)) == (how != "link", how == "link")


def test_utf_16_offers_nothing_and_says_so(tmp_path):
    (tmp_path / "requirements.txt").write_text("-i https://packages.test/simple", "utf-16")
    files = ProjectFiles(str(tmp_path))
    assert files.source_lines("requirements.txt") == files.text("requirements.txt") == ""
    assert files.faults == ["Nothing is offered from requirements.txt, since it is not UTF-8."]


def test_of_the_listeners_only_known_services_are_offered(tmp_path, running):
    running |= {22, 2375, 5432, 8888, 9229}
    assert ports_of(ProjectFiles(str(tmp_path))) == {5432}


def offered(world):
    found = json.loads(world.pinfold("configure", "--dry-run", "--json").stdout)["offered"]
    return {o["host"]: o["recommended"] for o in found if o["host"].endswith(".test")}


def install(world, program, jar, member, content):
    world.write(f"~/tool/bin/{program}", "#!/bin/sh\ntouch ~/ran\n").chmod(0o755)
    world.env["PATH"] = f"{world.home}/tool/bin:{world.env['PATH']}"
    with zipfile.ZipFile(world.write(f"~/tool/lib/{jar}", ""), "w") as archive:
        archive.writestr(member, content)


def test_mavens_repositories_come_from_its_own_files(world):
    pom = (
        "<project{}><repositories><repository><url>https://{}/m2</url></repository></repositories>"
    )
    member = "org/apache/maven/model/pom-4.0.0.xml"
    central = pom.format("", "central.test") + "</project>"
    install(world, "mvn", "maven-model-builder-3.9.jar", member, central)
    home_page = "<url>https://home.test</url></project>"
    world.write("pom.xml", pom.format(' xmlns="urn:pom"', "own.test") + home_page)
    assert offered(world) == {"central.test": True, "own.test": False}
    mirror = "<mirror><mirrorOf>*</mirrorOf><url>https://mirror.test/m2</url></mirror>"
    world.write("~/.m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    assert offered(world) == {"mirror.test": True, "own.test": False}
    assert not world.path("~/ran").exists()


def test_gradles_repositories_come_from_its_own_files(world):
    member = "org/gradle/api/internal/artifacts/repositories/DefaultBaseRepositoryFactory.class"
    content = b"\1https://central.test/m2/\1\0https://droid.test/dl/android/m2/\1"
    install(world, "gradle", "plugins/gradle-dependency-management-9.jar", member, content)
    world.write("build.gradle.kts", 'maven("https://own.test/m2") // maven("https://old.test")')
    world.write("gradle/wrapper/gradle-wrapper.properties", r"distributionUrl=https\://zip.test/g")
    assert offered(world) == {"central.test": True, "own.test": False, "zip.test": False}
    world.write("settings.gradle", "repositories { google() }")
    assert offered(world)["droid.test"] and not world.path("~/ran").exists()


def test_composer_and_dotnet_are_asked(world):
    answers = {
        "composer": "[repositories.main.url] https://php.test\n[home] https://other.test",
        "dotnet": "E https://net.test/v3/index.json\nD https://disabled.test/",
    }
    for name, answer in answers.items():
        world.write(f"~/.local/bin/{name}", f"#!/bin/sh\necho '{answer}'\n").chmod(0o755)
    world.write("composer.json", '{"homepage": "https://home.test", "repositories": null}')
    world.write("composer.lock", '{"packages": [{"dist": {"url": "https://zip.test/a"}}, {}]}')
    world.write("App/App.csproj", "")
    sources = '<packageSources><add key="a" value="https://feed.test/i.json"/></packageSources>'
    world.write("nuget.config", f"\ufeff<configuration>{sources}</configuration>")
    expected = {"php.test": True, "zip.test": False, "net.test": True, "feed.test": False}
    assert offered(world) == expected
