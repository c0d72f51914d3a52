"""The review's page, in headless Chromium."""

import re

from tests.cli.test_log import FETCH
from tests.support.browser import Browser, needs_chromium
from tests.support.live import Live
from tests.support.world import linux_only

pytestmark = [linux_only, needs_chromium]
MARKUP = "<img src=x onerror=document.title=1>"
SHOWN = "[...document.querySelectorAll('#timeline > li:not([hidden])')].map(e => e.innerText)"
# For each text on the page, its colour and that of the nearest background.
COLOURS = """[...document.querySelectorAll('body *:not(script)')].map(e => {
    let behind = e;
    while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)')
        behind = behind.parentNode;
    return [getComputedStyle(e).color, getComputedStyle(behind).backgroundColor];
})"""


def luminance(colour):
    """As WCAG 2 defines it, plus the 0.05 that its contrast ratio adds."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


def test_the_page_stands_alone_and_is_readable_and_usable(world, net):
    net.web()
    world.sandbox(network={"allowedDomains": ["api.test"]})
    with Live(world) as live:
        live.works("""printf 'def f():\\n    return "a", 1  # b\\n' >app.py; seq 1000 >long""")
        live.works(f"echo '</pre></script>{MARKUP}' >'\"{MARKUP}.html'; printf %0500d 0 >wide")
        live.works("head -c 50000 /dev/zero | curl -sS -o /dev/null -T - https://api.test/")
        live.run(f"echo x >.envrc; {FETCH.format('shut.test')}")
    page = world.path("~/page.html")
    assert world.pinfold("review", "--html", page).returncode == 0
    with Browser(world.base) as browser:
        browser.open(page)
        requests = browser.heard("Network.requestWillBeSent")
        assert [each["request"]["url"] for each in requests] == [page.as_uri()]
        assert browser.heard("Log.entryAdded") + browser.heard("Runtime.exceptionThrown") == []
        assert browser.value("document.querySelectorAll('img, script').length") == 1
        rows = browser.value(SHOWN)
        assert "upload" in rows[2] and "refused" not in rows[2]
        assert "refused" in rows[3] and "held" in rows[3]

        browser.press("/", *"api.test")
        assert browser.value(SHOWN) == [rows[2]]
        browser.value("document.activeElement.select()")
        browser.press(*"app.py", "Tab", "Tab", "Enter")
        (opened,) = browser.value(SHOWN)
        assert '+    return "a", 1' in opened and "601 more lines are cut" in opened
        assert browser.value("document.querySelector('details[open] .k').textContent") == "def"
        command = re.search(r"pinfold undo --id \w+", opened)[0]

        browser.open(page)
        browser.value("document.querySelectorAll('details').forEach(e => e.open = true)")
        assert f"+</pre></script>{MARKUP}" in browser.value("document.body.innerText")
        for scheme in ("light", "dark"):
            browser.show_as(scheme, 360)
            assert browser.value("document.documentElement.scrollWidth") <= 360
            pairs = {tuple(map(luminance, pair)) for pair in browser.value(COLOURS)}
            assert min(max(pair) / min(pair) for pair in pairs) >= 4.5
            assert all((text > behind) == (scheme == "dark") for text, behind in pairs)
    world.host(f"{command} --yes")
    assert not world.path("app.py").exists() and world.path("wide").exists()
