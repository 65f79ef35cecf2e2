"""Find the tables of every format in a local directory or file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.data.audio import AUDIO_SUFFIXES
from harness.data.options import DataOptions
from harness.data.sources.arrow import ARROW_SUFFIXES, open_arrow_files
from harness.data.sources.files import is_audio_file, list_files
from harness.data.sources.kaldi import find_kaldi_tables
from harness.data.sources.lhotse import find_lhotse_tables, get_recordings_path
from harness.data.sources.librispeech import TRANSCRIPT_SUFFIX, find_librispeech_tables
from harness.data.sources.sidecars import create_sidecar_tables, find_sidecars
from harness.data.sources.source import Source, Table, UnusedInput
from harness.data.sources.tables import TABLE_SUFFIXES, open_table_file
from harness.errors import InputError

UNSUPPORTED_SUFFIXES = (".gz", ".tgz", ".tar", ".zip", ".7z", ".xls", ".ods", ".numbers")
UNSUPPORTED_REASON = (
    "archives and this spreadsheet format are not read; unpack it, or save it as CSV or .xlsx"
)
DATASETS_FILES = ("dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json")
DOCUMENTATION_STEMS = ("readme", "license", "licence", "speakers", "chapters", "books")


def list_input_files(path: Path) -> list[Path]:
    """Return the files that can affect what `open_file` or `open_directory` reads at `path`."""
    if path.is_file():
        return (
            list_files(path.parent) if path.name == "wav.scp" else [path, get_recordings_path(path)]
        )
    suffixes = (*AUDIO_SUFFIXES, *TABLE_SUFFIXES, *ARROW_SUFFIXES, ".lab", ".scp", "readme.md")
    return [
        file for file in list_files(path) if not file.suffix or file.name.lower().endswith(suffixes)
    ]


def open_file(path: Path, options: DataOptions) -> Source:
    """Return the source that consists of the table `path` alone."""
    root = path.parent
    name = path.name.lower()
    if name.endswith(ARROW_SUFFIXES):
        return Source(open_arrow_files([path], root), root)
    if tables := find_lhotse_tables([path], root) or find_kaldi_tables([path], root):
        return Source(tables, root)
    if is_audio_file(path) or _is_unsupported(path):
        raise InputError(
            f"{path} is not a table that can be read. Give an unpacked directory, or a table of "
            "transcripts saved as CSV, TSV, JSON lines or .xlsx."
        )
    return Source(open_table_file(path, root, options), root)


def open_directory(root: Path, options: DataOptions) -> Source:
    """Return the source that consists of every table under `root`."""
    files = list_files(root)
    sidecars = find_sidecars(files)
    lhotse_tables = find_lhotse_tables(files, root)
    kaldi_tables = find_kaldi_tables(files, root)
    claimed_paths = {path for paths in sidecars.values() for path in paths}
    for table in lhotse_tables:
        assert table.path
        claimed_paths |= {table.path, get_recordings_path(table.path)}
    candidates = [
        path
        for path in files
        if path not in sidecars and path not in claimed_paths and not _is_auxiliary(path)
    ]
    arrow_paths = [path for path in candidates if path.name.lower().endswith(ARROW_SUFFIXES)]
    tables = [
        *kaldi_tables,
        *lhotse_tables,
        *find_librispeech_tables(files, root),
        *open_arrow_files(arrow_paths, root),
        *create_sidecar_tables(sidecars, root),
    ]
    for path in candidates:
        if path.name.lower().endswith(TABLE_SUFFIXES):
            file_tables = open_table_file(path, root, options)
            # Recipes keep logs, statistics and further manifests beside their data.
            is_optional = bool(kaldi_tables or lhotse_tables)
            tables += [replace(t, is_optional=t.is_optional or is_optional) for t in file_tables]
    unused = [
        UnusedInput(path.relative_to(root).as_posix(), UNSUPPORTED_REASON)
        for path in candidates
        if _is_unsupported(path)
    ]
    if not tables:
        hint = f" It has {unused[0].name}, but {unused[0].reason}." if unused else ""
        raise InputError(
            f"{root} has no list of transcripts.{hint} Add a CSV or .xlsx table with the columns "
            "file_name and text, or see docs/corpus.md for the other formats."
        )
    return Source(tables, root, list(sidecars), unused)


def _is_unsupported(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(UNSUPPORTED_SUFFIXES) and not name.endswith(TABLE_SUFFIXES)


def _is_auxiliary(path: Path) -> bool:
    """Whether `path` belongs to another format's layout or documents the corpus."""
    is_documentation = path.suffix.lower() == ".txt" and path.stem.lower() in DOCUMENTATION_STEMS
    return is_documentation or path.name in DATASETS_FILES or path.name.endswith(TRANSCRIPT_SUFFIX)


def apply_declared_splits(source: Source, split_files: Mapping[str, list[Path]]) -> Source:
    """Keep the tables that a dataset card lists, and assign them to its splits.

    Args:
        source: The result of `open_directory`.
        split_files: The data files of each split of the selected config. A directory stands for
            all tables in it.
    """
    splits_by_path = defaultdict(set)
    for split, paths in split_files.items():
        for path in paths:
            splits_by_path[path].add(split)
    tables: list[Table] = []
    unused = list(source.unused)
    for table in source.tables:
        assert table.path
        splits = set().union(
            *(splits_by_path.get(p, ()) for p in (table.path, *table.path.parents))
        )
        if not splits:  # a card can list audio files without their metadata table
            directory = table.path if table.path.is_dir() else table.path.parent
            splits = {
                split
                for split, paths in split_files.items()
                if any(is_audio_file(path) and path.is_relative_to(directory) for path in paths)
            }
        if not splits:
            unused.append(UnusedInput(table.name, "the dataset card's config does not list it"))
        # `datasets` calls an undivided dataset "train".
        elif len(splits) == 1 and list(split_files) != ["train"]:
            tables.append(replace(table, split=splits.pop()))
        else:
            tables.append(table)
    return replace(source, tables=tables, unused=unused, is_config_applied=True)
