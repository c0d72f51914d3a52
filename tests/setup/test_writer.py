import json
import os
import stat
import subprocess
import sys
import textwrap

import pytest

from sandbox_core.config.settings.reader import MAX_BYTES, SettingsError, container_at
from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.setup.writer import editing
from tests.support.world import linux_only

OLD = '{"model": "opus"}'


@pytest.fixture
def folders(tmp_path):
    return Folders(tmp_path / "data", tmp_path / "cache")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "project/settings.json"
    path.parent.mkdir()
    path.write_text(OLD)
    return path


def add_key(file, folders):
    with editing(file, folders) as settings:
        settings["added"] = True


def writer(file, folders, body, setup=""):
    """The argv of a process that runs `body` on the file's settings."""
    program = textwrap.dedent(f"""
        import os, sys
        from pathlib import Path
        from sandbox_core.host.folders import Folders
        from sandbox_core.setup.writer import editing
        SETUP
        with editing(sys.argv[1], Folders(Path(sys.argv[2]), Path())) as settings:
            {body}
    """).replace("SETUP", textwrap.dedent(setup))
    return [sys.executable, "-I", "-c", program, file, folders.data]


def test_twenty_writers_at_once_lose_no_key(file, folders):
    setup = "import filelock; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen(writer(file, folders, f"settings['key{n}'] = {n}", setup), **pipes)
        for n in range(20)
    ]
    for process in writers:
        process.stdout.readline()
    for process in writers:
        process.stdin.close()
    assert [process.wait() for process in writers] == [0] * 20
    assert json.loads(file.read_text()) == {"model": "opus"} | {f"key{n}": n for n in range(20)}


@pytest.mark.parametrize("step", ["open", "fchmod", "fsync", "rename"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_any_step_leaves_the_old_file_or_the_new(file, folders, step, when):
    setup = f"""
        def die_at_the_step():
            real = os.{step}
            def dying(*args, **options):
                if {step!r} == "open" and not args[1] & os.O_EXCL:
                    return real(*args, **options)
                if {when!r} == "after":
                    real(*args, **options)
                os.kill(os.getpid(), 9)
            os.{step} = dying
    """
    body = "settings['new'] = 1; die_at_the_step()"
    assert subprocess.run(writer(file, folders, body, setup)).returncode == -9
    renamed = (step, when) == ("rename", "after")
    assert json.loads(file.read_text()) == {"model": "opus"} | ({"new": 1} if renamed else {})
    assert os.listdir(file.parent) == [file.name]
    add_key(file, folders)  # neither the lock nor the draft is in the way
    assert json.loads(file.read_text())["added"]


@linux_only
@pytest.mark.parametrize(("size", "fits"), [(100, True), (200_000, False)])
def test_a_full_disk_leaves_the_old_file(file, folders, size, fits):
    script = f'echo \'{OLD}\' > "$0"; "$@"; cat "$0"; ls -A "$(dirname "$0")"'
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "0"]
    small_disk += ["--cap-add", "ALL", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=64k tmpfs '{file.parent}' || exit; "
    argv = writer(file, folders, f"settings['big'] = 'x' * {size}")
    done = subprocess.run(
        [*small_disk, mount + script, file, *argv], capture_output=True, text=True
    )
    if fits:
        assert '"big"' in done.stdout, done.stderr
    else:
        assert "No space left on device. It is unchanged." in done.stderr
        assert done.stdout == f"{OLD}\n{file.name}\n"


@pytest.mark.parametrize(
    "content",
    [b'{"a": 1,}', b'{\n// note\n"a": 1}', b"[]", b'{"a": "caf\xe9"}', b'{"a": 1e999}', b'{"a'],
)
def test_a_file_that_does_not_parse_is_never_overwritten(file, folders, content):
    file.write_bytes(content)
    with pytest.raises(SettingsError, match=file.name):
        add_key(file, folders)
    assert file.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_survives_however_it_was_saved(file, folders, encoding):
    file.write_bytes('{"name": "café 日本 \\ud83d", "big": 12345678901234567890}'.encode(encoding))
    add_key(file, folders)
    expected = {"name": "café 日本 \ud83d", "big": 12345678901234567890, "added": True}
    assert json.loads(file.read_bytes().decode()) == expected


def test_indentation_line_ends_and_order_are_kept(file, folders):
    file.write_bytes(b'{\r\n\t"z": 1,\r\n\t"a": 2\r\n}\r\n')
    add_key(file, folders)
    assert file.read_bytes() == b'{\r\n\t"z": 1,\r\n\t"a": 2,\r\n\t"added": true\r\n}\r\n'


def test_a_linked_file_stays_a_link_and_keeps_its_mode(file, folders, tmp_path):
    link = tmp_path / "link.json"
    link.symlink_to("project/settings.json")
    file.chmod(0o640)
    add_key(link, folders)
    assert link.is_symlink()
    assert json.loads(file.read_text())["added"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o640


def test_a_link_to_a_device_is_left_alone(tmp_path, folders):
    (tmp_path / "link.json").symlink_to(os.devnull)
    with pytest.raises(SettingsError, match="read-only"):
        add_key(tmp_path / "link.json", folders)


def test_no_change_means_no_write(file, folders):
    inode = file.stat().st_ino
    with editing(file, folders) as settings:
        settings["model"] = "opus"
    assert (file.stat().st_ino, file.read_text()) == (inode, OLD)


def test_an_edit_by_a_program_that_takes_no_lock_is_not_lost(file, folders):
    with pytest.raises(PinfoldError, match="another program"), editing(file, folders) as settings:
        settings["ours"] = 1
        file.write_text('{"theirs": 1}')
    assert file.read_text() == '{"theirs": 1}'


def test_a_key_of_the_wrong_type_is_named_and_kept(file, folders):
    with (
        pytest.raises(SettingsError, match="model must be an object"),
        editing(file, folders) as settings,
    ):
        container_at(settings, "model.list", list)
    assert file.read_text() == OLD


def test_a_file_is_not_grown_past_what_can_be_read_back(file, folders):
    with pytest.raises(SettingsError, match="limit"), editing(file, folders) as settings:
        settings["big"] = "x" * MAX_BYTES
    assert file.read_text() == OLD
