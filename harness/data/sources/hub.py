"""Datasets on the Hugging Face Hub, and local copies that have a dataset card.

`datasets` only resolves which files belong to a config and its splits. The same readers as for any
local corpus then read them, so no audio decoder of `datasets` is needed.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")

import datasets
import fsspec
import huggingface_hub

from harness.data.options import DataOptions
from harness.data.parallel import log_progress, map_in_threads
from harness.data.sources.arrow import ArrowReader
from harness.data.sources.local import apply_declared_splits, open_directory
from harness.data.sources.source import Source, Table
from harness.errors import InputError, is_full_disk
from harness.storage import compute_hash, write_atomically

datasets.disable_progress_bars()
datasets.config.USE_PARQUET_EXPORT = False  # an export can be partial, and is on another server
datasets.logging.set_verbosity(datasets.logging.CRITICAL)

ARCHIVE_PATTERN = re.compile(r"\.(zip|tar|tgz|tar\.gz)$")
# The data files of these builders include the audio. Those of a CSV dataset only refer to it.
SELF_CONTAINED_BUILDERS = ("audiofolder", "webdataset", "arrow")


class HubParquetReader(ArrowReader):
    """A remote Parquet file. Its rows can refer to audio on the Hub, and nowhere else."""

    def __init__(self, url: str) -> None:
        super().__init__(url, partial(_open_remote_file, url))

    def stream_column(self, name: str) -> Iterator[Any]:
        for cell in super().stream_column(name):
            is_reference = isinstance(cell, dict) and not cell.get("bytes")
            if is_reference and re.fullmatch(r"(zip://[^:]*::)?hf://[^:]*", cell.get("path") or ""):
                with _translate_errors(cell["path"]), fsspec.open(cell["path"]) as file:
                    cell["bytes"] = file.read()
            yield cell


@contextmanager
def _open_remote_file(url: str) -> Iterator[Any]:
    # Without a read-ahead cache, reading the text columns does not fetch the audio beside them.
    file_system = huggingface_hub.HfFileSystem()
    with _translate_errors(url), file_system.open(url, "rb", cache_type="none") as file:
        yield file


def open_hub_dataset(options: DataOptions, download_directory: Path) -> Source:
    """Return the dataset `options.source`. Parquet is streamed, and other files are downloaded."""
    hint = (
        " It is not a local path either. Check the id, data.revision, the network and your login."
    )
    with _translate_errors(options.source, hint):
        # `datasets` silently falls back to any cached revision, so resolve the commit first.
        info = huggingface_hub.dataset_info(options.source, revision=options.revision)
    builder_name, split_urls = _resolve_data_files(options.source, options.config, info.sha)
    split_names = {
        split: [url.partition(f"@{info.sha}/")[2] for url in urls]
        for split, urls in split_urls.items()
    }
    if builder_name == "parquet":
        tables = [
            Table(name, reader.read_rows, split=split, embedded_audio=reader)
            for split, urls in split_urls.items()
            for name, reader in zip(split_names[split], map(HubParquetReader, urls), strict=True)
        ]
        return Source(tables, is_config_applied=True, revision=info.sha)
    names = {sibling.rfilename for sibling in info.siblings or ()}
    if builder_name in SELF_CONTAINED_BUILDERS:
        names = {name for name in names if PurePosixPath(name).stem == "metadata"}
        names = names.union(*split_names.values())
    root = download_directory / f"hub-{compute_hash(options.source, info.sha, options.config)[:16]}"
    download_file = partial(_download_file, options.source, info.sha, root)
    with _translate_errors(options.source):
        downloads = log_progress(map_in_threads(download_file, names), "Downloading", len(names))
        paths = dict(zip(names, downloads, strict=True))
    split_files = {split: [paths[name] for name in own] for split, own in split_names.items()}
    source = apply_declared_splits(open_directory(root, options), split_files)
    return replace(source, is_confined=True, revision=info.sha)


def _download_file(repository: str, commit: str | None, root: Path, name: str) -> Path:
    """Return the local path of a repository's file, or the directory that it was unpacked into."""
    unpacked_path = root / ARCHIVE_PATTERN.sub("-unpacked", name)
    if unpacked_path.is_dir():
        return unpacked_path
    huggingface_hub.hf_hub_download(
        repository, name, repo_type="dataset", revision=commit, local_dir=root
    )
    if unpacked_path != root / name:
        with write_atomically(unpacked_path) as temporary_path:
            unpack_options: dict[str, Any] = {} if name.endswith(".zip") else {"filter": "data"}
            shutil.unpack_archive(root / name, temporary_path, **unpack_options)
        (root / name).unlink()
    return unpacked_path


def open_directory_with_card(root: Path, options: DataOptions) -> Source:
    """Return a local dataset whose README.md declares its configs and splits."""
    _, split_urls = _resolve_data_files(str(root), options.config, None)
    split_files = {split: list(map(Path, urls)) for split, urls in split_urls.items()}
    return apply_declared_splits(open_directory(root, options), split_files)


def _resolve_data_files(
    location: str, config: str | None, commit: str | None
) -> tuple[str, dict[str, list[str]]]:
    """Return the name of the builder that `datasets` selects, and the files of each split."""
    with _translate_errors(location, " A config is selected with data.config."):
        builder = datasets.load_dataset_builder(location, config, revision=commit)
    data_files = builder.config.data_files
    return builder.name, {str(split): list(map(str, urls)) for split, urls in data_files.items()}


@contextmanager
def _translate_errors(location: str, hint: str = "") -> Iterator[None]:
    """Raise `InputError` for the many unrelated exception types that these libraries use."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_full_disk(error):
            raise
        reason = " ".join(str(error).split())[:400].rstrip(".")
        raise InputError(f"Cannot read the corpus {location}: {reason}.{hint}") from error
