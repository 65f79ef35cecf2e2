"""A prepared corpus: one index of utterances and one memory-mapped file of samples."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.arrays import IntArray
from harness.data.audio import SAMPLE_RATE, Samples, convert_pcm_to_float
from harness.data.text import Normalizer
from harness.storage import compute_hash, read_json

INFO_FILE = "corpus.json"
INDEX_FILE = "utterances.parquet"
AUDIO_FILE = "audio.pcm"
LEXICON_FILE = "lexicon.txt"  # present if the source includes a lexicon
METADATA_PREFIX = "metadata."


@dataclass(frozen=True)
class Corpus:
    """A corpus in the cache. An utterance's index is its row in `index`, whatever its split."""

    directory: Path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Pickle the directory alone, without the cached index and audio."""
        return Corpus, (self.directory,)

    @cached_property
    def info(self) -> dict[str, Any]:
        """The summary that `harness data --json` prints, and the hash of each split."""
        return read_json(self.directory / INFO_FILE)

    @cached_property
    def index(self) -> pd.DataFrame:
        """One row per utterance.

        The columns are `split`, `id`, `speaker` (empty if unknown), normalized `text`, `offset`
        and `samples` in the audio file, `audio_hash` (SHA-256 of the 16 kHz 16-bit samples), the
        source's own `word_starts` and `word_ends`, and `metadata.<name>` for its other columns.
        """
        return pd.read_parquet(self.directory / INDEX_FILE)

    @cached_property
    def _pcm(self) -> NDArray[np.int16]:
        return np.memmap(self.directory / AUDIO_FILE, np.int16, mode="r")

    @cached_property
    def _sample_ranges(self) -> IntArray:
        return self.index[["offset", "samples"]].to_numpy(np.int64)

    @property
    def fingerprint(self) -> str:
        """A hash of each split's audio and normalized text."""
        return str(self.info["fingerprint"])

    @property
    def normalizer(self) -> Normalizer:
        """The normalizer that produced the `text` column."""
        return Normalizer(**self.info["normalizer"])

    @property
    def test_sets(self) -> list[str]:
        return [name for name in self.info["splits"] if name not in ("train", "dev")]

    @property
    def metadata_columns(self) -> list[str]:
        """The names of the source's other columns, without `METADATA_PREFIX`."""
        return [
            name.removeprefix(METADATA_PREFIX)
            for name in self.index.columns
            if name.startswith(METADATA_PREFIX)
        ]

    def compute_split_key(self, *splits: str) -> str:
        """Return a hash of the audio, text, ids, speakers and given word times of `splits`."""
        return compute_hash({name: self.info["split_keys"][name] for name in splits})

    def get_split(self, name: str) -> pd.DataFrame:
        """Return the rows of `index` in the split `name`."""
        return self.index[self.index["split"] == name]

    def get_training_subset(self, max_hours: float | None) -> pd.DataFrame:
        """Return the first `max_hours` of the training split, or all of it for None.

        The index is sorted by `audio_hash`, so a prefix is a random sample.
        """
        rows = self.get_split("train")
        if max_hours is None:
            return rows
        return rows[rows["samples"].cumsum() - rows["samples"] < max_hours * 3600 * SAMPLE_RATE]

    def read_waveform(self, utterance_index: int) -> Samples:
        """Return the 16 kHz samples of one row of `index`."""
        offset, sample_count = self._sample_ranges[utterance_index]
        return convert_pcm_to_float(np.asarray(self._pcm[offset : offset + sample_count]))


def compute_hours(utterances: pd.DataFrame) -> float:
    """Return the total duration of rows of `Corpus.index`."""
    return float(utterances["samples"].sum()) / SAMPLE_RATE / 3600
