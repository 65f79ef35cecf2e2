"""Formats with columns: delimited text, Excel, Parquet and JSON."""

import csv
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from harness.data.text import split_units
from harness.errors import InputError
from harness.metrics.transcripts.line_formats import Line
from harness.metrics.transcripts.transcript import (
    Transcript,
    TranscriptEntry,
    TranscriptRole,
    find_source_indices,
    parse_seconds,
)

DELIMITERS = "\t,;|"
MAX_HEADER_ROW = 20

# In order of preference, without case, spaces or punctuation.
_TEXT_COLUMNS = "text transcript transcription sentence normalizedtext words"
_COLUMN_NAMES = {
    "id": "id utteranceid uttid utt key audioid segmentid filename file audiofilepath audiopath "
    "audiofile filepath path wav audio clip utterance",
    "reference": f"reference ref groundtruth truth target {_TEXT_COLUMNS}",
    "hypothesis": f"hypothesis hyp predtext prediction predicted pred output {_TEXT_COLUMNS}",
    "speaker": "speaker speakerid speakername clientid spk spkid",
}


class _Row(NamedTuple):
    location: str
    cells: list[str]


def find_column(kind: str, columns: Iterable[str]) -> str | None:
    """Return the column that holds `kind` (id, reference, hypothesis or speaker), if any."""
    by_simple_name = {re.sub(r"[\W_]", "", column.casefold()): column for column in columns}
    matches = (by_simple_name.get(name) for name in _COLUMN_NAMES[kind].split())
    return next(filter(None, matches), None)


def find_delimiter(lines: Sequence[Line]) -> str | None:
    """Return the delimiter of a header row, or the one that follows the id on every line."""
    for line in lines[:MAX_HEADER_ROW]:
        for delimiter in DELIMITERS:
            if is_header(line.text.split(delimiter)):
                return delimiter
    for delimiter in DELIMITERS:
        # Before a tab the id may contain spaces, as a file name can.
        id_pattern = r"[^\t]+" if delimiter == "\t" else r'("[^"]+"|\S+)'
        pattern = re.compile(id_pattern + re.escape(delimiter))
        if all(pattern.match(line.text) for line in lines):
            return delimiter
    return None


def parse_delimited_text(
    lines: Sequence[Line], delimiter: str, role: TranscriptRole
) -> Iterator[TranscriptEntry]:
    """Parse a table with a header, or rows of `id<delimiter>words` without one."""
    return _parse_rows(list(_split_cells(lines, delimiter)), delimiter, role)


def read_workbook(path: Path, role: TranscriptRole) -> Iterator[TranscriptEntry]:
    """Read every sheet of an Excel workbook."""
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError):
        raise InputError(f"{path} is not an Excel workbook.") from None
    for sheet_name, sheet in sheets.items():
        rows = [
            _Row(f"{path}, sheet {sheet_name}, row {row_number}", cells)
            for row_number, cells in enumerate(sheet.to_numpy().tolist(), start=1)
        ]
        yield from _parse_rows(rows, " ", role)


def read_parquet(path: Path, role: TranscriptRole) -> Iterator[TranscriptEntry]:
    """Read a Parquet table."""
    try:
        table = pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None
    for row_number, record in enumerate(table.to_dict("records"), start=1):
        yield _parse_record(record, role, f"{path}, row {row_number}")


def parse_json(
    lines: Sequence[Line], role: TranscriptRole, path: Path
) -> Iterator[TranscriptEntry]:
    """Parse JSON lines, a JSON list of objects, or one object that maps each id to its text."""
    try:
        document = json.loads("\n".join(line.text for line in lines))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(f"{lines[error.lineno - 1].location}: {error.msg}.") from None
        records = [(line.location, _parse_json_line(line)) for line in lines]
    else:
        if isinstance(document, dict) and not find_column(role, document):
            document = [
                {"id": key, **(value if isinstance(value, dict) else {"text": value})}
                for key, value in document.items()
            ]
        items = document if isinstance(document, list) else [document]
        records = [(f"{path}, item {number}", item) for number, item in enumerate(items, start=1)]
    for location, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{location}: expected a JSON object with the keys id and text.")
        yield _parse_record(record, role, location)


def _parse_json_line(line: Line) -> Any:
    try:
        return json.loads(line.text)
    except json.JSONDecodeError as error:
        raise InputError(f"{line.location}: {error.msg}.") from None


def is_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` name an id column and a transcript column."""
    has_text = find_column("reference", cells) or find_column("hypothesis", cells)
    return bool(has_text and find_column("id", cells))


def _split_cells(lines: Sequence[Line], delimiter: str) -> Iterator[_Row]:
    if delimiter in "\t|":
        # Common Voice and LJSpeech leave quotation marks unbalanced, so they must not join lines.
        for location, text in lines:
            yield _Row(location, [_remove_quotes(cell) for cell in text.split(delimiter)])
        return
    reader = csv.reader((line.text + "\n" for line in lines), delimiter=delimiter, strict=True)
    line_index = 0
    try:
        for cells in reader:
            yield _Row(lines[line_index].location, cells)
            line_index = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{lines[line_index].location}: a quotation mark is unbalanced ({error})."
        ) from None


def _remove_quotes(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _parse_rows(
    rows: list[_Row], delimiter: str, role: TranscriptRole
) -> Iterator[TranscriptEntry]:
    rows = [row for row in rows if "".join(row.cells).strip()]
    header_indices = (i for i, row in enumerate(rows[:MAX_HEADER_ROW]) if is_header(row.cells))
    header_index = next(header_indices, None)
    if header_index is None:
        yield from _parse_headerless_rows(rows, delimiter)
        return
    header = [cell.strip() for cell in rows[header_index].cells]
    for location, cells in rows[header_index + 1 :]:
        if "".join(cells[len(header) :]).strip():
            raise InputError(
                f"{location}: the row has {len(cells)} cells, and the header has {len(header)}. "
                "Put a transcript that contains the delimiter in quotation marks."
            )
        record = dict(zip(header, cells + [""] * len(header), strict=False))
        yield _parse_record(record, role, location)


def _parse_headerless_rows(rows: list[_Row], delimiter: str) -> Iterator[TranscriptEntry]:
    # A comma in running text is followed by a space. Without one, it starts a third column.
    if rows and all(len(row.cells) > 2 and row.cells[2][:1].strip() for row in rows):
        raise InputError(
            f"{rows[0].location}: the table has more than two columns, and no header that names "
            "the id and the transcript. Add a header such as id,text,speaker."
        )
    for location, (utterance_id, *cells) in rows:
        text = delimiter.join(cells).strip()
        yield TranscriptEntry(location, utterance_id.strip(), Transcript(text))


def _parse_record(
    record: Mapping[str, Any], role: TranscriptRole, location: str
) -> TranscriptEntry:
    id_column = find_column("id", record)
    text_column = find_column(role, record)
    if id_column is None or text_column is None:
        raise InputError(
            f"{location}: expected the columns id and text (or {role}); found {', '.join(record)}."
        )
    speaker_column = find_column("speaker", record)
    speaker = _format_cell(record[speaker_column], location) if speaker_column else ""
    words = _get_timed_words(record, location)
    word_texts = [word["word"] for word in words]
    is_words_only = words and text_column == "words"
    text = _format_cell(word_texts if is_words_only else record[text_column], location)
    if words:
        # The list may differ from the text in case and punctuation.
        units = [unit.casefold() for unit in split_units(text)]
        words = [words[index] for index in find_source_indices(word_texts, units, str.casefold)]
    starts_s = _get_word_times(words, ("start", "start_s"), location)
    ends_s = _get_word_times(words, ("end", "end_s"), location)
    spans_s = list(zip(starts_s, ends_s, strict=True)) if starts_s and ends_s else None
    emitted_s = _get_word_times(words, ("emitted_s",), location)
    transcript = Transcript(text, speaker, spans_s, emitted_s)
    return TranscriptEntry(location, _format_cell(record[id_column], location), transcript)


def _get_timed_words(record: Mapping[str, Any], location: str) -> list[dict[str, Any]]:
    """Return the objects of the `words` list, if the record has one."""
    words: Any = record.get("words")
    if not pd.api.types.is_list_like(words) or not any(isinstance(word, dict) for word in words):
        return []
    if not all(isinstance(word, dict) and isinstance(word.get("word"), str) for word in words):
        raise InputError(f'{location}: each item of words needs its text under the key "word".')
    return list(words)


def _get_word_times(
    words: list[dict[str, Any]], keys: tuple[str, ...], location: str
) -> list[float] | None:
    """Return each word's time under the first of `keys` in use, or None if no word has one."""
    for key in keys:
        if any(word.get(key) is not None for word in words):
            return [parse_seconds(word.get(key), key, location) for word in words]
    return None


def _format_cell(value: Any, location: str) -> str:
    if pd.api.types.is_list_like(value):
        if isinstance(value, dict) or not all(isinstance(item, str) for item in value):
            raise InputError(f"{location}: expected text, found {str(value)[:80]}.")
        return " ".join(value)
    return "" if pd.isna(value) else str(value).strip()
