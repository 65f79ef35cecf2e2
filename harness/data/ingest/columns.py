"""Find the audio, text, speaker, id and split columns of a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from harness.data.naming import (
    WORD_TIME_COLUMNS,
    get_split_role,
    is_plain_split_name,
    match_columns,
    simplify_name,
)
from harness.data.options import DataOptions
from harness.data.sources.source import NotATableError, Row, Table
from harness.errors import InputError, format_suggestion

TRUE_VALUES = ("true", "1", "1.0", "yes", "y")
FALSE_VALUES = ("false", "0", "0.0", "no", "n", "")


def format_cell(value: Any) -> str:
    """Return a cell as text. A missing value is "", and so is a list or struct."""
    if isinstance(value, str):
        return value.strip()
    if value is None or hasattr(value, "__len__") or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def find_column(
    role: str, names: Sequence[str], chosen: str | None, location: str, setting: str
) -> str | None:
    """Return the one column for `role`, if any. `chosen` is the value of the option `setting`."""
    matches = match_columns(role, names, chosen)
    if len(matches) > 1:
        raise InputError(
            f"{location}: any of {', '.join(matches)} could be the {role} column. "
            f"Name one with {setting}."
        )
    if chosen and not matches:
        error_type = NotATableError if role in ("audio", "text") else InputError
        raise error_type(
            f"{location} has no column {chosen} ({setting}). {format_suggestion(chosen, names)}"
        )
    return matches[0] if matches else None


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns by role. `others` are those without a role here."""

    audio: str
    text: str
    speaker: str | None
    id: str | None
    sample_rate: str | None
    others: list[str]


def find_columns(table: Table, rows: list[Row], options: DataOptions) -> Columns:
    """Return the roles of the columns in `rows`.

    Raises:
        NotATableError: If there is no audio column or no text column.
    """
    names = [name for name in {key: None for row in rows for key in row} if name[:1] != "\0"]
    embedded_names = table.embedded_audio.list_embedded_columns() if table.embedded_audio else []
    default_audio = table.embedded_audio.get_typed_audio_column() if table.embedded_audio else None
    if not default_audio and len(matches := match_columns("audio", embedded_names)) == 1:
        default_audio = matches[0]
    required = {}
    for role, chosen in (("audio", options.audio or default_audio), ("text", options.text)):
        if not (name := find_column(role, names, chosen, table.name, f"data.{role}")):
            raise NotATableError(
                f"{table.name}: cannot tell the {role} column among {', '.join(names)[:200]}. "
                f"Name it with data.{role}."
            )
        required[role] = name
    speaker = find_column("speaker", names, options.speaker, table.name, "data.speaker")
    id_column = next(iter(match_columns("id", names)), None)
    excluded = {*required.values(), speaker, id_column, *WORD_TIME_COLUMNS, *embedded_names}
    return Columns(
        **required,
        speaker=speaker,
        id=id_column,
        sample_rate=next(iter(match_columns("sample_rate", names)), None),
        others=[name for name in names if name not in excluded],
    )


def read_split_values(
    table: Table,
    rows: list[Row],
    columns: Columns,
    options: DataOptions,
    requested_splits: Collection[str],
    is_divided: bool,
) -> list[str] | None:
    """Return each row's split in lower case, or None if the table has no split column.

    Args:
        table: The table.
        rows: Its rows.
        columns: The result of `find_columns`.
        options: The `data` settings.
        requested_splits: The names in `data.splits`, in lower case.
        is_divided: Whether the corpus has separate tables for its splits. Then only a column with
            a usual name counts, because another is likely to describe an earlier division.
    """

    def read_values(name: str) -> list[str]:
        cells = (format_cell(row.get(name)) for row in rows)
        return [unicodedata.normalize("NFKC", cell).casefold().rstrip(".") for cell in cells]

    if options.split_column is False:
        return None
    if chosen := options.split_column:
        names = [*columns.others, *filter(None, [columns.speaker])]
        return read_values(
            str(find_column("split", names, chosen, table.name, "data.split_column"))
        )
    usual_names = match_columns("split", columns.others)
    for names in (usual_names, [] if is_divided else columns.others):
        candidates = {
            name: values
            for name in names
            if _is_split_column(name, values := read_values(name), requested_splits, is_divided)
        }
        if len(set(map(tuple, candidates.values()))) > 1:
            raise InputError(
                f"{table.name}: any of {', '.join(candidates)} could be the split column. "
                "Name one with data.split_column."
            )
        if candidates:
            return next(iter(candidates.values()))
    return None if is_divided else _read_flag_columns(rows, columns.others)


def _is_split_column(
    name: str, values: list[str], requested_splits: Collection[str], is_divided: bool
) -> bool:
    counts = Counter(filter(None, values))
    is_explicit = re.search("split|partition", name.casefold()) is not None
    if is_explicit or match_columns("split", [name]):
        if any(get_split_role(value) or value in requested_splits for value in counts):
            return True
        return (
            is_explicit and not is_divided and bool(counts) and bool(match_columns("split", [name]))
        )
    # A column with any other name counts if its values are split names.
    split_names = [value for value in counts if is_plain_split_name(value)]
    is_mostly_splits = 2 * sum(counts[value] for value in split_names) > counts.total()
    return is_mostly_splits and len(set(values)) > 1


def _read_flag_columns(rows: list[Row], names: list[str]) -> list[str] | None:
    """Read the splits from Boolean columns such as `is_test` and `is_valid`."""
    flags = {}
    for name in names:
        split_name = simplify_name(name).removeprefix("is")
        if is_plain_split_name(split_name):
            values = [format_cell(row.get(name)).casefold() for row in rows]
            if any(values) and set(values) <= {*TRUE_VALUES, *FALSE_VALUES}:
                flags[get_split_role(split_name)] = [value in TRUE_VALUES for value in values]
    if not flags:
        return None
    roles = [role for role in ("test", "dev", "train") if role in flags]
    default_role = "test" if "train" in flags else "train"
    return [
        next((role for role in roles if flags[role][index]), default_role)
        for index in range(len(rows))
    ]
