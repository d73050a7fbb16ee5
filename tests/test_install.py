"""The package as users get it, outside the checkout. Its dependencies come from the running environment."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

OPEN_WINDOW_SCRIPT = """
import sys
from PySide6.QtCore import QTimer
import egp3d.cli
from egp3d.app.theme import get_application

assert egp3d.__file__.startswith(sys.prefix), egp3d.__file__
app = get_application()

def close_after_first_result():
    for window in app.topLevelWidgets():
        if hasattr(window, "live") and (result := window.live.comparison.result):
            print(app.platformName(), result.source.name, len(result.upsampled) > 3.9 * len(result.sensor))
            timer.stop()
            window.close()

timer = QTimer(interval=50, timeout=close_after_first_result)
timer.start()
sys.exit(egp3d.cli.main([]))
"""


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not os.environ.get("DISPLAY"), reason="needs an X display")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_copy_runs_the_demo_and_upsample(tmp_path, monkeypatch, route):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source = tmp_path / "source"
    venv = tmp_path / "venv"
    shutil.copytree(ROOT / "egp3d", source / "egp3d", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run_command(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        for step in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.org commit -qm test"):
            run_command("git", *step.split(), cwd=source)
        package = f"git+{source.as_uri()}"

    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    Path(sysconfig.get_path("purelib", vars={"base": venv}), "dependencies.pth").write_text(
        "\n".join(site.getsitepackages())
    )
    python = venv / "bin/python"
    run_command(
        python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps", "--ignore-installed", package
    )
    shutil.rmtree(source)

    options = {"cwd": tmp_path, "env": os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "config")}}
    assert "simulated points" in run_command(venv / "bin/egp3d", "upsample", "demo", "-o", "demo.ply", **options)
    assert (tmp_path / "demo.ply").stat().st_size > 5_000_000
    assert run_command(python, "-c", OPEN_WINDOW_SCRIPT, **options) == "xcb Demo (simulated) True\n"


def test_installed_requirements_are_consistent():
    assert "No broken requirements" in run_command(sys.executable, "-m", "pip", "check")
