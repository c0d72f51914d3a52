"""`pinfold credentials mask .env` masks the secrets, and leaves the file usable."""

import json

import pytest

from sandbox_core.credentials.collecting.dotenv import default_extract
from sandbox_core.credentials.collecting.entry import Masked, mask_text
from sandbox_core.credentials.collecting.extract import find_spans
from sandbox_core.policy.masks import Mask
from sandbox_core.policy.origin import Origin, Scope
from tests.support.world import SECRET, linux_only

MASK = ("credentials", "mask", ".env", "--host", "api.example.test")


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        ("API_KEY=abcdefg\r\nPORT=12345678\r\nDB_PW=hijklmn # old\r\n", ["abcdefg", "hijklmn"]),
        ('export A_TOKEN="two words"\nB_TOKEN = \'a"b#cdef\'', ["two words", 'a"b#cdef']),
        ('TLS_KEY="line one\nline two"\n# OLD_TOKEN=abcdefg', ["line one\nline two", "abcdefg"]),
        ("api_key=abcdefg\nURL=db://u:p@h\nURL2=db://host", ["abcdefg", "db://u:p@h"]),
        ('A_TOKEN=\nMONKEY=bananas\nB_TOKEN=""\nNAME="a long one"\nUSE_AUTH=true', []),
    ],
)
def test_the_default_extract_finds_the_secret_values(text, secrets):
    assert [text[start:end] for start, end in find_spans(default_extract(text), text)] == secrets


@linux_only
def test_only_the_secrets_change_and_a_later_one_is_covered(world):
    before = f"# app\nPORT=3000\nAPI_SECRET={SECRET}\nDB_PW=abc\n"
    world.write(".env", before)
    assert SECRET in world.run("cat .env").stdout
    assert "still shown: DB_PW." in world.pinfold(*MASK).stdout
    world.write(".env", before + "NEW_SECRET=added-later-0123456789\n")
    shown = world.run("cat .env").stdout
    assert "# app\nPORT=3000\nAPI_SECRET=" in shown and "\nNEW_SECRET=" in shown
    assert SECRET not in shown and "added-later" not in shown


def test_a_file_without_a_secret_gets_no_entry(world):
    world.write(".env", "PORT=3000\n")
    done = world.pinfold(*MASK)
    assert done.returncode == 2 and "--extract" in done.stdout
    assert not world.path("~/.claude/settings.json").exists()


@linux_only
@pytest.mark.parametrize(
    ("before", "password", "after"),
    [
        ("postgres://postgres:", "postgres", "@localhost:5432/postgres"),
        ("redis://:", "abc", "@localhost/0"),
        ("mongodb://app:", "p@ss/w%40rd-0123456", "@a:1,b:2/shop?replicaSet=rs0"),
        ("jdbc:postgresql://db:5432/shop?user=a@b&password=", SECRET, "&ssl=true"),
        ("https://", SECRET, ":x-oauth-basic@git.test/a"),
    ],
)
def test_a_url_loses_its_password_and_nothing_else(world, before, password, after):
    world.write(".env", f"API_TOKEN={SECRET[::-1]}\n")
    assert world.pinfold(*MASK).returncode == 0
    world.write(".env", f'USER=postgres\nURL="{before}{password}{after}"\n')
    world.env["OTHER_URL"] = before + password + after
    world.pinfold("credentials", "mask", "OTHER_URL", "--host", "api.example.test")
    user, *urls = world.run('. ./.env; echo "$USER" "$URL" "$OTHER_URL"').stdout.split()[-3:]
    assert user == "postgres"
    for url in urls:
        assert url.startswith(before) and url.endswith(after)
        assert password not in url[len(before) : -len(after)]


@linux_only
def test_a_databases_password_is_called_out_and_can_be_left_real(world):
    url = "postgres://app:db-password-123@localhost/shop"
    world.write(".env", f"API_TOKEN={SECRET}\nDATABASE_URL={url}\n# DATABASE_URL={url}2\n")
    world.settings("project", {"permissions": {"deny": ["Read(.env)"]}})
    said = " ".join(world.pinfold("credentials", "mask", ".env").stdout.split())
    assert "DATABASE_URL cannot work" in said and "--only DATABASE_URL" in said
    assert "API_TOKEN" not in said and "db-password" not in world.run("cat .env").stdout
    done = world.pinfold("credentials", "unmask", ".env", "--only", "DATABASE_URL")
    assert done.returncode == 0, done.stdout
    shown = world.run('. ./.env; echo "$DATABASE_URL" "$API_TOKEN"').stdout
    assert url in shown and SECRET not in shown
    assert "is hidden by" in world.pinfold("credentials", "unmask", ".env").stdout
    assert world.run("cat .env").returncode


def test_unmask_takes_out_what_mask_put_in_and_nothing_else(world):
    world.env |= {"GH_TOKEN": SECRET, "A_TOKEN": SECRET}
    denial = {"name": "B_TOKEN", "mode": "deny"}
    world.sandbox("user", credentials={"envVars": [denial]})
    world.write(".env", f"API_TOKEN={SECRET}\n")
    world.sandbox("local", credentials={"files": [{"path": "./.env", "mode": "mask"}]})
    for name in ("github", "A_TOKEN", ".env"):
        assert world.pinfold("credentials", "mask", name, "--host", "a.test").returncode == 0
        assert world.pinfold("credentials", "unmask", name).returncode == 0
    for name in ("B_TOKEN", ".env", SECRET):
        done = world.pinfold("credentials", "unmask", name)
        assert done.returncode == 2 and "no mask" in done.stdout and SECRET not in done.stdout
    left = json.loads(world.path("~/.claude/settings.json").read_text())["sandbox"]["credentials"]
    assert left == {"envVars": [denial], "files": []}


@linux_only
def test_failures_are_answered_with_the_mask_and_its_limit(enabled, host):
    enabled.write(".env", f"DB_PASSWORD={SECRET}\n")
    enabled.settings("project", {"permissions": {"deny": ["Read(.env)"]}})
    failing = "echo 'FATAL: password authentication failed'; false"
    said = host.run("sh -c '. ./.env'").stdout
    assert f"run: pinfold credentials mask {enabled.path('.env')}" in said
    assert "allow read" not in said and "cannot work" not in host.run(failing).stdout
    silent = "echo 'Environment variable not found: DB_PASSWORD'; false"
    assert ["credentials mask" in host.run(silent).stdout for _ in "12"] == [True, False]
    enabled.pinfold("credentials", "mask", ".env")
    assert host.run("sh -c '. ./.env'").returncode == 0
    assert "--only DB_PASSWORD" in host.run(failing).stdout


def test_a_urls_password_is_sent_as_its_client_would_send_it():
    mask = Mask("variable", "URL", Origin(Scope.USER, "URL"))
    masked = mask_text(mask, Masked("https://me:p%40ssword-0123@api.test/a"), b"seed")
    (secret,) = masked.secrets
    assert secret.real == b"p@ssword-0123"
    assert masked.shown == f"https://me:{secret.stand_in.decode()}@api.test/a"
