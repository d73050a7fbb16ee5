"""Mesa and Triton each bring an LLVM, and loading Triton's second crashes the process."""

import subprocess
import sys

import pytest

from tests.support.qt import needs_display

# Runs in a new process, because the order of imports is what is tested.
SCRIPT = """
from egp3d.app.widgets.cloud_view import CloudView
from egp3d.app.theme import get_application

app = get_application()
view = CloudView()
view.show()
app.processEvents()
assert view.isValid()

import torch

weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.AdamW([weight], lr=0.25, weight_decay=0)
weight.sum().backward()
optimizer.step()
print(round(weight.item(), 3))
"""


@needs_display
@pytest.mark.slow
def test_optimizer_runs_after_an_opengl_context_exists():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "0.75\n"
