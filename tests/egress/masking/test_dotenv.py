"""`pinfold credentials mask .env` masks the secrets, and leaves the file usable."""

import pytest

from sandbox_core.egress.masking.collecting.dotenv import default_extract
from sandbox_core.egress.masking.collecting.extract import find_spans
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
    before = f"# app\nPORT=3000\nAPI_TOKEN={SECRET}\nDB_PW=abc\n"
    world.write(".env", before)
    assert SECRET in world.run("cat .env").stdout
    assert "still shown: DB_PW." in world.pinfold(*MASK).stdout
    world.write(".env", before + "NEW_SECRET=added-later-0123456789\n")
    shown = world.run("cat .env").stdout
    assert "# app\nPORT=3000\nAPI_TOKEN=" in shown and "\nNEW_SECRET=" in shown
    assert SECRET not in shown and "added-later" not in shown


def test_a_file_without_a_secret_gets_no_entry(world):
    world.write(".env", "PORT=3000\n")
    done = world.pinfold(*MASK)
    assert done.returncode == 2 and "--extract" in done.stdout
    assert not world.path("~/.claude/settings.json").exists()
