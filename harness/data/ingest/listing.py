"""Read a source's tables into one list of utterances, without decoding any audio."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.data.ingest.audio_paths import AudioPathResolver
from harness.data.ingest.rows import read_table
from harness.data.ingest.splits import match_split
from harness.data.ingest.table_names import (
    ALL_CONFIGS,
    NamedTable,
    get_requested_roles,
    select_tables,
    validate_single_config,
)
from harness.data.ingest.utterance import RawUtterance
from harness.data.naming import SPLIT_NAMES, UNDIVIDED_SPLIT, get_split_role
from harness.data.options import DataOptions
from harness.data.sources.source import NotATableError, Source, Table, UnusedInput
from harness.errors import InputError

TableRows = dict[NamedTable, list[RawUtterance]]


@dataclass
class Listing:
    """All rows that were read, and what was not.

    Attributes:
        utterances: One for each row.
        unused: The tables, splits and directories that were not read.
        non_tables: The files and sheets that were not read as lists of clips.
        unread_directories: The directories of the tables in `unused`.
    """

    utterances: list[RawUtterance]
    unused: list[UnusedInput]
    non_tables: list[UnusedInput]
    unread_directories: set[Path]


def list_utterances(source: Source, options: DataOptions, resolver: AudioPathResolver) -> Listing:
    """Read the tables of `source`, and give each row its `source_split`."""
    tables, unread = select_tables(source, options)
    is_divided = len({named.split for named in tables if named.split}) > 1
    results: TableRows = {}
    errors: dict[NamedTable, InputError] = {}

    def read_tables(selected: Iterable[NamedTable]) -> None:
        for named in selected:
            try:
                results[named] = read_table(named, options, resolver, is_divided)
            except InputError as error:
                if not isinstance(error, NotATableError) and not named.table.is_optional:
                    raise
                errors[named] = error

    primary_tables = [named for named in tables if not named.table.is_fallback]
    read_tables(named for named in primary_tables if named.split)
    unnamed_tables = [named for named in primary_tables if not named.split]
    if _find_roles(results) >= SPLIT_NAMES.keys() and not _lacks_split(results, options):
        reason = "the corpus has separate tables for train, dev and test"
        unread |= {n.table: UnusedInput(n.table.name, reason) for n in unnamed_tables}
    else:
        read_tables(unnamed_tables)
    read_tables(_select_fallbacks(tables, results))
    _raise_table_errors(errors, results, options)
    _validate_tables(results, options)
    _label_undivided_rows(results)
    directories = {t.path if t.path.is_dir() else t.path.parent for t in unread if t.path}
    return Listing(
        utterances=[utterance for rows in results.values() for utterance in rows],
        unused=[*source.unused, *dict.fromkeys(unread.values())],
        non_tables=[
            UnusedInput(named.table.name, str(error).replace(f"{source.root}/", ""))
            for named, error in errors.items()
        ],
        unread_directories=directories - {source.root},
    )


def _find_splits(results: TableRows) -> set[str]:
    return {row.source_split for rows in results.values() for row in rows}


def _find_roles(results: TableRows) -> set[str | None]:
    return set(map(get_split_role, _find_splits(results)))


def _lacks_split(results: TableRows, options: DataOptions) -> bool:
    """Whether `data.splits` names a split that `results` does not have."""
    splits = _find_splits(results)
    requested_roles = get_requested_roles(options.splits)
    return not all(match_split(name, role, splits) for name, role in requested_roles.items())


def _select_fallbacks(tables: list[NamedTable], results: TableRows) -> list[NamedTable]:
    """Return the fallback tables whose split no table in `results` provides."""
    splits = _find_splits(results)
    roles = _find_roles(results) - {None}
    return [
        named
        for named in tables
        if named.table.is_fallback and "" not in splits
        if not splits
        or (named.split and named.split not in splits and get_split_role(named.split) not in roles)
    ]


def _raise_table_errors(
    errors: dict[NamedTable, InputError], results: TableRows, options: DataOptions
) -> None:
    """Raise the error of a table that a split depends on, or of the likeliest if none was read."""
    roles = _find_roles(results)
    for named, error in errors.items():
        role = get_split_role(named.split or "")
        is_essential = not role or role not in roles or "metadata" in named.table.name.lower()
        if named.split and is_essential and not named.table.is_optional:
            raise error
    if not results and errors:
        raise errors[
            min(errors, key=lambda n: (n.table.is_optional, "metadata" not in n.table.name))
        ]
    if not results:
        raise InputError(f"{options.source} has no table for the selected config and splits.")


def _validate_tables(results: TableRows, options: DataOptions) -> None:
    """Refuse two versions of one table, and several configs of which none is selected."""
    tables_by_stem: dict[tuple[Path, tuple[str, ...]], Table] = {}
    for table, _, _ in results:
        if table.path and table.path.is_file():
            other = tables_by_stem.setdefault((table.path.parent, table.name_parts), table)
            if other.path and other.path.suffix != table.path.suffix:
                raise InputError(
                    f"{other.name} and {table.name} both list the same split. Give one table as "
                    "data.source, or remove the other."
                )
    if options.config != ALL_CONFIGS:
        validate_single_config(
            {
                (row.source_split, named.config)
                for named, rows in results.items()
                for row in rows
                if row.source_split
            }
        )
    utterances = (row for rows in results.values() for row in rows)
    if options.speaker_pattern and not any(
        re.search(options.speaker_pattern, path)
        for row in utterances
        for path in (row.path, row.file)
    ):
        raise InputError(f"data.speaker_pattern {options.speaker_pattern} matches no audio path.")


def _label_undivided_rows(results: TableRows) -> None:
    """Give rows without a split their table's name, or `UNDIVIDED_SPLIT` if no row has a split."""
    has_splits = any(row.source_split for rows in results.values() for row in rows)
    for named, rows in results.items():
        table_splits = [row.source_split for row in rows if row.source_split]
        for row in rows:
            if not row.source_split:
                row.source_split = named.label if has_splits else UNDIVIDED_SPLIT
                if table_splits:  # a missing file has no directory to name its split
                    row.unused_reason = row.unused_reason or f"{row.path}: {row.skip_reason}"
