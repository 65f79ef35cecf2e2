"""A row of a source on its way into the corpus index."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harness.data.segments import Segment
from harness.data.sources.source import Table


class StreamedCell(NamedTuple):
    """The position of audio that is embedded in its table."""

    column: str
    row_index: int


class StoredAudio(NamedTuple):
    """An utterance's samples in the corpus's audio file."""

    offset: int
    sample_count: int
    audio_hash: str
    is_narrowband: bool


@dataclass(eq=False, slots=True)
class RawUtterance:
    """One row. In the end it has `stored_audio`, a `skip_reason` or an `unused_reason`.

    Attributes:
        table: The table that it comes from.
        audio: A file, a position in the table, or a cell with bytes or an array of samples.
        path: The audio's path as the row has it, with forward slashes.
        file: The audio's path relative to the corpus, or `path` if it is not in there.
        id: Its id. It is empty, unless the table has an id column, until ids are assigned.
        raw_text: The transcript before normalization.
        source_split: The source's name for its split.
        split: "train", "dev" or the name of a test set, once it is selected.
        has_both_bounds: Whether the table has both a start and an end for `segment`.
        segment_column_names: The columns that `segment` was read from.
        original_id: Equal for an utterance and its augmented copies, if the source knows.
        sample_rate: The row's sample rate column, for audio that is a bare array.
        skip_reason: Why it is a bad clip.
        unused_reason: Why it is left out although it may be a good clip.
    """

    table: Table
    audio: Path | StreamedCell | Any
    path: str
    file: str
    id: str
    raw_text: str
    speaker: str
    source_split: str
    segment: Segment
    has_both_bounds: bool
    segment_column_names: tuple[str, ...] = ()
    original_id: str = ""
    sample_rate: str = ""
    word_starts: Any = None
    word_ends: Any = None
    metadata: dict[str, str] = field(default_factory=dict)
    text: str = ""
    split: str = ""
    stored_audio: StoredAudio | None = None
    skip_reason: str = ""
    unused_reason: str = ""

    @property
    def is_usable(self) -> bool:
        return not (self.skip_reason or self.unused_reason)

    @property
    def audio_hash(self) -> str:
        return self.stored_audio.audio_hash if self.stored_audio else ""
