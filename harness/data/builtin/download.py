"""Download a built-in corpus's archive."""

import http.client
import logging
import math
import urllib.request
from functools import partial
from pathlib import Path

from harness.data.parallel import log_progress
from harness.errors import InputError, is_full_disk
from harness.storage import write_atomically

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1_000_000


def download_file(url: str, path: Path) -> Path:
    """Download `url` to `path` unless it is there already, and return `path`."""
    if path.is_file():
        return path
    logger.info(f"Downloading {url}")
    try:
        with (
            write_atomically(path) as temporary_path,
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            temporary_path.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length", 0))
            chunks = iter(partial(response.read, CHUNK_BYTES), b"")
            chunk_count = math.ceil(size / CHUNK_BYTES)
            file.writelines(log_progress(chunks, "Downloaded MB", chunk_count) if size else chunks)
            if file.tell() < size:
                raise ConnectionError(f"received {file.tell():,} of {size:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        if is_full_disk(error):
            raise
        raise InputError(
            f"Cannot download {url} ({error}). Run the command again, or fetch the file elsewhere "
            "and set data.archive."
        ) from None
    return path
