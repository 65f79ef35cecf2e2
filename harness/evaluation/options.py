"""What is measured on a test set."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from harness.data.corpus import Corpus
from harness.data.noise import list_noise_files
from harness.errors import InputError, format_suggestion
from harness.evaluation.condition_names import parse_condition
from harness.results import CLEAN_CONDITION
from harness.settings import Settings

METADATA_PREFIX = "metadata."


class EvaluationOptions(Settings):
    max_dev_cer: float = Field(40.0, gt=0)
    """A trial with a higher CER on dev has not converged. It is flagged and not ranked."""
    timed_seconds: float = Field(20.0, gt=0)
    """Test audio that is also decoded one stream at a time, for the real-time factor."""
    diagnosed_seconds: float = Field(600.0, ge=0)
    """The audio of wrong utterances, a random sample, that is checked for search errors."""
    conditions: tuple[str, ...] = (CLEAN_CONDITION,)
    """Test conditions beside `clean`, such as `[noise_10db, babble_5db, reverb, telephone]`."""
    noise_files: str | None = None
    """A file or directory of recordings that the `noise` conditions use instead of white noise."""
    group_by: tuple[str, ...] = ()
    """Columns of the corpus, such as `[accent]`. Each value gets a WER and an interval."""
    trigger_word: str | None = None
    """Also score every streaming system as a detector of this word."""
    bleu: bool = False
    """Also report BLEU, for targets that are translations."""

    @field_validator("conditions", "group_by", mode="before")
    @classmethod
    def _split_single_string(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",")]
        return () if value is None else value

    @field_validator("conditions")
    @classmethod
    def _validate_conditions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        unique_names = tuple(dict.fromkeys([CLEAN_CONDITION, *(name.lower() for name in names)]))
        for name in unique_names:
            parse_condition(name)
        return unique_names

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        kinds = {stage.kind for name in self.conditions for stage in parse_condition(name)}
        return set() if "noise" in kinds else {"noise_files"}

    def find_group_columns(self, corpus: Corpus) -> dict[str, str]:
        """Map each name in `group_by` to its column of `corpus.index`, ignoring letter case."""
        columns = {"speaker": "speaker"} | {
            name: METADATA_PREFIX + name for name in corpus.metadata_columns
        }
        lookup = {name.lower(): column for name, column in columns.items()} | columns
        found = {}
        for name in self.group_by:
            if (column := lookup.get(name) or lookup.get(name.lower())) is None:
                raise InputError(
                    f"evaluation.group_by names {name}, which is no column of the corpus. "
                    f"{format_suggestion(name, columns)}"
                )
            found[name] = column
        return found

    def validate_for_corpus(self, corpus: Corpus) -> None:
        """Raise InputError if these options cannot be applied to `corpus`."""
        self.find_group_columns(corpus)
        if self.noise_files:
            list_noise_files(Path(self.noise_files))
