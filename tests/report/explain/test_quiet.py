"""Connections that nobody needs to hear of."""

import pytest

from tests.support.remote import net, program

__all__ = ["net"]

SPARE = """
import socket, ssl, urllib.request
socket.create_connection(("api.test", 443)).close()
context = ssl.create_default_context()
context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test").close()
print(urllib.request.urlopen("https://api.test/").read())
"""


def notes(done):
    return [line for line in done.stdout.splitlines() if line.startswith(("pinfold", "  "))]


def tool(world, *hosts, status=0):
    """Runs a program that tries these hosts. The test's network has no route to any of them."""
    tries = "".join(f"curl -s https://{host}/\n" for host in hosts)
    world.write("tool.sh", f"{tries}exit {status}\n")
    return notes(world.run("sh tool.sh"))


def test_a_connection_that_sent_nothing_is_no_refusal(world, net):
    net.web()
    world.sandbox("user", network={"allow": [{"domain": "api.test", "access": "read"}]})
    world.write("get.py", SPARE)
    done = world.run("python get.py")
    assert "reached" in done.stdout and not notes(done)
    assert "refus" not in world.pinfold("log").stdout
    speaking = world.run("exec 3<>/dev/tcp/api.test/443; echo other >&3; cat <&3")
    assert "cannot read it" in speaking.stdout


@pytest.mark.parametrize("status", [0, 1])
def test_telemetry_is_only_logged_unless_the_command_names_it(world, net, status):
    assert tool(world, "telemetry.nextjs.org", "clients2.google.com", status=status) == []
    assert "telemetry.nextjs.org" in world.pinfold("log").stdout
    assert "allowedDomains" not in world.pinfold("suggest").stdout
    assert "allow host clients2.google.com" in world.run("curl -s clients2.google.com").stdout


def test_a_host_that_a_program_may_want_too_gets_a_line_after_a_failure(world, net):
    assert tool(world, "www.google.com") == []
    (line,) = tool(world, "www.google.com", status=1)
    assert line.endswith("pinfold allow host www.google.com")


def test_a_command_that_succeeded_gets_one_line(world, net):
    (line,) = tool(world, "a.test", "b.test", "c.test")
    assert "pinfold allow host a.test" in line and "b.test" in line and "c.test" in line
    assert len(tool(world, "a.test", "b.test", status=1)) > 2


def test_chromiums_own_hosts_are_quiet(world, net):
    page = world.write("page.html", "<form><input name=email><input type=password></form>shown")
    flags = "--headless --no-sandbox --user-data-dir=profile --virtual-time-budget=9000 --dump-dom"
    done = world.run(f"{program('chromium')} {flags} {page} 2>/dev/null")
    assert "shown" in done.stdout and "pinfold" not in done.stdout, done.stdout
