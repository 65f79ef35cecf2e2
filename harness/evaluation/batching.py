"""Group utterances of similar length into batches for decoding."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.data.audio import SAMPLE_RATE
from harness.evaluation.conditions import ConditionedAudio
from harness.recognizer.transcriber import AudioBatch

MIN_BATCH_SIZE = 24
MAX_BATCH_SIZE = 128
MIN_LENGTH_FRACTION = 0.65  # of a batch's longest utterance, to which the others are padded


def iterate_batches(
    audio: ConditionedAudio, utterances: pd.DataFrame, max_batch_seconds: float
) -> Iterator[tuple[pd.DataFrame, AudioBatch]]:
    """Yield (rows, their audio), longest first.

    Args:
        audio: Reads the waveforms.
        utterances: Rows of `audio.corpus.index`.
        max_batch_seconds: The most padded audio in a batch of more than one utterance.
    """
    remaining = utterances.sort_values("samples", ascending=False, kind="stable")
    while len(remaining):
        lengths = remaining["samples"].to_numpy()[:MAX_BATCH_SIZE]
        similar_count = max(MIN_BATCH_SIZE, np.sum(lengths >= MIN_LENGTH_FRACTION * lengths[0]))
        batch_size = int(np.clip(max_batch_seconds * SAMPLE_RATE // lengths[0], 1, similar_count))
        rows = remaining.iloc[:batch_size]
        waveforms = [audio.read_waveform(index) for index in rows.index]
        yield (
            rows,
            AudioBatch(waveforms, audio.corpus if audio.is_clean else None, list(rows.index)),
        )
        remaining = remaining.iloc[batch_size:]


def select_first_seconds(utterances: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """Return the rows that start within the first `seconds` of audio.

    A corpus is ordered by the hash of its audio, so in that order they are a random sample.
    """
    offsets = utterances["samples"].cumsum() - utterances["samples"]
    return utterances[offsets < seconds * SAMPLE_RATE]
