"""Turn the rows of one table into utterances."""

import re
import unicodedata
from pathlib import PurePosixPath

from harness.data.audio import AudioDecodeError
from harness.data.ingest.audio_paths import AudioPathResolver
from harness.data.ingest.columns import Columns, find_columns, format_cell, read_split_values
from harness.data.ingest.segment_columns import SegmentColumns, find_segment_columns
from harness.data.ingest.table_names import (
    NamedTable,
    find_split_part,
    get_requested_roles,
)
from harness.data.ingest.utterance import RawUtterance, StreamedCell
from harness.data.naming import get_split_role, is_plain_split_name
from harness.data.options import DataOptions
from harness.data.segments import Segment
from harness.data.sources import source as row_keys
from harness.data.sources.source import NotATableError, Row, Table
from harness.errors import InputError


def read_table(
    named: NamedTable, options: DataOptions, resolver: AudioPathResolver, is_divided: bool
) -> list[RawUtterance]:
    """Return an utterance for each row. Its `source_split` is "" if nothing names one.

    `is_divided` says whether the corpus has separate tables for its splits.
    """
    table = named.table
    rows = table.read_rows()
    if not rows:
        raise NotATableError(f"{table.name} has no rows.")
    columns = find_columns(table, rows, options)
    segment_columns = find_segment_columns(table.name, rows, columns.others, options)
    utterances = [
        _create_utterance(table, index, row, columns, segment_columns, resolver)
        for index, row in enumerate(rows)
    ]
    if options.speaker_pattern:
        for utterance in utterances:
            _apply_speaker_pattern(utterance, options.speaker_pattern)
    requested_roles = get_requested_roles(options.splits)
    is_divided = is_divided or get_split_role(named.split or "") in ("dev", "test")
    values = read_split_values(table, rows, columns, options, requested_roles, is_divided)
    _assign_source_splits(named, utterances, values, requested_roles)
    return utterances


def _assign_source_splits(
    named: NamedTable,
    utterances: list[RawUtterance],
    values: list[str] | None,
    requested_roles: dict[str, str],
) -> None:
    """Take each split from the split column's `values`, the table's name, or the audio's path."""
    for index, utterance in enumerate(utterances):
        if values and values[index]:
            utterance.source_split = _combine_splits(named, values[index])
        elif named.split:
            utterance.source_split = named.split
        elif not values and not PurePosixPath(utterance.file).is_absolute():
            directories = utterance.file.split("/")[:-1]
            split_index = find_split_part(directories, requested_roles)
            utterance.source_split = "" if split_index is None else directories[split_index]
    unassigned = [row for row in utterances if not row.source_split and row.is_usable]
    if unassigned and any(row.source_split for row in utterances):
        raise InputError(
            f"{named.table.name}: {unassigned[0].path or 'a row'} belongs to no split, though "
            "other rows do. Give every row a split."
        )


def _create_utterance(
    table: Table,
    row_index: int,
    row: Row,
    columns: Columns,
    segment_columns: SegmentColumns,
    resolver: AudioPathResolver,
) -> RawUtterance:
    cell = row.get(columns.audio)
    path = format_cell(cell.get("path") if isinstance(cell, dict) else cell).replace("\\", "/")
    utterance = RawUtterance(
        table=table,
        audio=cell,
        path=path,
        file=path,
        id=format_cell(row.get(columns.id or "")),
        raw_text=format_cell(row.get(columns.text)),
        speaker=format_cell(row.get(columns.speaker or "")),
        source_split="",
        segment=Segment(),
        has_both_bounds=segment_columns.has_both_bounds,
        segment_column_names=segment_columns.names,
        original_id=row.get(row_keys.ORIGINAL_ID_COLUMN, ""),
        sample_rate=format_cell(row.get(columns.sample_rate or "")),
        word_starts=row.get("word_starts"),
        word_ends=row.get("word_ends"),
        metadata={
            name: unicodedata.normalize("NFC", format_cell(row.get(name)))
            for name in columns.others
        },
        skip_reason=row.get(row_keys.ERROR_COLUMN, ""),
        unused_reason=row.get(row_keys.UNUSED_COLUMN, ""),
    )
    try:
        if table.embedded_audio and isinstance(cell, dict):
            utterance.audio = StreamedCell(columns.audio, row_index)
        elif not has_inline_audio(cell):
            utterance.audio = resolver.resolve_path(path, table)
            utterance.file = resolver.format_relative_path(utterance.audio) or path
        utterance.segment = segment_columns.read_segment(row)
    except AudioDecodeError as error:
        utterance.skip_reason = utterance.skip_reason or str(error)
    return utterance


def has_inline_audio(cell: object) -> bool:
    """Whether an audio cell has encoded bytes or samples, as opposed to a path alone."""
    if isinstance(cell, dict):
        return isinstance(cell.get("bytes"), bytes) or cell.get("array") is not None
    return not isinstance(cell, str) and hasattr(cell, "__len__")


def _apply_speaker_pattern(utterance: RawUtterance, pattern: str) -> None:
    is_absolute = utterance.path.startswith("/")
    paths = (utterance.file, utterance.path) if is_absolute else (utterance.path, utterance.file)
    if match := re.search(pattern, paths[0]) or re.search(pattern, paths[1]):
        utterance.speaker = match[match.lastindex or 0]


def _combine_splits(named: NamedTable, value: str) -> str:
    """Return the split of a row whose split column has `value`, in a table with its own split."""
    table_role = get_split_role(named.split or "")
    role = get_split_role(value)
    if table_role in ("dev", "test") and role == "train":
        raise InputError(
            f"{named.table.name} is named as the {table_role} split, but its split column has the "
            f"value '{value}'. Rename the table, or set data.split_column=false."
        )
    is_same = named.split and role == table_role and is_plain_split_name(value)
    return str(named.split) if is_same or value == (named.split or "").casefold() else value
