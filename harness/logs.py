"""Destinations for the records of the `harness` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path

_LOGGER = logging.getLogger("harness")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since progress bars replace it to print above them."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not stop a run
            print(self.format(record), file=sys.stderr, flush=True)


def log_to_stderr() -> AbstractContextManager[None]:
    """Return a context in which INFO records are printed as plain lines."""
    return _attach_handler(_StderrHandler())


def log_to_stderr_by_default() -> AbstractContextManager[None]:
    """Return `log_to_stderr()`, unless the application has configured the `harness` logger."""
    has_info_handler = _LOGGER.isEnabledFor(logging.INFO) and _LOGGER.hasHandlers()
    if _LOGGER.level != logging.NOTSET or has_info_handler:
        return nullcontext()
    return log_to_stderr()


def log_to_file(path: Path) -> AbstractContextManager[None]:
    """Return a context in which INFO records are appended to `path`, with timestamps."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return _attach_handler(handler)


@contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    previous_level = _LOGGER.level
    previous_propagate = _LOGGER.propagate
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.propagate = False  # a root handler would repeat each line
    _LOGGER.addHandler(handler)
    try:
        with closing(handler):
            yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.propagate = previous_propagate
        _LOGGER.setLevel(previous_level)
