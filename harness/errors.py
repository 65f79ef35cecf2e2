"""The error type for bad input, and helpers that format error messages."""

import difflib
import errno
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

FULL_DISK_MESSAGE = (
    "The disk is full. Finished work is kept: free some space and run the same command."
)
MAX_MESSAGE_LENGTH = 300


class InputError(Exception):
    """An error that the user can fix. The message names the cause and the next step."""


def require_supported_platform() -> None:
    """Raise InputError on Windows, which lacks the fork server and the POSIX file semantics."""
    if sys.platform == "win32":
        raise InputError("The harness needs Linux or macOS. On Windows, run it inside WSL 2.")


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `word`, or else all `choices`."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(word.lower(), choices_by_lowercase, n=1):
        return f"Did you mean {choices_by_lowercase[matches[0]]}?"
    return f"Choose from: {', '.join(choices_by_lowercase.values())}."


def is_full_disk(error: BaseException) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_user_file(file: str) -> bool:
    """Return whether `file` is outside the harness, Python and the installed libraries."""
    path = Path(file)
    system_directories = [
        str(Path(__file__).parent),
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("scripts"),
    ]
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    is_system = any(map(path.is_relative_to, system_directories))
    return path.is_file() and not is_installed and not is_system


def format_error_with_location(error: BaseException) -> str:
    """Format `error` on one line, with the innermost traceback frame in the user's code."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)
    ]
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    message = " ".join(str(error).split())[:MAX_MESSAGE_LENGTH].rstrip(".")
    return f"{type(error).__name__}: {message}{location}"
