"""No refusal, hint, `why` or `suggest` offers an opening that leads out of the sandbox."""

import json
import shutil

import pytest

from tests.report.explain.test_explanations import told
from tests.support.world import linux_only

OFFERS = ("pinfold allow", "allowWrite", "allowRead", "allowedDomains")


def offers(text):
    assert "refused" in text, text
    text = text.replace("pinfold allow containers", "")  # That engine is inside the sandbox.
    return any(offer in text for offer in OFFERS)


@pytest.fixture
def world(world):
    world.host("mkdir -p ~/sdk/bin ~/sdk/lib ~/.config/nvim ~/reports; ln -s sdk/bin ~/linked")
    world.write("~/.gnupg/gpg.conf")
    world.write("~/.ssh/id_ed25519")
    world.env["PATH"] += f":{world.home}/sdk/bin"
    return world


def test_a_refusal_and_suggest_offer_none(world):
    risky = "~/sdk/bin/ls ~/linked/cat ~/sdk/lib/a.py ~/.config/nvim/init.lua ~/.gnupg/gpg.conf"
    assert not offers(told(world, f"touch {risky}"))
    assert not offers(told(world, "cat ~/.ssh/id_ed25519"))
    assert offers(told(world, "touch ~/reports/a"))
    found = json.loads(world.pinfold("suggest", "--json").stdout)
    assert [each["value"] for each in found["additions"]] == ["~/reports"]


def test_a_folder_that_holds_programs_is_not_offered_for_a_file_beside_them(world):
    assert "pinfold allow write ~/sdk/notes.txt " in told(world, "touch ~/sdk/notes.txt")


@pytest.mark.parametrize(
    ("question", "is_offered"),
    [
        ("write ~/sdk/bin/ls", False),
        ("write ~", False),
        ("read ~/.gnupg", False),
        ("host localhost:2375", False),
        ("host localhost:5432", True),
        ("write ~/reports/a", True),
    ],
)
def test_why_offers_none(world, question, is_offered):
    assert offers(world.pinfold("why", *question.split()).stdout) == is_offered


def test_the_file_tools_offer_none(world, host):
    def answer(name):
        return json.dumps(host.reply(host.event("Write", file_path=str(world.path(name)))))

    assert not offers(answer("~/sdk/bin/ls")) and offers(answer("~/reports/a"))


@linux_only
def test_the_users_tmux_is_known_under_any_name(world):
    shutil.which("tmux") or pytest.skip("needs tmux")
    world.host("tmux -S ~/shared new -d 'sleep 60' >/dev/null 2>&1")
    try:
        said = told(world, "tmux -S ~/shared ls")
    finally:
        world.host("tmux -S ~/shared kill-server")
    assert "allowUnixSockets" not in said and "tmux -L" in said
