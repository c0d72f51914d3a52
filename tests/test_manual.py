"""The manual stays short, and what it points at exists. Its examples have a test of their own."""

import re
import shlex

import click
import pytest

from sandbox_core.cli.verbs import VERBS, pinfold
from tests.support.manual import MANUAL, PAGES, ROOT, prose, scripts

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
PLACEHOLDER = re.compile(r"[A-Z]{2,}|…")


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def arguments(line):
    """The words that follow each `pinfold` in a shell line, as far as the next operator."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found, words = [], None
    for word in lexer:
        if word == "pinfold" and words is None:
            found.append(words := [])
        elif word and not word.strip("&|;<>()"):
            words = None
        elif words is not None:
            words.append(word)
    return found


def complaint(words, *, whole):
    """What the real command line says against these words. Prose may leave arguments out."""
    if not words or "--help" in words or "--version" in words:
        return None
    command, context, rest = pinfold, click.Context(pinfold), list(words)
    try:
        while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
            _, command, rest = command.resolve_command(context, rest)
        if rest or (whole and not isinstance(command, click.Group)):
            command.make_context("pinfold", rest)
    except (click.MissingParameter, click.BadOptionUsage) as error:
        return error.format_message() if whole else None
    except click.BadParameter as error:
        return None if PLACEHOLDER.search(" ".join(words)) else error.format_message()
    except click.UsageError as error:
        return error.format_message()
    return None


def test_it_keeps_to_its_budget():
    assert len(MANUAL) <= 16
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 22_000


def test_the_readme_links_every_page():
    readme = ROOT / "README.md"
    linked = {ROOT / link.partition("#")[0] for link in links(readme)}
    assert set(MANUAL) - linked == {readme}


def test_it_names_every_verb():
    text = "".join(page.read_text() for page in MANUAL)
    assert [verb for verb in VERBS if f"pinfold {verb}" not in text] == []


@each_page
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_pages_that_the_program_names_exist():
    patterns = ("sandbox_core/**/*.py", "settings/**/*.json", "skills/*/*.md", "hooks/*", "*.sh")
    text = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text))
    assert named and [link for link in named if not leads_somewhere(ROOT / "x", link)] == []


def test_the_modules_that_the_architecture_names_exist():
    modules = [*ROOT.glob("sandbox_core/**/*.py"), *ROOT.glob("tests/**/*.py")]
    named = re.findall(r"`([\w/*]+\.py)`", prose(ROOT / "docs/architecture.md"))
    assert named and [name for name in named if not any(m.match(name) for m in modules)] == []


@each_page
def test_the_command_line_takes_each_command_that_is_shown(page):
    shown = [(line, True) for script in scripts(page) for line in script]
    shown += [(span, False) for span in re.findall(r"`((?:! )?pinfold\s[^`]*)`", prose(page))]
    complaints = [
        (line, complaint(words, whole=whole)) for line, whole in shown for words in arguments(line)
    ]
    assert [each for each in complaints if each[1]] == []


@pytest.mark.parametrize(
    "line",
    [
        "pinfold revue",
        "cd x && pinfold undo --all",
        "pinfold jobs halt",
        "pinfold allow port 80",
        "pinfold allow host",
    ],
)
def test_a_wrong_command_would_be_noticed(line):
    (words,) = arguments(line)
    assert complaint(words, whole=True)
