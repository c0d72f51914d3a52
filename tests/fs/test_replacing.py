"""Replacing a file, and noticing that it was."""

import os
import time
from pathlib import Path

import pytest

from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations, names_in


@pytest.fixture
def folder(tmp_path):
    return Path(real_path(tmp_path))


def test_a_replacement_follows_no_link_and_leaves_no_draft(folder):
    (folder / "other").write_text("other")
    (folder / "link").symlink_to("other")
    (folder / "way").symlink_to(".")
    (folder / "full").mkdir()
    atomic.replace(folder / "link", b"new", 0o640)
    for name in ("way/other", "full"):
        with pytest.raises(OSError):
            atomic.replace(folder / name, b"new")
    assert [(folder / name).read_text() for name in ("link", "other")] == ["new", "other"]
    assert (folder / "link").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(folder)) == ["full", "link", "other", "way"]


def test_a_change_is_noticed_and_a_file_that_is_too_new_is_not_trusted(folder, monkeypatch):
    file, absent = folder / "file", folder / "absent"
    file.touch()
    monkeypatch.setattr(time, "time_ns", lambda: file.stat().st_ctime_ns)
    assert Observations(str(file)).changed()
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    for change in (lambda: file.write_text("more"), absent.touch):
        seen = Observations(str(file))
        seen.see(names_in, str(folder))
        assert not seen.changed()
        change()
        assert seen.changed()
