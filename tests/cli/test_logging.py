import logging

import pytest

from egp3d.cli import main


@pytest.mark.parametrize("index", [0, 1, 4])
def test_verbose_logs_the_traceback_at_any_argument_index(tmp_path, capsys, index):
    arguments = ["upsample", str(tmp_path / "missing"), "-o", str(tmp_path / "cloud.ply")]
    assert main(arguments) == 1
    error_line = capsys.readouterr().err
    assert error_line.count("\n") == 1

    arguments.insert(index, "--verbose")
    assert main(arguments) == 1
    log = capsys.readouterr().err
    assert "INFO egp3d.cli" in log
    assert "Traceback" in log
    assert log.endswith(error_line)
    assert logging.getLogger("egp3d").handlers == []
