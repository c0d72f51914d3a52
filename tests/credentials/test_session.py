"""What commands see of a masked secret, and what a session leaves on the machine."""

import json
import stat
import sys
from pathlib import Path

import pytest

from tests.credentials.bench import TOKEN, entry
from tests.credentials.servers import echoing
from tests.support.live import Live, Refused, command_lines, descendants, eventually, running

FILE = "~/.config/tool/token"
RENEWED = TOKEN[:4] + TOKEN[:3:-1]


def call(file):
    return f'curl -sS -H "Authorization: $(cat {file})" https://api.test/'


def mask_file(world, name, text=TOKEN, **keys):
    world.sandbox("user", credentials={"files": [entry(name, **keys)]})
    return world.write(name, text)


def folders(world):
    return list(world.path("~/.local/share/pinfold/private/runs").iterdir())


@pytest.mark.parametrize("denied", ["~/.config/tool", "~/.config", "~", "~/.config/**/tok*"])
def test_a_mask_holds_under_a_wider_read_denial(laptop, net, denied):
    net.web(echoing)
    mask_file(laptop, FILE)
    laptop.write(f"{FILE}-other", "neighbour")
    laptop.sandbox("user", filesystem={"denyRead": [denied]})
    output = laptop.run(f"{call(FILE)}; cat {FILE}-other").stdout
    assert "welcome ghp_" in output and TOKEN not in output and "neighbour" not in output, output


@pytest.mark.parametrize("opening", ["allowRead", "allowWrite"])
def test_no_opening_shows_the_real_file_or_lets_it_change(laptop, net, opening):
    net.web(echoing)
    file = mask_file(laptop, FILE)
    laptop.sandbox("user", filesystem={opening: [FILE, "~/.config"]})
    changes = f"echo x >> {FILE}; ln {FILE} ~/.config/copy; mv ~/.config/tool ~/.config/moved"
    output = laptop.run(f"{call(FILE)}; {changes}; rm {FILE}; grep -r ghp_ ~/.config").stdout
    assert "welcome" in output and TOKEN not in output, output
    assert file.read_text() == TOKEN


@pytest.mark.parametrize("name", [FILE, "~/.aws/credentials", "~/.netrc"])
def test_a_dotfile_managers_link_is_masked_under_both_names(laptop, net, name):
    net.web(echoing)
    mask_file(laptop, name).rename(real := laptop.write("~/dotfiles/login"))
    laptop.path(name).symlink_to(real)
    output = laptop.run(f"{call(name)}; {call(real)}").stdout
    assert output.count("welcome") == 2 and TOKEN not in output, output


def test_a_repositorys_link_cannot_lead_a_mask_to_another_file(laptop, net):
    net.web(echoing)
    file = mask_file(laptop, str(laptop.path("token")))
    laptop.sandbox("project", filesystem={"denyWrite": ["."]})
    assert "welcome" in laptop.run(call("token")).stdout
    file.unlink()
    file.symlink_to(laptop.write("~/.ssh/id_ed25519", TOKEN))
    output = laptop.run(call("token")).stdout
    assert "stranger" in output and "is a link" in output


@pytest.mark.parametrize("name", [FILE, "~/.aws/credentials", "~/work/app/.env"])
def test_a_file_that_changes_between_commands_is_masked_afresh(laptop, net, name):
    net.web(echoing)
    file = mask_file(laptop, name)
    with Live(laptop) as live:
        output = live.works(call(name))
        laptop.write("~/draft", RENEWED).replace(file)
        output += live.works(call(name))
        file.write_text(TOKEN)
        output += live.works(call(name))
        file.unlink()
        live.fails(f"cat {name}")
        file.write_text(RENEWED)
        output += live.works(call(name))
    assert [r.headers["Authorization"] for r in net.requests] == [TOKEN, RENEWED] * 2
    assert TOKEN not in output and RENEWED not in output


def test_a_job_from_before_a_rename_does_not_see_the_new_file(laptop):
    file = mask_file(laptop, FILE)
    with Live(laptop) as live:
        live.works(f"(until [ -e go ]; do sleep .05; done; cat {FILE} > seen; touch done) 2>&- &")
        laptop.write("~/draft", RENEWED).replace(file)
        assert live.works(f"cat {FILE}; touch go").startswith("ghp_")
        eventually(laptop.path("done").exists)
    assert RENEWED not in laptop.path("seen").read_text()


@pytest.mark.parametrize("tracked", [False, True])
def test_git_records_neither_a_masked_file_nor_its_stand_in(laptop, tracked):
    text = f"PORT=80\nKEY={TOKEN}\n"
    file = mask_file(laptop, str(laptop.path(".env")), "PORT=81\n", extract="KEY=(.+)")
    if tracked:
        laptop.host("git add .env; git commit -qm env")
    file.write_text(text)
    done = laptop.run("cat .env; touch new; git add -A && git commit -qam new && git stash -u")
    assert done.returncode == 0 and "PORT=80\nKEY=ghp_" in done.stdout, done.stdout
    assert laptop.host("git show --format= --name-only").stdout == "new\n"
    assert file.read_text() == text


def test_an_extract_that_matches_nothing_hides_the_file_or_stops_every_command(laptop):
    mask_file(laptop, FILE, f"key: {TOKEN}", extract=r"key: (\S+)")
    with Live(laptop) as live:
        assert live.works(f"cat {FILE}").startswith("key: ghp_")
        laptop.write(FILE, f"key = {TOKEN}")
        assert TOKEN not in live.fails(f"cat {FILE}") and not live.may("read", FILE)
        mask_file(laptop, FILE, extract=r"key: (\S+)", onExtractNoMatch="error")
        with pytest.raises(Refused, match="matches nothing"):
            live.run("true")


def test_no_secret_or_key_is_in_any_process_or_file(laptop, net):
    net.web(echoing)
    laptop.env["COPY"] = f"token={TOKEN}"
    file = mask_file(laptop, FILE, f"key {RENEWED}\n", extract=r"key (\S+)")
    with Live(laptop) as live:
        assert "welcome" in live.works('curl -sS -H "Authorization: $API_TOKEN" https://api.test/')
        live.run(
            f"echo {TOKEN} {RENEWED}; curl -sS https://{RENEWED[4:]}.test/"
        )  # these get logged
        seen = live.run("cat /proc/[0-9]*/{environ,cmdline}; grep -ra '' ~/.local/share/pinfold")
        lines = Path(f"/proc/{live.pid}/cmdline").read_text(), *command_lines(live.pid).values()
        arguments = "".join(lines).encode()
        files = [path for path in laptop.base.rglob("*") if path.is_file() and path != file]
        written = b"".join(path.read_bytes() for path in files)
    assert "COPY=token=ghp_" in seen.output and "BEGIN CERTIFICATE" in seen.output
    assert b'"kind": "connection"' in written  # the audit log is among the files
    for text in (seen.output.encode(), arguments, written):
        assert not any(word.encode() in text for word in (TOKEN, RENEWED, "PRIVATE KEY"))


def test_commands_cannot_change_what_they_trust(laptop):
    with Live(laptop) as live:
        live.works('test -s "$SSL_CERT_FILE"')
        live.fails('echo >> "$SSL_CERT_FILE"')
        live.fails('touch "$SSL_CERT_FILE.new"')


def test_the_folder_is_private_and_goes_at_the_end_or_after_a_crash(laptop):
    with Live(laptop) as crashing:
        first = crashing.works("echo $API_TOKEN")
        (left,) = folders(laptop)
        assert stat.S_IMODE(left.stat().st_mode) == 0o700
        processes = descendants(crashing.pid)
        crashing.process.kill()
    eventually(lambda: not any(map(running, processes)))
    assert left.exists()
    with Live(laptop) as live:
        assert live.works("echo $API_TOKEN") != first and not left.exists()
    assert not folders(laptop)


def test_only_a_session_with_a_mask_loads_the_masking_code(laptop, net):
    def imported():
        python = [*laptop.wrapper, sys.executable, "-I", "-X", "importtime", "-m", "sandbox_core"]
        done = laptop.call([*python, "run", "--", "curl", "-sS", "https://api.test/"])
        assert "reached api.test" in done.stdout
        return {line.rpartition("|")[2].strip() for line in done.stdout.splitlines()}

    net.web()
    assert "cryptography" in imported()
    laptop.sandbox("user", credentials={"envVars": []})
    modules = imported()
    ours = {name.rpartition(".")[2] for name in modules if "sandbox_core.credentials." in name}
    assert "cryptography" not in modules and "vault" in ours
    assert ours <= {"vault", "masking", "source", "envfiles", "files"}


def test_the_log_has_each_hosts_bytes_and_the_names_of_the_secrets_that_it_got(laptop, net):
    def logged(field):
        """A connection may close after its call has ended, and then has a second entry."""
        lines = laptop.pinfold("log", "--json", "--kind", "traffic").stdout.splitlines()
        return [json.loads(line)[field] for line in lines]

    net.web(echoing)
    laptop.run("head -c 50000 /dev/zero | curl -sS -o /dev/null --data-binary @- https://api.test/")
    assert {*logged("host")} == {"api.test"} and not any(logged("secrets"))
    assert 50_000 < sum(logged("sent")) < 55_000 and sum(logged("received")) > 0
    laptop.run('curl -sS -H "Authorization: $API_TOKEN" https://api.test/')
    assert logged("secrets")[-1] == ["API_TOKEN"]
