"""Tables as people save or type them: CSV, TSV, JSON and Excel. Every cell stays text."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.audio import AUDIO_SUFFIXES
from harness.data.naming import get_split_role, match_columns
from harness.data.options import DataOptions
from harness.data.sources.source import NotATableError, Row, Table
from harness.errors import InputError, format_suggestion
from harness.storage import read_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz")
TABLE_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".xlsx", *JSON_SUFFIXES)
DELIMITERS = ",;\t|"
# Common Voice and LJ Speech use these without quoting, and have unbalanced quotation marks.
UNQUOTED_DELIMITERS = "\t|"
MAX_ROWS_BEFORE_HEADER = 20

NumberedCells = tuple[int, list[str]]  # a line number and the cells of the row that starts there


def open_table_file(path: Path, root: Path, options: DataOptions) -> list[Table]:
    """Return the table in the file `path`, or one for each sheet of a workbook."""
    relative_path = path.relative_to(root)
    name = relative_path.as_posix()
    name_parts = (*relative_path.parent.parts, Path(path.name.removesuffix(".gz")).stem)
    create_table = partial(
        Table, path=path, audio_directories=(path.parent, path.parent / "clips", root)
    )
    if path.suffix.lower() != ".xlsx":
        is_json = path.name.lower().endswith(JSON_SUFFIXES)
        read_rows = partial(read_json_rows, path) if is_json else partial(_read_csv, path, options)
        is_optional = path.suffix.lower() == ".txt"
        return [create_table(name, read_rows, name_parts=name_parts, is_optional=is_optional)]
    sheets = _read_sheets(path)
    has_header = {sheet: bool(_find_header(rows, options)) for sheet, rows in sheets.items()}
    return [
        create_table(
            f"{name}, sheet {sheet}" if len(sheets) > 1 else name,
            partial(_read_sheet, f"{path}, sheet {sheet}", rows, options),
            name_parts=(*name_parts, sheet) if len(sheets) > 1 else name_parts,
            is_optional=any(has_header.values())
            and not (has_header[sheet] or get_split_role(sheet)),
        )
        for sheet, rows in sheets.items()
    ]


def read_json_rows(path: Path) -> list[Row]:
    """Read JSON lines, a list of objects, or an object of rows by id or of lists by split."""
    text = _read_gzip_text(path) if path.suffix.lower() == ".gz" else read_text(path)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    values: list[Any] = []
    position = 0
    while match := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            error_type = InputError if values else NotATableError
            raise error_type(f"{path}, line {error.lineno}: {error.msg}.") from None
        values.append(value)
    rows = _unwrap_rows(values[0]) if len(values) == 1 else values
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise NotATableError(f"{path} does not have one JSON object for each clip.")
    return rows


def _read_gzip_text(path: Path) -> str:
    try:
        return gzip.decompress(path.read_bytes()).decode("utf-8-sig")
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not gzip-compressed UTF-8 text: {error}.") from None


def _unwrap_rows(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else []
    if all(isinstance(row, dict) for row in value.values()):
        return [{"id": key, **row} for key, row in value.items()]
    if not all(isinstance(rows, list) for rows in value.values()):
        return [value]
    return [
        {"split": key, **row} if len(value) > 1 and isinstance(row, dict) else row
        for key, rows in value.items()
        for row in rows
    ]


def _read_sheets(path: Path) -> dict[str, list[NumberedCells]]:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError):
        raise InputError(f"{path} is not an Excel workbook.") from None
    return {
        name: list(_strip_rows(enumerate(sheet.fillna("").to_numpy().tolist(), start=1)))
        for name, sheet in sheets.items()
    }


def _read_sheet(location: str, rows: list[NumberedCells], options: DataOptions) -> list[Row]:
    header = _find_header(rows, options)
    if not header:
        raise _create_header_error(location, rows[:MAX_ROWS_BEFORE_HEADER], options)
    return _build_rows(location, header, rows)


def _read_csv(path: Path, options: DataOptions) -> list[Row]:
    text = read_text(path)
    first_lines = list(
        islice(
            ((n, line) for n, line in enumerate(io.StringIO(text), 1) if re.search(r"\w", line)),
            MAX_ROWS_BEFORE_HEADER,
        )
    )
    candidates: list[NumberedCells] = []
    for delimiter in DELIMITERS:
        # Each line is parsed alone, so that a wrong delimiter cannot pair up quotation marks.
        rows = list(
            _strip_rows((n, _split_line(line[:10_000], delimiter)) for n, line in first_lines)
        )
        if header := _find_header(rows, options):
            return _build_rows(str(path), header, _strip_rows(_split_rows(path, text, delimiter)))
        candidates += rows
    raise _create_header_error(str(path), candidates, options)


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _split_rows(path: Path, text: str, delimiter: str) -> list[NumberedCells]:
    if delimiter not in UNQUOTED_DELIMITERS:
        return list(_parse_quoted_rows(path, text, delimiter))
    with suppress(InputError):
        return list(_parse_quoted_rows(path, text, delimiter))
    return [
        (line_number, [_unquote_cell(cell) for cell in line.split(delimiter)])
        for line_number, line in enumerate(text.split("\n"), start=1)
    ]


def _parse_quoted_rows(path: Path, text: str, delimiter: str) -> Iterator[NumberedCells]:
    is_strict = delimiter in UNQUOTED_DELIMITERS
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=is_strict
    )
    line_number = 1
    try:
        for cells in reader:
            if any("\n" in cell and _contains_rows(cell, delimiter) for cell in cells):
                raise csv.Error("a quotation mark is not closed on its line")
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}.") from None


def _contains_rows(cell: str, delimiter: str) -> bool:
    """Whether a quoted cell's later lines are rows of the table instead of wrapped prose."""
    later_lines = cell.lower().partition("\n")[2]
    if delimiter not in later_lines:
        return False
    # In prose, a space follows the delimiter and no identifier precedes it.
    row_pattern = rf"{delimiter}[^\s\d]|^\S*[\d_/]\S*\s*{delimiter}"
    return (
        delimiter in UNQUOTED_DELIMITERS
        or any(suffix in later_lines for suffix in AUDIO_SUFFIXES)
        or re.search(row_pattern, later_lines, re.MULTILINE) is not None
    )


def _unquote_cell(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _strip_rows(rows: Iterable[NumberedCells]) -> Iterator[NumberedCells]:
    """Strip white space from the cells, and drop empty rows."""
    for line_number, cells in rows:
        if any(stripped_cells := [cell.strip() for cell in cells]):
            yield line_number, stripped_cells


def _find_header(rows: list[NumberedCells], options: DataOptions) -> NumberedCells | None:
    for line_number, cells in rows[:MAX_ROWS_BEFORE_HEADER]:
        has_audio = match_columns("audio", cells, options.audio)
        if has_audio and match_columns("text", cells, options.text):
            return line_number, cells
    return None


def _create_header_error(
    location: str, candidates: list[NumberedCells], options: DataOptions
) -> NotATableError:
    if not candidates:
        return NotATableError(
            f"{location} is empty. It needs a header such as file_name,text and one row per clip."
        )
    header = max((cells for _, cells in candidates), key=len)
    for role, chosen in (("audio", options.audio), ("text", options.text)):
        if chosen and not match_columns(role, header, chosen):
            return NotATableError(
                f"{location} has no column {chosen} (data.{role}). "
                + format_suggestion(chosen, header)
            )
    return NotATableError(
        f"{location}: found no header that names an audio column and a text column. The most "
        f"likely row is: {', '.join(header)[:200]}. Add a header such as file_name,text or name "
        "the columns with data.audio and data.text."
    )


def _build_rows(location: str, header: NumberedCells, rows: Iterable[NumberedCells]) -> list[Row]:
    header_line_number, names = header
    columns = {name: index for index, name in enumerate(names) if name}
    if len(columns) < sum(map(bool, names)):
        raise InputError(f"{location}: the header has the same name twice: {', '.join(names)}.")
    column_count = max(columns.values()) + 1
    result = []
    for line_number, cells in rows:
        if line_number <= header_line_number or cells == names:
            continue
        if any(cells[column_count:]):
            raise InputError(
                f"{location}, line {line_number}: more cells than the header's {column_count}. "
                "Put a transcript that contains the separator in quotation marks."
            )
        cells = cells + [""] * (column_count - len(cells))
        result.append({name: cells[index] for name, index in columns.items()})
    return result
