import json
import os
import re
import stat
import subprocess
import sys
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path

import pytest

from sandbox_core.credentials.vault import Vault
from sandbox_core.policy.masks import Credentials
from tests.credentials.bench import ORIGIN, TOKEN, Call, mask, opened

OTHER = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"


def shown(masking, file):
    return Path(masking.files[str(file)]).read_text()


def real_value(vault, stand_in, **options):
    return Call(vault, {"X-Key": stand_in}, **options).sent.header("x-key")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "project/conf/login"
    path.parent.mkdir(parents=True)
    path.write_text(f"user dev\npassword {TOKEN}\n# was {TOKEN}\n")
    return path


@pytest.mark.parametrize(
    ("secret", "shape"),
    [
        (TOKEN, r"ghp_[A-Za-z0-9]{36}"),
        ("AKIAQ3EGTESTK5PLM7XW", r"AKIA[A-Z2-7]{16}"),
        (OTHER, r"[0-9a-f]{32}"),
        ("123e4567-e89b-42d3-a456-426614174000", r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        ("!#$%^&*(){}<>?", r"[A-Za-z0-9]{14}"),
        ("a-b.c/d", r"[A-Za-z0-9]{16}"),
    ],
)
def test_a_stand_in_keeps_the_shape(tmp_path, secret, shape):
    stand_in = opened(tmp_path, {"T": secret}, mask("T"))[1].variables["T"]
    assert stand_in != secret and re.fullmatch(shape, stand_in)


def test_a_stand_in_outlives_a_restart_but_not_its_session(tmp_path):
    first, restarted, other = (
        opened(tmp_path / session, {"T": TOKEN}, mask("T"))[1].variables for session in "aab"
    )
    assert first == restarted != other


def test_a_stand_in_cannot_confirm_a_guess(tmp_path):
    right, wrong = (opened(tmp_path, {"T": t}, mask("T"))[1] for t in (OTHER, OTHER[::-1]))
    assert right.variables == wrong.variables


def test_a_whole_file_is_masked_without_its_newline(tmp_path, file):
    file.write_text(f"{TOKEN}\n")
    vault, masking = opened(tmp_path, {}, mask(file))
    assert shown(masking, file).endswith("\n") and TOKEN not in shown(masking, file)
    assert real_value(vault, shown(masking, file).strip()) == TOKEN
    assert stat.S_IMODE(os.stat(masking.files[str(file)]).st_mode) == 0o600


@pytest.mark.parametrize("duplicates", [False, True])
def test_extract_masks_group_one_and_its_duplicates_if_asked(tmp_path, file, duplicates):
    vault, masking = opened(
        tmp_path, {}, mask(file, extract=r"password (\S+)", duplicates=duplicates)
    )
    stand_in = vault.redact(TOKEN)
    comment = stand_in if duplicates else TOKEN
    assert stand_in != TOKEN
    assert shown(masking, file) == f"user dev\npassword {stand_in}\n# was {comment}\n"


def test_extract_masks_part_of_a_variable(tmp_path):
    url = "https://dev:{}@api.test/x"
    vault, masking = opened(tmp_path, {"U": url.format(OTHER)}, mask("U", extract=r":(\w+)@"))
    assert masking.variables["U"] == url.format(vault.redact(OTHER)) != url.format(OTHER)


def test_two_entries_for_one_file_each_mask_their_part_for_their_hosts(tmp_path, file):
    file.write_text(f"A={TOKEN}\nB={OTHER}\n")
    masks = mask(file, extract="A=(.+)"), mask(file, ["b.test"], extract="B=(.+)")
    vault, masking = opened(tmp_path, {}, *masks, masks[0])
    a, b = re.findall("=(.+)", shown(masking, file))
    assert real_value(vault, f"{a} {b}") == f"{TOKEN} {b}" and b != OTHER
    assert real_value(vault, f"{a} {b}", host="b.test") == f"{a} {OTHER}"


def test_entries_for_the_same_secret_add_up_their_hosts_but_may_not_overlap(tmp_path):
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T"), mask("T", ["b.test"]), mask("T", []))
    values = [real_value(vault, masking.variables["T"], host=h) for h in ("api.test", "b.test")]
    assert (values, masking.problems) == ([TOKEN, TOKEN], ())
    masking = opened(tmp_path, {"T": TOKEN}, mask("T"), mask("T", extract="_(.+)"))[1]
    assert "T" in masking.denied_variables and "overlap" in str(masking.problems[0])


def test_one_failing_entry_hides_a_file_that_another_masks_in_part(tmp_path, file):
    masks = mask(file, extract=r"password (\S+)"), mask(file, extract="absent=(.+)")
    masking = opened(tmp_path, {}, *masks)[1]
    assert (masking.files, masking.denied_files) == ({}, {str(file): ORIGIN})


@pytest.mark.parametrize(
    ("choice", "denied", "fatal"),
    [("deny", True, False), ("error", True, True), ("warn", False, False)],
)
def test_on_extract_no_match_decides_and_is_always_reported(tmp_path, file, choice, denied, fatal):
    masks = (mask(source, extract="absent=(.+)", on_no_match=choice) for source in (file, "T"))
    masking = opened(tmp_path, {"T": TOKEN}, *masks)[1]
    assert (str(file) in masking.denied_files, "T" in masking.denied_variables) == (denied, denied)
    reports = masking.fatal if fatal else masking.problems
    assert ["matches nothing" in str(problem) for problem in reports] == [True, True]


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (b"\xff\xfe" + TOKEN.encode(), {}, "not UTF-8"),
        (b"x" * (8 << 20) + b"x", {}, "over 8 MiB"),
        (b"x" * 70_000, {}, "at most 64 KiB"),
        (b"1234", {}, "under 6 characters"),
        (b"".join(b"k=%08d\n" % n for n in range(101)), {"extract": "=(.+)"}, "over 100 secrets"),
        (b"k=value12\n" * 1001, {"extract": "=(.+)"}, "over 1000 times"),
        (TOKEN.encode(), {"extract": "ghp_.+"}, "no capture group"),
        (TOKEN.encode(), {"extract": "(", "on_no_match": "warn"}, "not a usable regular"),
        (b"a" * 60, {"extract": "(a+)+b"}, "took over 1 second"),
        (TOKEN.encode(), {"jwt": True}, "no JSON Web Token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_masked_is_denied_and_reported(
    tmp_path, file, content, options, reason
):
    file.write_bytes(content)
    masking = opened(tmp_path, {}, mask(file, **options))[1]
    assert (masking.files, masking.denied_files) == ({}, {str(file): ORIGIN})
    assert reason in str(masking.problems[0]) and TOKEN not in str(masking.problems[0])


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: None])
def test_a_folder_a_pipe_and_a_missing_file_are_denied(tmp_path, make):
    make(tmp_path / "thing")
    assert str(tmp_path / "thing") in opened(tmp_path, {}, mask(tmp_path / "thing"))[1].denied_files


def test_a_file_mask_is_a_denial_where_files_cannot_be_replaced(tmp_path, file):
    vault = Vault(tmp_path / "public", {"T": TOKEN}, can_mask_files=False)
    masking = vault.update(Credentials((mask(file), mask("T"))))
    assert (list(masking.denied_files), list(masking.variables)) == ([str(file)], ["T"])
    assert "cannot show a stand-in" in str(masking.problems[0])


def test_an_entry_without_hosts_is_masked_sent_nowhere_and_reported(tmp_path):
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T", []))
    assert masking.variables["T"] != TOKEN and not masking.trust
    assert real_value(vault, masking.variables["T"]) == masking.variables["T"]
    assert 'Add "injectHosts"' in str(masking.problems[0])


@pytest.mark.parametrize("swap", ["file", "parent", "hard link"])
def test_a_link_is_followed_only_where_the_sandbox_cannot_have_made_it(tmp_path, file, swap):
    victim = tmp_path / "elsewhere/login"
    victim.parent.mkdir()
    victim.write_text(f"password {OTHER}\nprivate words\n")
    file.unlink()
    if swap == "parent":
        file.parent.rmdir()
        file.parent.symlink_to("../elsewhere")
    else:
        (os.symlink if swap == "file" else os.link)(victim, file)
    credentials = Credentials((mask(file, extract=r"password (\S+)"),))

    def update(writable):
        return Vault(tmp_path / "public", {}, can_mask_files=True).update(credentials, writable)

    refused = update(lambda path: "/project" in path)
    assert (refused.files, list(refused.denied_files)) == ({}, [str(file)])
    assert "link in a folder that commands can write" in str(refused.problems[0])
    assert "private words" in shown(update(lambda path: False), file.resolve())


def test_a_link_that_appears_after_the_check_is_not_followed(tmp_path, file):
    (tmp_path / "victim").write_text(OTHER)
    readlink = os.readlink

    def swapped_just_after(path):
        try:
            return readlink(path)
        finally:
            if path == str(file) and sys._getframe(3).f_code.co_name == "_resolve":
                file.unlink()
                file.symlink_to(tmp_path / "victim")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "readlink", swapped_just_after)
        masking = opened(tmp_path, {}, mask(file))[1]
    assert (masking.files, list(masking.denied_files)) == ({}, [str(file)])


def test_a_renewed_secret_is_picked_up_and_the_old_one_stays_redacted(tmp_path, file):
    credentials = Credentials((mask(file),))
    file.write_text(OTHER)
    vault = Vault(tmp_path / "public", {}, can_mask_files=True)
    first = vault.update(credentials)
    stand_in = shown(first, file)
    assert vault.update(credentials) is first
    file.with_name("new").write_text(OTHER[::-1])
    file.with_name("new").replace(file)
    assert vault.update(credentials) is not first
    assert real_value(vault, stand_in) == OTHER[::-1]
    assert vault.redact(f"{OTHER} {OTHER[::-1]} \udc80") == f"{stand_in} {stand_in} \udc80"


def test_text_that_is_no_longer_shown_does_not_stay_behind(tmp_path, file):
    vault, masking = opened(tmp_path, {}, mask(file, extract=r"password (\S+)"))
    assert "user dev" in shown(masking, file)
    vault.update(Credentials())
    assert shown(masking, file) == ""


def test_a_commands_environment_has_stand_ins_even_for_copies(tmp_path):
    environ = {"T": TOKEN, "COPY": f"x{TOKEN}", "BAD": "abc", "JAVA_TOOL_OPTIONS": "-Xmx1g"}
    masking = opened(tmp_path, environ, mask("T"), mask("BAD"), mask("LATER"))[1]
    result = masking.environment({**environ, "LATER": OTHER})
    assert result["COPY"] == f"x{result['T']}" and TOKEN not in str(result) + repr(masking)
    assert not {"BAD", "LATER"} & set(result)
    assert result["JAVA_TOOL_OPTIONS"].startswith("-Xmx1g -Djavax.net.ssl.trustStore=")


def jwt(payload):
    parts = [json.dumps({"alg": "HS256"}).encode(), json.dumps(payload).encode(), bytes(range(32))]
    return ".".join(urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def payload_of(token):
    return json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))


def test_a_jwt_stand_in_decodes_and_keeps_only_the_times(tmp_path):
    token = jwt({"sub": "dev", "key": OTHER, "exp": 2_000_000_000})
    vault, masking = opened(tmp_path, {"J": token}, mask("J", jwt=True))
    stand_in, signature = masking.variables["J"], token.split(".")[2]
    assert payload_of(stand_in).keys() == {"sub", "exp"} and payload_of(stand_in)["sub"] != "dev"
    assert signature not in stand_in + vault.redact(signature)
    assert real_value(vault, stand_in) == token


def test_named_claims_are_masked_and_swapped_alone_or_in_their_token(tmp_path, file):
    token = jwt({"sub": "dev", "key": OTHER, "pin": 1234})
    file.write_text(json.dumps({"id_token": token}))
    vault, masking = opened(tmp_path, {}, mask(file, jwt=True, claims=("key", "pin", "absent")))
    stand_in = json.loads(shown(masking, file))["id_token"]
    claims = payload_of(stand_in)
    assert claims["sub"] == "dev" and claims["key"] != OTHER and claims["pin"] != 1234
    assert (real_value(vault, claims["key"]), real_value(vault, stand_in)) == (OTHER, token)


@pytest.mark.parametrize("value", [TOKEN, "eyJhbGci.bm90.anNvbg", jwt({"other": 1})])
def test_a_variable_that_is_not_the_expected_jwt_is_denied(tmp_path, value):
    masking = opened(tmp_path, {"J": value}, mask("J", jwt=True, claims=("key",)))[1]
    assert (masking.variables, list(masking.denied_variables)) == ({}, ["J"])


def test_with_nothing_masked_nothing_heavy_is_imported_or_written(tmp_path):
    script = f"""
import pathlib, sys
from sandbox_core.credentials.vault import Vault
from sandbox_core.policy.masks import Credentials
vault = Vault(pathlib.Path({str(tmp_path)!r}), {{}}, can_mask_files=True)
assert vault.update(Credentials()) is vault.update(Credentials())
assert vault.redact("x") == "x" and not vault.ends_tls("a.test", 443)
assert vault.exchange("a.test", 80, False) is None
print(*{{"ssl", "h11", "cryptography", "subprocess", "hashlib"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-I", "-c", script]) == b"\n"
    assert not list(tmp_path.iterdir())
