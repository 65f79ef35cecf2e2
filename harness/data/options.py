"""The `data` section of an experiment."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from harness.data.text import Normalizer, NormalizerName
from harness.settings import Settings

BUILT_IN = ("commands", "an4", "fsdd", "librispeech")

TimeUnit = Literal["seconds", "milliseconds", "samples"]
ColumnChoice = str | Literal[False] | None  # a name, no column, or detection by name


def is_same_corpus(old_source: object, new_source: object) -> bool:
    """Whether two values of `data.source` name one corpus, so that `data` settings carry over.

    That holds for equal values, and among `librispeech` and local copies in its layout.
    """
    return old_source == new_source or all(map(_is_librispeech, (old_source, new_source)))


def _is_librispeech(source: object) -> bool:
    if source == "librispeech":
        return True
    patterns = ("*/*/*/*.trans.txt", "LibriSpeech/*/*/*/*.trans.txt")
    return isinstance(source, str) and any(any(Path(source).glob(pattern)) for pattern in patterns)


class SplitNames(Settings):
    train: str | list[str] | None = None
    """The corpus's name for its training split, or a list to train on together. `[]` is none."""
    dev: str | None = None
    """Its dev split. If it has none, training speakers are held out."""
    test: str | list[str] | None = None
    """Its test split, or a list of several. If it has none, training speakers are held out."""

    def get_names(self, role: str) -> list[str]:
        """Return the names that are given for `role`: "train", "dev" or "test"."""
        value = getattr(self, role)
        return [value] if isinstance(value, str) else value or []


class DataOptions(Settings):
    source: str = Field("commands", min_length=1)
    """A Hub id, a local directory or table, or `commands`, `an4`, `fsdd` or `librispeech`."""
    name: str | None = None
    """The corpus's name in reports. By default, the last part of `source`."""
    config: str | None = None
    """The dataset's configuration: its name on the Hub, or a subdirectory of a local corpus."""
    revision: str | None = None
    """The Hub revision to request. The commit that was read is recorded."""
    archive: str | None = None
    """Read instead of a download: the archive of `an4` or `fsdd`, or the directory that has
    `librispeech`'s archives."""
    splits: SplitNames = SplitNames()
    audio: str | None = None
    """The audio column, if its name is not a usual one."""
    text: str | None = None
    """The transcript column, if its name is not a usual one."""
    speaker: str | None = None
    """The speaker column, if its name is not a usual one."""
    speaker_pattern: str | None = None
    """A regular expression that finds the speaker in the audio's path, if no column has it."""
    split_column: ColumnChoice = None
    """The column of each row's split, if it is not detected. `false` uses none."""
    start_column: ColumnChoice = None
    """The column of each segment's start time, if it is not detected. `false` uses none."""
    end_column: ColumnChoice = None
    """The column of each segment's end time, if it is not detected. `false` uses none."""
    duration_column: ColumnChoice = None
    """The column of each segment's duration, if it is not detected. `false` uses none."""
    channel_column: ColumnChoice = None
    """The column of each segment's channel, if it is not detected. `false` uses none."""
    time_unit: TimeUnit | None = None
    """The unit of the segment columns. By default, the unit in a column's name, or seconds."""
    train_hours: float | None = Field(None, gt=0)
    """Train on this much of the training split. A smaller subset is part of every larger one."""
    max_seconds: float = Field(40.0, gt=0, le=600)
    """The maximum duration of a clip. A longer one is a bad clip."""
    skip_bad_test_clips: bool = False
    """Skip bad test clips and count them in the report, instead of stopping."""
    non_speech_clips: bool = False
    """Score dev and test clips whose transcript has no words, instead of treating them as bad."""
    normalizer: NormalizerName = "basic"
    """The text normalization for training and scoring: `basic`, `whisper_english`, or `v1`."""
    language: str | None = None
    """A language code such as `en` or `tr`. It selects the normalizer's case and number rules."""
    keep_case: bool = False
    """Do not fold case in training and scoring."""
    keep_punctuation: bool = False
    """Do not remove punctuation in training and scoring."""
    synthetic: bool = False
    """Label the speech as synthetic in reports. `commands` always is."""

    @field_validator("speaker_pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _validate_normalizer(self) -> Self:
        try:
            self.create_normalizer()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    def create_normalizer(self) -> Normalizer:
        """Return the normalizer that these options select."""
        options = self.model_dump(include={"language", "keep_case", "keep_punctuation"})
        return Normalizer(name=self.normalizer, **options)

    @property
    def label(self) -> str:
        """The corpus's name in reports and messages."""
        base_name = Path(self.source).name
        return self.name or (f"{base_name}-{self.config}" if self.config else base_name)
