"""The child side of `DriverProcess`. It runs on the SDK's interpreter, which may be Python 3.12.

Protocol: a request is a pickled (method, arguments) on stdin. The reply is pickled into the reply file, and its
length in bytes is then written to stdout. The parent reads a frame from that file with one system call; reading it
from a pipe would take about a hundred, and each one would wait for the parent's GIL.
"""

import faulthandler
import os
import pickle
import signal
import struct
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from egp3d.drivers.driver import Driver, Image
from egp3d.drivers.errors import Unplugged
from egp3d.errors import Egp3dError

REPLY_LENGTH = struct.Struct("<Q")
MAX_BACKLOG_S = 1.0  # a reader that falls further behind resumes at the newest frame
POLL_TIMEOUT_S = 5.0
_MAX_BATCH_SIZE = 8


class PollResult(NamedTuple):
    """What one `Driver.poll` call returned or raised."""

    host_time_s: float
    value: list[Image] | Exception

    def is_stale(self) -> bool:
        return time.time() - self.host_time_s > MAX_BACKLOG_S


class _Prefetcher:
    """Polls a driver on a thread, so that the SDK's short queue does not overflow while the parent is busy."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._condition = threading.Condition()
        self._results: deque[PollResult] = deque()
        self._overflowed = False
        self._stopped = False
        self._poll_start_s = time.monotonic()
        self._thread: threading.Thread | None = None

    def take_batch(self, timeout_s: float) -> list[PollResult]:
        """Return the oldest results, or an empty list after `timeout_s`."""
        with self._condition:
            if self._thread is None and not self._results:
                self._poll_start_s = time.monotonic()
                self._thread = threading.Thread(target=self._poll_until_error, daemon=True)
                self._thread.start()
            self._condition.wait_for(lambda: self._results, timeout_s)
            if not self._results and time.monotonic() - self._poll_start_s > POLL_TIMEOUT_S:
                raise Unplugged("No frames: the camera's SDK stopped answering. It is being started again.")
            self._overflowed = False
            return [self._results.popleft() for _ in range(min(len(self._results), _MAX_BATCH_SIZE))]

    def stop(self) -> None:
        self._stopped = True
        if thread := self._thread:
            thread.join()

    def _poll_until_error(self) -> None:
        while not self._stopped:
            self._poll_start_s = time.monotonic()
            try:
                images = self._driver.poll(0.1)
            except Exception as error:
                with self._condition:
                    self._append(_make_portable(error))
                    self._thread = None
                return
            if images:
                with self._condition:
                    self._append(images)

    def _append(self, value: list[Image] | Exception) -> None:
        if self._results and self._results[0].is_stale():
            self._overflowed = True
        while self._overflowed and len(self._results) > 1:  # two results remain: depth and color may come separately
            self._results.popleft()
        self._results.append(PollResult(time.time(), value))
        self._condition.notify()


class _Server:
    """Holds one driver, and dispatches requests to it."""

    def __init__(self) -> None:
        self._driver: Any = None
        self._prefetcher: _Prefetcher | None = None

    def handle_request(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "call_function":
            return arguments[0](*arguments[1:])
        if method == "open":
            self._driver = arguments[0](*arguments[1:])
            return self._driver.device
        if method == "poll":
            self._prefetcher = self._prefetcher or _Prefetcher(self._driver)
            return self._prefetcher.take_batch(*arguments)
        if method == "close" and self._prefetcher:
            self._prefetcher.stop()
        return getattr(self._driver, method)(*arguments)


def _make_portable(error: Exception) -> Exception:
    """Return an exception that the parent can unpickle without the SDK. An SDK's traceback goes to the log."""
    if isinstance(error, Egp3dError):
        return error
    traceback.print_exception(error)
    return RuntimeError(str(error))


def serve_requests(reply_path: str) -> None:
    """Answer requests until stdin closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop, so a recording ends cleanly
    faulthandler.enable()
    length_stream = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # SDKs print to stdout
    server = _Server()
    with Path(reply_path).open("r+b") as reply_file, suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = server.handle_request(method, arguments)
            except Exception as error:
                reply = _make_portable(error)
            reply_file.seek(0)
            pickle.dump(reply, reply_file, protocol=5)
            reply_file.flush()
            length_stream.write(REPLY_LENGTH.pack(reply_file.tell()))
    with suppress(OSError):
        Path(reply_path).unlink()  # the parent was killed, and cannot remove it
    os._exit(0)  # an SDK's destructors can hang
