import tarfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def extract_archive(tmp_path):
    """Return a function that extracts one of the archives from `write_fixtures.py` into a new directory."""

    def extract(name):
        with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name, filter="data")
        return tmp_path / name

    return extract


@pytest.fixture
def release_files(extract_archive, monkeypatch):
    """Files that 0.4.0 wrote, as the working directory."""
    directory = extract_archive("0.4.0")
    monkeypatch.chdir(directory)
    return directory
