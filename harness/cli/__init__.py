"""The `harness` command."""

import signal
import sys
from typing import NoReturn

from harness.errors import FULL_DISK_MESSAGE, InputError, is_full_disk, require_supported_platform
from harness.logs import log_to_stderr


def main() -> None:
    """Run the command in `sys.argv`, and convert expected errors to a message and a status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_supported_platform()
        from harness.cli.commands import app

        with log_to_stderr():
            app()
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        _exit_with_error(str(error), 2)
    except OSError as error:
        if is_full_disk(error):
            _exit_with_error(FULL_DISK_MESSAGE, 1)
        if error.filename is None:
            raise
        _exit_with_error(f"Cannot use {error.filename}: {error.strerror}.", 2)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
