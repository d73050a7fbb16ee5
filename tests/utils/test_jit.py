import os
import subprocess
import sys
from pathlib import Path

import pytest

import egp3d

SCRIPT = """
import sys
import numpy as np
from egp3d.utils.jit import jit_compile

@jit_compile
def double(values):
    return values * 2

print(double(np.arange(3)), sum(double.stats.cache_hits.values()), "numba.np.linalg" in sys.modules)
"""


@pytest.mark.slow
def test_cached_kernel_runs_without_loading_the_compiler(tmp_path):
    script_path = tmp_path / "kernel.py"
    script_path.write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(Path(egp3d.__file__).parents[1]), "NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = [subprocess.check_output([sys.executable, script_path], text=True, env=environment) for _ in range(2)]
    assert outputs == ["[0 2 4] 0 True\n", "[0 2 4] 1 False\n"]
