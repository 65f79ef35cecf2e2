"""Stream the lines of an ARPA file or a text corpus, which may be compressed."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from harness.errors import InputError

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_KENLM_SIGNATURE = b"mmap lm "


def read_byte_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines of a plain, gzip, bzip2 or xz file, without a byte order mark."""
    try:
        with _open_decompressed(path) as file:
            yield file.readline().removeprefix(codecs.BOM_UTF8)
            yield from file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from None


def read_text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, which may be compressed."""
    for line_number, line in enumerate(read_byte_lines(path), start=1):
        try:
            yield from line.decode().splitlines()
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path}, line {line_number}: not UTF-8 text ({error.reason}). Save it as UTF-8."
            ) from None


def _open_decompressed(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        header = file.read(len(_KENLM_SIGNATURE))
    if header == _KENLM_SIGNATURE:
        raise InputError(f"{path} is a KenLM binary. Give the ARPA file that it was built from.")
    openers = (opener for signature, opener in _OPENERS.items() if header.startswith(signature))
    return next(openers, open)(path, "rb")
