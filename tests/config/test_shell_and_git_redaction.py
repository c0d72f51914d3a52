"""Shell functions and git's configuration lose their secrets, and go on meaning the same."""

import subprocess

import pytest

from sandbox_core.config.redaction import gitconfig
from sandbox_core.config.redaction.formats import Unparsable, redact
from sandbox_core.config.redaction.secret_signs import SecretFilter
from sandbox_core.config.redaction.shell_text import without_secrets
from sandbox_core.credentials.masking import Masking
from sandbox_core.credentials.stand_in_files import with_tool_files
from sandbox_core.policy.masks import GIT, ToolFile

S = "hunterhunter"  # It has no digit and no known shape, so that only its place gives it away.
PLAIN_GIT = r"""# mine
[user] name = "A \"B\" C" ; who
	signingKey = 0123456789ABCDEF
[credential "https://code.test"]
	helper =
	helper = !gh auth git-credential
[alias]
	login = "!f() { git log -1 \
		--oneline; }; f"
[core]
	bare
"""


def as_snapshot(line):
    """A function and an alias with this line, as bash writes them into a snapshot."""
    script = 'eval "f() { $1; }"; printf "eval %q\\n" "$(declare -f f)"; alias a="$1"; alias'
    return subprocess.check_output(["bash", "-c", script, "sh", line], text=True)


def listed(*source, **options):
    command = ["git", "config", "--includes", "--list", "--file", *source]
    return subprocess.check_output(command, **options).decode()


def redacted(text):
    return redact("gitconfig", text.encode(), SecretFilter("extraheader", lambda _: False))


@pytest.mark.parametrize(
    "line",
    [
        f"API_TOKEN={S} run", f"export DB_PASS='a {S}'", f'local token="{S}"',
        f"PGPASSWORD={S} psql",
        f"curl -H 'Authorization: Bearer {S}'", f'curl -H "X-Api-Key: {S}"', f"curl -su me:{S} a",
        f"psql postgres://me:{S}@db/a", f"mysql -uroot -p{S}", f"mysql -p'{S}'", f"a --token {S}",
        f"sshpass -p '{S}' ssh a", f"a --password={S}", f"echo ghp_{S}{S}", f"curl 'a?token={S}'",
        f"""curl -d '{{"password": "{S}"}}'""",
    ],
)  # fmt: skip
def test_a_secret_in_a_function_or_an_alias_goes(line):
    before = as_snapshot(line)
    after = without_secrets(before)
    assert S in before and S not in after
    subprocess.run(["bash", "-ec", f"{after}\ndeclare -f f; alias a"], check=True)


@pytest.mark.parametrize(
    "line",
    [
        'local key=value token="$1" pass=0', "API_TOKEN=$(pass show a) run", "mkdir -p a/b",
        'curl -H "Authorization: Bearer $TOKEN"', "SSH_KEY=~/.ssh/a ssh -p 2222 a", "mysql -p db",
        "docker run -u 1000:1000 -p 80:80 a",
    ],
)  # fmt: skip
def test_other_shell_code_stays(line):
    assert without_secrets(as_snapshot(line)) == as_snapshot(line)


def test_a_hidden_variables_value_goes_wherever_it_stands():
    assert S not in without_secrets(f"deploy {S}", [S])


@pytest.mark.parametrize("text", [PLAIN_GIT, "\ufeff" + PLAIN_GIT.replace("\n", "\r\n")])
def test_git_reads_the_same_from_a_file_without_secrets(text):
    content, had_secret = redacted(text)
    assert not had_secret and listed("-", input=content) == listed("-", input=text.encode())


@pytest.mark.parametrize(
    "text",
    [
        f"[github]\ntoken = {S}", f"[sendemail]\nsmtpPass = {S}", f"[http]\nextraHeader = X-A: {S}",
        f'[url "https://{S}@a.test/"]\ninsteadOf = a:', f"[http]\nproxy = http://me:{S}@a:1",
        f'[credential]\nhelper = "!f() {{ echo password={S}; }}; f"', f"# token = {S}",
    ],
)  # fmt: skip
def test_a_secret_in_gits_configuration_goes(text):
    content, had_secret = redacted(f"{text}\n[user]\nname = A\n")
    assert had_secret and S.encode() not in content and "user.name=A" in listed("-", input=content)


def test_what_git_could_not_read_is_not_shown():
    with pytest.raises(Unparsable):
        redacted(f'[a]\nb = "{S}\n')


def test_where_no_file_can_be_replaced_git_is_pointed_at_copies(tmp_path):
    texts = {"/h/.gitconfig": b"[a]\nb = 1\n[include]\npath = ~/more\n", "/h/more": b"[a]\nb = 2\n"}
    files = tuple(
        ToolFile(GIT, path, path, gitconfig.anchored(text, "/h", "/h"))
        for path, text in texts.items()
    )
    masking = with_tool_files(Masking(), files, tmp_path / "settings", can_mask_files=False)
    lines = listed(masking.environment({})["GIT_CONFIG_GLOBAL"]).split()
    assert [line for line in lines if line.startswith("a.")] == ["a.b=1", "a.b=2"]
