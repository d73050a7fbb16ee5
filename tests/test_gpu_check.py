"""`scripts/gpu-check` with only the libraries that a bare GPU server has."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import egp3d

SCRIPT = Path(egp3d.__file__).parents[1] / "scripts/gpu-check"
ABSENT_MODULES = "PySide6 pyqtgraph OpenGL open3d openvino platformdirs mcap rosbags trimesh pypcd4 pydantic".split()  # noqa: SIM905
RUN_WITHOUT_MODULES = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT_MODULES}))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.slow
def test_gpu_check_runs_with_the_libraries_of_a_bare_server(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_MODULES, SCRIPT, "--device", "cpu", "--repeats", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d+ skipped", result.stdout)
    assert re.findall(r"live (\d+)x on cpu: [\d.]+ ms", result.stdout) == ["4", "16"]
