"""Runs a driver in a child process, where an SDK that holds the GIL, hangs or crashes cannot stop the application.

The child uses the SDK's own environment if it has one. `driver_server` describes the protocol.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from platformdirs import user_log_path

import egp3d
from egp3d.drivers import driver_server
from egp3d.drivers.driver import Driver, Image, Sdk
from egp3d.drivers.driver_server import POLL_TIMEOUT_S, REPLY_LENGTH, PollResult
from egp3d.drivers.errors import SdkError, Unplugged
from egp3d.drivers.sdk_environment import find_environment_python

logger = logging.getLogger(__name__)

_CALL_TIMEOUTS_S = {"poll": POLL_TIMEOUT_S, "close": 1.0}
_DEFAULT_CALL_TIMEOUT_S = 30.0
_MAX_LOG_BYTES = 1_000_000
_CREATE_NEW_PROCESS_GROUP = 0x200  # `subprocess` defines it only on Windows

# Only egp3d is imported from its parent directory, which may be the site-packages of another Python version.
_BOOTSTRAP_CODE = (
    "import sys; sys.path.append(sys.argv[1]); import egp3d; sys.path.pop(); "
    f"from {driver_server.__name__} import serve_requests; serve_requests(sys.argv[2])"
)


def get_log_path(sdk: Sdk) -> Path:
    """Return the file that receives the child's stdout and stderr."""
    home = os.environ.get("EGP3D_HOME")
    directory = Path(home, "logs") if home else user_log_path("egp3d", appauthor=False)
    return directory / f"{sdk.vendor.lower()}-sdk.log"


class DriverProcess:
    """A child process that runs one SDK."""

    def __init__(self, sdk: Sdk) -> None:
        self.log_path = get_log_path(sdk)
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        python = find_environment_python(sdk)
        environment = os.environ.copy()
        if python is None:
            environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        descriptor, self._reply_path = tempfile.mkstemp(prefix="egp3d-reply-")
        self._reply_file = os.fdopen(descriptor, "rb", buffering=0)
        package_parent = str(Path(egp3d.__file__).parents[1])
        with self.log_path.open("ab") as log_file:
            if log_file.tell() > _MAX_LOG_BYTES:
                log_file.truncate(0)
            self._child = subprocess.Popen(
                [python or sys.executable, "-P", "-u", "-c", _BOOTSTRAP_CODE, package_parent, self._reply_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment,
                # Both options keep the terminal's Ctrl+C from the child; Windows ignores the first.
                start_new_session=True,
                creationflags=_CREATE_NEW_PROCESS_GROUP if sys.platform == "win32" else 0,
            )
        logger.debug("%s SDK: process %d on %s, log %s", sdk.vendor, self._child.pid, python, self.log_path)

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the child's driver. A child that exceeds the method's timeout is killed."""
        try:
            reply = self._exchange(method, arguments)
        except (EOFError, OSError) as error:
            logger.info("SDK process %d ended during %s", self._child.pid, method)
            raise Unplugged(
                f"No frames: the camera's SDK stopped answering. It is being started again. Its log is {self.log_path}."
            ) from error
        return self.raise_if_error(reply)

    def raise_if_error(self, reply: Any) -> Any:
        """Return `reply`, or raise it if it is an exception. An SDK's own error gets the log's path."""
        if type(reply) is RuntimeError:
            raise SdkError(str(reply), self.log_path)
        if isinstance(reply, Exception):
            raise reply
        return reply

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        """Kill the child. Safe from any thread: a call in progress fails."""
        self._child.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._child:  # closes the pipes, and waits
            pass
        self._reply_file.close()
        with suppress(OSError):
            Path(self._reply_path).unlink()

    def _exchange(self, method: str, arguments: tuple[object, ...]) -> Any:
        assert self._child.stdin and self._child.stdout
        watchdog = threading.Timer(_CALL_TIMEOUTS_S.get(method, _DEFAULT_CALL_TIMEOUT_S), self.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((method, arguments), self._child.stdin, protocol=5)
            self._child.stdin.flush()
            header = self._child.stdout.read(REPLY_LENGTH.size)
            if len(header) < REPLY_LENGTH.size:
                raise EOFError
        except BaseException:
            self.kill()  # after an interrupted call, the next one would receive this reply
            raise
        finally:
            watchdog.cancel()
        self._reply_file.seek(0)
        return pickle.loads(self._reply_file.read(*REPLY_LENGTH.unpack(header)))


class _DriverProxy:
    """Forwards every method call to a driver in its own `DriverProcess`."""

    def __init__(self, driver_class: type[Driver], serial: str | None) -> None:
        self._process = DriverProcess(driver_class.sdk)
        self._poll_results: deque[PollResult] = deque()
        try:
            self.device = self._process.call("open", driver_class, serial)
        except BaseException:
            self._process.close()
            raise

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._process.call, method)

    def poll(self, timeout_s: float) -> list[Image]:
        while self._poll_results and self._poll_results[0].is_stale():
            self._poll_results.popleft()
        if not self._poll_results:
            self._poll_results.extend(self._process.call("poll", timeout_s))
        if not self._poll_results:
            return []
        return cast(list[Image], self._process.raise_if_error(self._poll_results.popleft().value))

    def close(self) -> None:
        try:
            self._process.call("close")
        finally:
            self._process.close()


def open_isolated(driver_class: type[Driver], serial: str | None) -> Driver:
    """Open a device in a child process, and return a proxy for its driver."""
    return cast(Driver, _DriverProxy(driver_class, serial))
