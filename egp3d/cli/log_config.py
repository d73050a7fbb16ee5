"""Logging for the command line. The library adds no handlers, so Python prints only its warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_VERBOSE_FORMAT = "%(asctime)s %(levelname)s %(name)s [%(threadName)s] %(message)s"


@contextmanager
def log_to_stderr(verbose: bool) -> Iterator[None]:
    """Print the package's warnings on standard error; if `verbose`, every record, with its time and origin."""
    logger = logging.getLogger("egp3d")
    previous_level = logger.level
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_VERBOSE_FORMAT if verbose else "Warning: %(message)s"))
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
