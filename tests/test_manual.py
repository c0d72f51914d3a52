"""What the manual points at exists: pages, headings, verbs and their options."""

import re
from pathlib import Path

import click
import pytest

from sandbox_core.cli.verbs import VERBS, pinfold

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def options(command):
    own = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    return own.union({"--help"}, *map(options, getattr(command, "commands", {}).values()))


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_the_options_shown_exist(page):
    shown = re.findall(rf"pinfold ({'|'.join(VERBS)})\b([^`\n#|;&]*)", page.read_text())
    unknown = [
        (verb, option)
        for verb, rest in shown
        for option in re.findall(r"--[a-z][a-z-]*", rest.partition(" -- ")[0])
        if option not in options(pinfold.get_command(click.Context(pinfold), verb))
    ]
    assert unknown == []
