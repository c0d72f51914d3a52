import os

import pytest

from sandbox_core.claude.entry.script import carry_back


@pytest.fixture
def carry(tmp_path):
    (tmp_path / "temp").mkdir()
    (tmp_path / "home").mkdir()
    (tmp_path / "home/kept").write_text("kept")
    (tmp_path / "source").write_text("/work\n")
    return lambda to: carry_back(tmp_path / "source", str(tmp_path / to), [str(tmp_path / "temp")])


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_at_the_target_is_replaced_and_not_written_through(tmp_path, carry, link):
    link(tmp_path / "home/kept", tmp_path / "temp/cwd")
    carry("temp/cwd")
    assert (tmp_path / "temp/cwd").read_text() == "/work\n"
    assert (tmp_path / "home/kept").read_text() == "kept"
    assert not (tmp_path / "source").exists()


def test_a_linked_folder_may_lead_into_temp(tmp_path, carry):
    (tmp_path / "alias").symlink_to("temp")
    carry("alias/cwd")
    assert (tmp_path / "temp/cwd").read_text() == "/work\n"


def test_a_linked_folder_may_not_lead_out_of_temp(tmp_path, carry):
    (tmp_path / "temp/claude-0").symlink_to("../home")
    carry("temp/claude-0/kept")
    assert (tmp_path / "home/kept").read_text() == "kept"


@pytest.mark.parametrize("plant", [lambda p: p.symlink_to("home/kept"), os.mkfifo, os.mkdir])
def test_only_a_plain_file_is_read(tmp_path, carry, plant):
    (tmp_path / "source").unlink()
    plant(tmp_path / "source")
    carry("temp/cwd")
    assert not (tmp_path / "temp/cwd").exists()
