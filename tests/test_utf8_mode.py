"""Every Python of pinfold's reads file names as UTF-8, and no command inherits that."""

import re
import shutil
import subprocess
import sys

import pytest
import tomli

from sandbox_core.host.folders import PACKAGE
from tests.support.claude import CHECKOUT
from tests.support.world import linux_only

ENCODING = [sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())"]


@pytest.fixture
def latin(world):
    """The variables that choose a locale whose encoding is not UTF-8."""
    making = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", world.base / "latin"]
    if not shutil.which("localedef") or subprocess.run(making, capture_output=True).returncode:
        pytest.skip("needs localedef and the locale sources")
    return {"LOCPATH": str(world.base), "LANG": "latin"}


@linux_only
def test_the_console_script_is_in_the_mode_and_its_command_is_not(world, latin):
    project = tomli.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["pinfold"].split(":")
    script = world.write("~/script", f"from {module} import {function}\n{function}()\n")
    run = [sys.executable, script, "run", "--"]
    world.write("clé.pem")
    world.write("clé.txt", "public")
    world.sandbox(filesystem={"denyRead": ["./clé.pem"]})
    read = [*run, "sh", "-c", "cat clé.txt clé.pem 2>/dev/null"]
    assert world.call(read, env=latin).stdout == "public"
    assert world.call([*run, *ENCODING], env=latin).stdout == "iso8859-1\n"


def test_each_start_of_pinfolds_python_asks_for_the_mode():
    start = re.compile(r'(?:sys\.executable\)?|PINFOLD_PYTHON"|\[python),? "?-I\b.*')
    files = (*PACKAGE.rglob("*.py"), *CHECKOUT.glob("hooks/*"))
    starts = [line for file in files for line in start.findall(file.read_text())]
    assert starts and [line for line in starts if "utf8" not in line] == []
