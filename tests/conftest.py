from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import egp3d

pytest_plugins = ["tests.support.qt"] if find_spec("PySide6") else []  # a bare GPU server has no Qt

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_data_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EGP3D_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("EGP3D_HOME", str(directory))
    return directory


@pytest.fixture(scope="session")
def model():
    return egp3d.load_model("live", "cpu")


@pytest.fixture(scope="session")
def demo_frame():
    with egp3d.open_camera("demo") as camera:
        return camera.read()


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the real captures and scorers in ../shared are absent")
    return directory
