"""Atomic file writes, format versions, checksums and the workdir lock."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.errors import InputError

FORMAT_VERSION = 2
MAX_CHECKSUM_BYTES = 2**28  # a larger derived file is verified by its size alone


class WorkdirLockedError(InputError):
    """Another process holds the lock of the workdir."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    The temporary name is fixed, so the next writer removes what a killed one left. The caller must
    hold the lock of the parent directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{path.name}")
    remove_path(temporary_path)
    try:
        yield temporary_path
        for file in temporary_path.rglob("*") if temporary_path.is_dir() else [temporary_path]:
            _flush_to_disk(file)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Delete a file, symbolic link or directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_workdir(workdir: Path) -> None:
    """Create `workdir`/runs, or raise InputError if that is not possible."""
    try:
        (workdir / "runs").mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"Cannot write in {workdir}: {error.strerror}. Choose another directory with --workdir."
        ) from None


@contextmanager
def lock_workdir(workdir: Path) -> Iterator[None]:
    """Hold the exclusive lock of `workdir`. The system releases it if the process is killed."""
    require_workdir(workdir)
    try:
        lock = FileLock(workdir / "runs" / ".lock").acquire(timeout=0.5)
    except Timeout:
        raise WorkdirLockedError(
            f"Another run is using {workdir}. Wait for it, or choose another directory with "
            "--workdir."
        ) from None
    with lock:
        yield


def is_locked(lock_path: Path) -> bool:
    """Return whether a process holds the file lock `lock_path`. This creates no file."""
    import fcntl  # at module level it would preempt the message for Windows

    try:
        with lock_path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def compute_disk_usage(path: Path) -> int:
    """Return the total size in bytes of the file or directory `path`, or 0 if it is missing."""
    files = [path, *(Path(parent, name) for parent, _, names in os.walk(path) for name in names)]
    total = 0
    for file in files:
        with suppress(FileNotFoundError):  # a running trial may have replaced it
            total += 0 if file.is_dir() else file.lstat().st_size
    return total


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark, or raise InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text ({error.reason}). If it is the file that you meant, save "
            "it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def add_format_version(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return `content` with the current `format_version`."""
    return {"format_version": FORMAT_VERSION, **content}


def strip_format_version(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return `content` without `format_version`. `path` names the file if that is unsupported."""
    version = content.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade the harness to open it."
        )
    return {name: value for name, value in content.items() if name != "format_version"}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically, with the current format version."""
    write_text(path, json.dumps(add_format_version(content), indent=1, ensure_ascii=False) + "\n")


def read_versioned_json(path: Path) -> tuple[dict[str, Any], int]:
    """Return the content of a file from `write_json`, and its format version."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it or delete it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: expected a JSON object. Restore it or delete it.")
    return strip_format_version(content, path), content["format_version"]


def read_json(path: Path) -> dict[str, Any]:
    """Return the content of a file from `write_json`, without any migration."""
    return read_versioned_json(path)[0]


def list_files(path: Path) -> list[Path]:
    """Return `path` itself, or for a directory the files below it that are not hidden."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 of a file, or a hash of the names and contents in a directory."""
    if path.is_dir():
        return compute_hash(
            {str(file.relative_to(path)): compute_file_hash(file) for file in list_files(path)}
        )
    try:
        status = path.stat()
        return _hash_file_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


@cache
def _hash_file_version(path: Path, *cache_key: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_hash(*parts: Any) -> str:
    """Return a stable hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def write_checksum(path: Path, revision: Any = None) -> None:
    """Record the checksum of the derived file or directory `path`, in a hidden file beside it.

    `revision` is any JSON value that identifies the code that built it.
    """
    write_text(get_checksum_path(path), _compute_checksum(path, revision))


def verify_checksum(path: Path, revision: Any = None) -> bool:
    """Return whether `path` exists as `write_checksum` recorded it, with the same `revision`."""
    try:
        return get_checksum_path(path).read_bytes() == _compute_checksum(path, revision).encode()
    except (OSError, InputError):
        return False


def get_checksum_path(path: Path) -> Path:
    """Return the file in which `write_checksum` records `path`."""
    return path.with_name(f".{path.name}.checksum")


def _compute_checksum(path: Path, revision: Any) -> str:
    sizes = {file: file.stat().st_size for file in list_files(path)}
    checksums = {
        str(file.relative_to(path)): size if size > MAX_CHECKSUM_BYTES else compute_file_hash(file)
        for file, size in sizes.items()
    }
    return compute_hash(checksums, revision)
