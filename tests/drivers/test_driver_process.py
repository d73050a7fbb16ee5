"""The SDK child process, and the environments that it runs in."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import egp3d
from egp3d.cli import main
from egp3d.drivers import driver_server, errors, okulo, orbbec, sdk_environment, subprocess_driver
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.drivers.subprocess_driver import DriverProcess, get_log_path, open_isolated
from tests.support import fake_okulo
from tests.support.fake_devices import DEPTH_UNIT_M, RIGS, make_device_images
from tests.support.fake_driver import SDK, CrashingDriver, FullSizeDriver
from tests.support.waiting import wait_until


@pytest.mark.skipif(sys.platform == "win32", reason="holds the GIL through the C library")
@pytest.mark.parametrize("failure", [pytest.param("hang", marks=pytest.mark.slow), "crash"])
def test_failed_sdk_is_restarted_and_error_names_its_log(failure):
    with DeviceCamera(SDK, partial(open_isolated, CrashingDriver), failure) as camera:
        first_frame = camera.read()
        camera.controls()  # triggers the failure
        with pytest.raises(errors.Unplugged, match="stopped answering") as raised:
            camera.read()
        assert str(get_log_path(SDK)) in str(raised.value)
        assert "SDKs print" in get_log_path(SDK).read_text()
        assert camera.read().depth_time_s > first_frame.depth_time_s


def test_sdk_exception_is_logged_and_error_names_the_log():
    with closing(DriverProcess(SDK)) as process, pytest.raises(errors.SdkError) as raised:
        process.call("call_function", int, "not a number")
    assert str(process.log_path) in str(errors.translate_sdk_error(raised.value, "Mock", ""))
    assert "ValueError: invalid literal" in process.log_path.read_text()


@pytest.mark.slow
def test_full_size_frames_pass_without_loss_while_reader_stalls(monkeypatch):
    monkeypatch.setattr(driver_server, "MAX_BACKLOG_S", np.inf)  # so that the machine's load does not matter
    with DeviceCamera(SDK, partial(open_isolated, FullSizeDriver), "unlimited backlog") as camera:
        for index in range(45):
            raw = camera.grab()
            assert (raw.depth[0, 0], raw.color[-1, -1, 0], raw.missed_frame_count) == (1 + index, index, 0)
            assert raw.color.shape == (1080, 1920, 3)
            if index == 10:
                time.sleep(0.2)


@pytest.mark.slow
def test_idle_reader_resumes_at_recent_frame():
    with DeviceCamera(SDK, partial(open_isolated, FullSizeDriver)) as camera:
        camera.grab()
        wait_until(lambda: camera.controls()["frame_count"].value > 60)
        assert camera.grab().depth[0, 0] > 55


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_child_survives_interrupt_signal():
    with closing(DriverProcess(SDK)) as process:
        pid = process.call("call_function", os.getpid)
        os.kill(pid, signal.SIGINT)
        assert process.call("call_function", os.getpid) == pid


def test_child_gets_own_process_group_on_windows(monkeypatch):
    options, popen = {}, subprocess.Popen

    def record_options(command, creationflags, **other_options):
        options["creationflags"] = creationflags
        return popen(command, **other_options)

    monkeypatch.setattr(subprocess_driver, "sys", type("sys", (), vars(sys) | {"platform": "win32"}))
    monkeypatch.setattr(subprocess, "Popen", record_options)
    DriverProcess(SDK).close()
    assert options == {"creationflags": 0x200}


def test_open_camera_uses_sdk_environment_without_isolated_flag():
    with pytest.raises(errors.Unplugged, match="No Orbbec camera ABSENT is connected"):
        egp3d.open_camera("orbbec:ABSENT")
    assert "pyorbbecsdk" not in sys.modules


def test_missing_environment_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("EGP3D_SDK_HOME", str(tmp_path))
    with pytest.raises(errors.SdkMissing, match="egp3d devices --install orbbec"):
        egp3d.open_camera("orbbec", isolated=True)


def test_install_skips_current_environment(monkeypatch, capsys):
    monkeypatch.setattr(sdk_environment, "_run_uv", pytest.fail)
    assert main(["devices", "--install", "orbbec"]) == 0
    assert "is ready" in capsys.readouterr().out


def test_changed_requirements_outdate_environment():
    assert sdk_environment.find_environment_python(orbbec.SDK)
    assert not sdk_environment.find_environment_python(orbbec.SDK._replace(requirements=("numpy",)))


def test_failed_install_reports_cause_and_leaves_no_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("EGP3D_SDK_HOME", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    sdk = orbbec.SDK._replace(requirements=(str(tmp_path / "absent-1.0-py3-none-any.whl"),))
    with pytest.raises(errors.SdkMissing, match=r"Cannot install.*absent"):
        sdk_environment.install_environment(sdk)
    assert sdk_environment.find_environment_python(sdk) is None


@pytest.mark.slow
def test_okulo_environment_loads_pyvidu_from_pythonpath(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EGP3D_SDK_HOME", str(tmp_path / "sdks"))
    assert main(["devices", "--install", "okulo"]) == 0
    assert "Install ViduSdk" in capsys.readouterr().out
    fake_sdk = fake_okulo.FakeVidu(RIGS["okulo"], DEPTH_UNIT_M)
    fake_sdk.push(*make_device_images(0), 0)
    (tmp_path / "pyvidu.py").write_text(
        f"import pickle, sys\nassert sys.version_info[:2] == (3, 12)\n"
        f"sys.modules['pyvidu'] = pickle.loads({pickle.dumps(fake_sdk, 5)!r})"
    )
    repository_root = str(Path(fake_okulo.__file__).parents[2])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), repository_root]))
    assert sdk_environment.find_environment_python(okulo.SDK)
    with egp3d.open_camera("okulo") as camera:
        np.testing.assert_array_equal(camera.read().color, make_device_images(0)[2])
