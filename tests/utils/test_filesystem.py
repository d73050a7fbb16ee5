import os
import subprocess
import sys

import pytest

from egp3d.errors import WriteError
from egp3d.utils.filesystem import remove_stale_temporary_files, write_atomically

KILLED_WRITER = """
import os, sys
from egp3d.utils.filesystem import write_atomically
with write_atomically(sys.argv[1]) as temporary_path:
    temporary_path.mkdir()
    (temporary_path / "data").write_text("partial")
    os._exit(1)
"""


def test_write_atomically_keeps_a_file_that_appears_during_the_write(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(WriteError, match="already exists"), write_atomically(path) as temporary_path:
        temporary_path.write_text("second")
        path.write_text("first")
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_works_without_hard_links(tmp_path, monkeypatch):
    def refuse_link(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse_link)
    with write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("data")
    assert (tmp_path / "a.txt").read_text() == "data"


def test_only_temporary_files_of_dead_processes_are_removed(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "killed"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    (tmp_path / ".download.part").touch()
    with write_atomically(tmp_path / "running") as temporary_path:
        temporary_path.write_text("data")
        remove_stale_temporary_files(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".download.part", "running"]
