"""ssh and git over SSH, with a real sshd and the key in an agent."""

import subprocess

import pytest

from tests.support.live import eventually
from tests.support.remote import program


@pytest.fixture(autouse=True)
def server(net, world):
    sshd = program("sshd")
    made = net.outside(
        """set -e; mkdir -m 700 ~/.ssh ~/server; cd ~/server; git init -qb main --bare app.git
        for key in host ~/.ssh/id_ed25519; do ssh-keygen -qt ed25519 -N '' -f $key; done
        cp ~/.ssh/id_ed25519.pub keys
        echo "*.test,[*.test]:* $(cat host.pub)" >~/.ssh/known_hosts"""
    )
    assert made.returncode == 0, made.stdout
    settings = "HostKey {0}/host\nAuthorizedKeysFile {0}/keys\nStrictModes no\n"
    config = world.write("~/server/config", settings.format(world.path("~/server")))

    def handle(connection):
        argv = [*net.remote.wrapper, sshd, "-i", "-f", config, "-E", f"{config}.log"]
        subprocess.run(argv, stdin=connection, stdout=connection, env=world.env)

    for port in (22, 2222):
        net.remote.serve(port, handle)
    world.env["SSH_AUTH_SOCK"] = agent = str(world.path("~/agent.sock"))
    with subprocess.Popen(
        [program("ssh-agent"), "-Da", agent], stdout=subprocess.DEVNULL
    ) as process:
        try:
            eventually(
                lambda: world.call(["ssh-add", world.path("~/.ssh/id_ed25519")]).returncode == 0
            )
            world.sandbox(network={"allowedDomains": ["git.test"], "allowUnixSockets": [agent]})
            yield
        finally:
            process.terminate()


def test_ssh_reaches_an_allowed_host_on_any_port_and_no_other(net, world):
    script = "ssh git.test echo one; ssh -p 2222 git.test echo two; ssh other.test echo three"
    assert net.outside(script).stdout.split() == ["one", "two", "three"]
    output = world.run(script).stdout
    assert output.startswith("one\ntwo\n") and "three" not in output, output
    assert "pinfold allow host other.test" in output


def test_git_pushes_and_clones(world):
    url = "dev@git.test:server/app.git"
    done = world.run(f"git remote add origin {url} && git push -u origin main && git clone {url} c")
    assert done.returncode == 0, done.stdout
    assert world.path("c/README.md").read_text() == "hello\n"
    assert world.host("git rev-parse --abbrev-ref @{upstream}").stdout == "origin/main\n"


def test_without_the_agent_the_result_says_how_to_open_it(world):
    world.sandbox(network={"allowUnixSockets": []})
    done = world.run("ssh -o BatchMode=yes git.test true")
    assert done.returncode and "pinfold allow socket" in done.stdout, done.stdout


def test_git_keeps_the_users_ssh_settings_but_for_shared_connections(world):
    lines = "HostName git.test\nControlMaster auto\nControlPath ~/.ssh/cm-%C\n"
    world.write("~/.ssh/config", f"Host work\n{lines}").chmod(0o600)
    done = world.run("git push work:server/app.git main")
    assert done.returncode == 0, done.stdout
    world.host("""git config core.sshCommand "ssh -o 'HostName git.test'" """)
    assert "refs/heads/main" in world.run("git ls-remote ssh://x:2222/~/server/app.git").stdout


def test_files_that_the_systems_configuration_includes_are_accepted(net, world):
    world.write(net.etc / "ssh/ssh_config", "Include ssh_config.d/*.conf # as on Fedora\n")
    world.write(net.etc / "ssh/ssh_config.d/a.conf", 'Host work\n Include "/etc/ssh/more" none\n')
    # One check in ssh refuses this mode, and the owner that root's files have in a user namespace.
    world.write(net.etc / "ssh/more", "HostName git.test\n").chmod(0o666)
    assert "Bad owner or permissions" in net.outside("ssh work echo in").stdout
    assert world.run("ssh work echo in").stdout == "in\n"
