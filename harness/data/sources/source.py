"""The interface between the format readers and the stage that interprets their rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from harness.errors import InputError

Row = dict[str, Any]

# Columns that a reader can add to its rows, and that a user's table cannot collide with.
CHANNEL_INDEX_COLUMN = "\0channel_index"  # a zero-based channel
ORIGINAL_ID_COLUMN = "\0original_id"  # equal for an utterance and its augmented copies
ERROR_COLUMN = "\0error"  # why the row is a bad clip
UNUSED_COLUMN = "\0unused"  # why the row is not an utterance


class NotATableError(InputError):
    """A file or sheet has no audio column or no text column."""


class UnusedInput(NamedTuple):
    """A table, sheet, split or directory that is not used. `rows` is None if it was not read."""

    name: str
    reason: str
    rows: int | None = None


class EmbeddedAudio(Protocol):
    """The columns of a table that can contain audio, which are read one cell at a time."""

    def list_embedded_columns(self) -> list[str]:
        """Return the names of those columns."""

    def get_typed_audio_column(self) -> str | None:
        """Return the column that the schema marks as audio, if there is exactly one."""

    def stream_column(self, name: str) -> Iterator[Any]:
        """Yield the full cells of one column, in row order."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that have the same columns: a file, a sheet, or a directory in a fixed layout.

    Attributes:
        name: Its name in messages, relative to the corpus.
        read_rows: Returns its rows. An audio cell is a path, or a dict of `path`, `bytes`, or
            `array` and `sampling_rate`. A cell of embedded audio has only its `path`.
        path: The file or directory that it is read from, if that is local.
        name_parts: Its directories, file stem and sheet, which can name a split or a config.
        split: Its split, if the source declares one.
        audio_directories: The directories that its relative audio paths can start from.
        embedded_audio: Access to columns that are too large for `read_rows`, if it can have any.
        is_optional: Whether to go on without it if it cannot be read.
        is_fallback: Whether to use it only where no other table provides its split.
    """

    name: str
    read_rows: Callable[[], list[Row]]
    path: Path | None = None
    name_parts: tuple[str, ...] = ()
    split: str | None = None
    audio_directories: tuple[Path, ...] = ()
    embedded_audio: EmbeddedAudio | None = None
    is_optional: bool = False
    is_fallback: bool = False


@dataclass(frozen=True)
class Source:
    """Everything that was found at `data.source`.

    Attributes:
        tables: Its tables.
        root: The local directory that contains them, if any.
        audio_files: All audio files under `root`, or None if only one table was requested.
        unused: Inputs that the reader excluded.
        is_config_applied: Whether `tables` are already those of `data.config`.
        is_confined: Whether audio paths must stay inside `root`, as for a downloaded corpus.
        revision: The commit that was read.
        credit: The attribution that reports print.
        is_synthetic: Whether the speech is synthesized.
        lexicon: The content of its pronunciation dictionary, if it has one.
    """

    tables: Sequence[Table]
    root: Path | None = None
    audio_files: Sequence[Path] | None = None
    unused: Sequence[UnusedInput] = ()
    is_config_applied: bool = False
    is_confined: bool = False
    revision: str | None = None
    credit: str = ""
    is_synthetic: bool = False
    lexicon: bytes = b""
