"""pinfold's log of its own running, and `doctor --report`."""

import sys

from sandbox_core.log import FILE_BYTES
from tests.support.world import SECRET, linux_only

LOG = "~/.local/share/pinfold/private/pinfold.log"
FAILING = f"""
import errno, sys
from sandbox_core import log
from sandbox_core.host.folders import Folders
log.log_to(Folders.of_user().log)
with log.logged(OSError):
    raise FileNotFoundError(errno.ENOENT, "expected")
print("logging" in sys.modules)
for _ in range(int(sys.argv[1])):
    with log.logged(OSError):
        raise OSError(errno.EIO, "{SECRET}", "{SECRET}")
"""


def test_a_suppressed_fault_is_logged_without_its_words_and_the_file_is_capped(world):
    assert world.call([sys.executable, "-Ic", FAILING, "30000"]).stdout == "False\n"
    files = sorted(world.path(LOG).parent.glob("pinfold.log*"))
    assert len(files) == 2 and all(file.stat().st_size <= FILE_BYTES for file in files)
    text = files[1].read_text()
    assert (
        "WARNING went on after OSError (EIO)" in text
        and SECRET not in text
        and "ENOENT" not in text
    )
    assert world.path(LOG).parent.stat().st_mode & 0o777 == 0o700


@linux_only
def test_a_plain_run_logs_nothing_and_debugging_adds_detail_but_no_secret(world):
    world.env["API_TOKEN"] = SECRET
    script = f"echo {SECRET} >.mcp.json; touch ~/{SECRET}; cat {LOG}"
    world.run(script)
    assert not world.path(LOG).exists()
    assert "DEBUG" not in world.run(script, env={"PINFOLD_DEBUG": "1"}).stdout
    text = world.path(LOG).read_text()
    assert "the broker asked about a write" in text and "status 1" in text and SECRET not in text


def test_the_report_has_versions_findings_and_the_log_but_no_home_or_secret(enabled):
    enabled.env["API_TOKEN"] = SECRET
    enabled.call([sys.executable, "-Ic", FAILING, "1"])
    report = enabled.pinfold("doctor", "--report").stdout
    for part in ("pinfold 0.", "git version", "Gate 1, the sandbox confines: passed", "(EIO)"):
        assert part in report
    assert SECRET not in report and str(enabled.home) not in report
    assert enabled.pinfold("doctor", "--report", "--json").returncode == 2
