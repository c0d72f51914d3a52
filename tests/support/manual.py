"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def prose(page):
    return _BLOCK.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall(page.read_text()) if kind == language]


def scripts(page):
    """The lines of each shell example, and those after a `$` in each console example."""
    found = [text.replace("\\\n", " ").splitlines() for text in blocks(page, "sh")]
    found += [re.findall(r"(?m)^\$ (.*)", text) for text in blocks(page, "console")]
    return [[line for line in lines if line.strip()] for lines in found]


def numbered(examples):
    """Each page's examples, by a name such as `undo-1`."""
    return {
        f"{page.stem}-{number}": example
        for page in MANUAL
        for number, example in enumerate(examples(page), 1)
    }
