"""Each kind of offered fix is taken from the note and run, and the command then succeeds."""

import re
import shlex
import socket
import sys

import pytest

from sandbox_core.report.explain.fixes import is_temporary
from tests.cli.test_allow import dial, greeting
from tests.support.remote import Network
from tests.support.world import SECRET, linux_only

pytestmark = linux_only


@pytest.fixture
def world(world):
    for name in ("~/reports/old", "~/.toolrc", "~/.tool/conf", "~/code/other/.git/HEAD", "~/a.txt"):
        world.write(name, "old\n")
    world.host("mkdir ~/.config")
    return world


def fixed(world, script):
    """Follows the first fix for a script that fails, repeats the script, and returns the fix."""
    before = world.run(script)
    assert before.returncode, before.stdout
    found = re.search(r"run: (pinfold (?:allow|credentials) .*?)(\. If .*)?$", before.stdout, re.M)
    assert found, before.stdout
    world.host(found[1].replace("HOST", "api.test"))
    after = world.run(script)
    assert after.returncode == 0 and "pinfold" not in after.stdout, (found[1], after.stdout)
    return found[1].removeprefix("pinfold allow ").removesuffix(" --save")


@pytest.mark.parametrize(
    ("script", "fix"),
    [
        ("echo x >>~/reports/old", "write ~/reports/old"),
        ("echo x >~/reports/new", "write ~/reports"),
        ("rm ~/reports/old", "write ~/reports"),
        ("mv ~/reports/old ~/reports/new", "write ~/reports"),
        ("ln -s old ~/reports/link", "write ~/reports"),
        ("sed -i s/old/new/ ~/reports/old", "write ~/reports"),
        ("echo x >~/note", "write ~/note --file"),
        ("echo x >~/.newrc", "write ~/.newrc --file"),
        ("""echo x >~/"it's [a].txt" """, "write ~/" + shlex.quote("it's [a].txt")),
        ("mkdir -p ~/out.v2/a", "write ~/out.v2 --folder"),
        ("mkdir -p ~/.config/new/cache", "write ~/.config/new"),
        ("echo x >~/.tool/state", "write ~/.tool"),
        ("git worktree add -q --detach ../task", "write ~/work/task"),
        ("git worktree add -q --detach ../app-v1.2", "write ~/work/app-v1.2 --folder"),
        ("git clone -q . ~/code/copy", "write ~/code/copy"),
        ("cat ~/.toolrc", "read ~/.toolrc"),
        ("cat ~/.tool/conf", "read ~/.tool/conf"),
    ],
)
def test_a_path_opens_by_the_narrowest_grant(world, script, fix):
    assert fixed(world, script) == fix


@pytest.mark.parametrize(
    "script", ["sed -i s/old/new/ ~/a.txt", "perl -i -pe s/old/new/ ~/a.txt", "rm ~/a.txt"]
)
@pytest.mark.parametrize("opened", [[], ["~/a.txt"]])
def test_where_only_the_home_would_do_no_grant_is_offered(world, script, opened):
    world.sandbox(filesystem={"allowWrite": opened})
    said = world.run(script).stdout
    assert "cat COPY >FILE" in said and "pinfold allow" not in said, said
    assert "allowWrite" not in world.pinfold("suggest").stdout or script.startswith("rm")


def test_writing_in_place_works_instead(world):
    assert fixed(world, "sed s/old/new/ ~/a.txt >copy && cat copy >~/a.txt") == "write ~/a.txt"
    assert world.path("~/a.txt").read_text() == "new\n"


def test_a_file_that_is_open_by_itself_needs_its_folder_to_be_removed(world):
    world.sandbox(filesystem={"allowWrite": ["~/reports/old"]})
    assert fixed(world, "rm ~/reports/old") == "write ~/reports"


def test_temporary_names_are_told_from_chosen_ones(tmp_path):
    (tmp_path / ".toolrc").touch()
    made_up = "sedAb3xYz XXk2LmPq tmpab_12xyz .tmpA1b2C3 .toolrc.lock .toolrc.84121 a.tmp .a.x7Kq2p"
    chosen = "notes.txt data.sqlite3 yarn.lock MyProject app.config tmp app-v1.2 sediments"
    chosen += " site.conf.template page.tmpl"
    assert [n for n in made_up.split() if not is_temporary(str(tmp_path / n))] == []
    assert [n for n in chosen.split() if is_temporary(str(tmp_path / n))] == []


def test_a_service_of_the_host_opens(world):
    path = world.path("~/db.sock")
    with (
        greeting(socket.AF_INET, ("127.0.0.1", 0)) as (_, port),
        greeting(socket.AF_UNIX, str(path)),
    ):
        assert fixed(world, f"cat </dev/tcp/127.0.0.1/{port}") == f"host localhost:{port}"
        assert fixed(world, dial(world, path)) == "socket ~/db.sock"


def test_a_host_opens(world):
    with Network(world) as network:
        network.web()
        assert fixed(world, "curl -fsS https://api.test/") == "host api.test"


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("DJANGO_SECRET_KEY", "variable DJANGO_SECRET_KEY"),
        ("ACME_API_KEY", "pinfold credentials mask ACME_API_KEY --host HOST"),
    ],
)
def test_a_signing_key_is_shown_and_a_services_key_is_masked(world, name, fix):
    world.env[name] = SECRET
    world.sandbox(network={"allowedDomains": ["api.test"]})
    assert fixed(world, f"""{sys.executable} -c 'import os; os.environ["{name}"]'""") == fix


def test_a_providers_key_is_never_offered_unmasked(world):
    said = world.run(': "${MY_SECRET:?}"', env={"MY_SECRET": "ghp_" + "a1" * 18}).stdout
    assert "credentials mask MY_SECRET" in said and "pinfold allow" not in said


def test_a_hidden_dotenv_is_masked(world):
    world.write(".env", f"API_TOKEN={SECRET}\n")
    world.sandbox(filesystem={"denyRead": ["**/.env"]})
    assert "credentials mask" in fixed(world, ". ./.env")
