"""The checkpoint file, from which a killed run resumes."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from harness.storage import add_format_version, strip_format_version, write_atomically

logger = logging.getLogger(__name__)

READ_ERRORS = (
    zipfile.BadZipFile,
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    ValueError,
    OSError,
)


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing to a file, torch reports a full disk as a RuntimeError
    torch.save(add_format_version(state), buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the stored state, or None if the file is missing or damaged."""
    if not path.is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not verify the checksums
            if name := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum of {name}")
        return strip_format_version(torch.load(path, "cpu", weights_only=True), path)
    except READ_ERRORS as error:
        logger.warning("%s is damaged (%s), so training starts again.", path, error)
        return None
