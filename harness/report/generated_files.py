"""Replace the generated files of a directory without losing a user's files or edits."""

import hashlib
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path

from harness.storage import write_text

MANIFEST_FILE = ".generated"  # a line for each file: its name and the hash of its content

logger = logging.getLogger(__name__)


def replace_generated_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` into `directory`, and delete the files of an earlier call that are obsolete.

    A file is overwritten or deleted only if its hash is in the manifest. Any other file that has
    one of the names in `files` is renamed first.

    Args:
        directory: The output directory, which is created if needed.
        files: The content for each file name.
    """
    directory.mkdir(exist_ok=True)
    manifest = _read_manifest(directory / MANIFEST_FILE)
    for path in sorted(directory.iterdir()):
        if path.name not in manifest and path.name not in files:
            continue
        content = path.read_bytes() if path.is_file() else None
        if content is not None and content == files.get(path.name):
            continue
        if content is not None and manifest.get(path.name) in ("", _compute_hash(content)):
            path.unlink()
        elif path.name in files:
            _rename_user_file(path)
    for name, content in files.items():
        if not (directory / name).exists():
            (directory / name).write_bytes(content)
    lines = [f"{name} {_compute_hash(content)}\n" for name, content in files.items()]
    write_text(directory / MANIFEST_FILE, "".join(lines))


def _read_manifest(path: Path) -> dict[str, str]:
    """Return the hash of each generated file, or "" where version 0.2 recorded only the name."""
    lines = path.read_text().splitlines() if path.is_file() else []
    return {name: file_hash for name, _, file_hash in (line.partition(" ") for line in lines)}


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _rename_user_file(path: Path) -> None:
    paths = (path.with_stem(f"{path.stem}.saved-{index}") for index in itertools.count(1))
    new_path = next(other for other in paths if not other.exists())
    path.rename(new_path)
    logger.warning("%s was edited or not generated, so it is kept as %s.", path, new_path.name)
