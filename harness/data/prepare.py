"""The corpus cache.

A prepared corpus is stored under a hash of its content, so a source that moves keeps its features
and word times. A lookup file maps a source and its settings to that directory, and is valid while
the source's files have the same paths, sizes, and modification and change times.
"""

import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.data.build import build_corpus
from harness.data.corpus import INFO_FILE, Corpus
from harness.data.ingest.audio_paths import AudioPathResolver
from harness.data.options import DataOptions
from harness.data.sources.locate import SourceLocation, locate_source
from harness.errors import InputError
from harness.storage import compute_hash, read_json, write_json

logger = logging.getLogger(__name__)

PREPARATION_REVISION = 2  # raise it when a change of code reads the same source differently
LOOKUP_DIRECTORY = "sources"
DOWNLOAD_DIRECTORY = "downloads"
STAGING_DIRECTORY = ".staging"


def prepare_corpus(options: DataOptions, cache_directory: Path) -> Corpus:
    """Return the corpus from the cache. Read it first if it is new, changed or damaged there."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    location = locate_source(options, cache_directory / DOWNLOAD_DIRECTORY)
    settings = options.model_dump(exclude={"source", "name", "archive", "train_hours"})
    key = compute_hash(location.identity, settings, PREPARATION_REVISION)
    lookup_path = cache_directory / LOOKUP_DIRECTORY / f"{key[:16]}.json"
    source_state = _hash_file_states(location.files)
    with FileLock(cache_directory / ".lock"):
        with suppress(InputError, KeyError):  # no lookup file, or a damaged one
            lookup = read_json(lookup_path)
            corpus = Corpus(cache_directory / lookup["directory"])
            states = [source_state, _hash_file_states(lookup["dependencies"])]
            if lookup["states"] == states and _is_intact(corpus):
                return corpus
        logger.info(f"Preparing {options.label}")
        corpus, dependencies = _store_corpus(location, options, cache_directory)
        lookup = {
            "directory": corpus.directory.name,
            "dependencies": dependencies,
            "states": [source_state, _hash_file_states(dependencies)],
        }
        write_json(lookup_path, lookup)
    return corpus


def _hash_file_states(paths: Iterable[Path | str]) -> str:
    """Hash the files' status. An archive can preserve modification times, but not change times."""
    states: list[Any] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            states.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except (OSError, ValueError):
            states.append(str(path))
    return compute_hash(states)


def _is_intact(corpus: Corpus) -> bool:
    try:
        return not corpus.index.empty and all(
            (corpus.directory / name).stat().st_size == size
            for name, size in corpus.info["file_sizes"].items()
        )
    except (InputError, OSError, ValueError, KeyError):
        return False


def _store_corpus(
    location: SourceLocation, options: DataOptions, cache_directory: Path
) -> tuple[Corpus, list[str]]:
    """Return the prepared corpus, and the audio paths that `location.files` does not cover."""
    source = location.open_source()
    resolver = AudioPathResolver(source)
    staging_directory = cache_directory / STAGING_DIRECTORY
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        info = build_corpus(source, options, resolver, staging_directory)
        directory = cache_directory / compute_hash(info, PREPARATION_REVISION)[:16]
        if not _is_intact(Corpus(directory)):
            _commit_files(staging_directory, directory, info)
    finally:
        shutil.rmtree(staging_directory)
    dependencies = resolver.dependencies - set(map(str, location.files))
    return Corpus(directory), sorted(dependencies) if location.is_local else []


def _commit_files(staging_directory: Path, directory: Path, info: dict[str, Any]) -> None:
    """Move the files into `directory`, beside any derived files. `INFO_FILE` marks completion."""
    directory.mkdir(exist_ok=True)
    (directory / INFO_FILE).unlink(missing_ok=True)
    file_sizes = {}
    for path in sorted(staging_directory.iterdir()):
        file_sizes[path.name] = path.stat().st_size
        with path.open("rb") as file:
            os.fsync(file.fileno())
        path.replace(directory / path.name)
    write_json(directory / INFO_FILE, info | {"file_sizes": file_sizes})
