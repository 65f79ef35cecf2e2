"""The table with a row for each test utterance: transcripts, edit counts and emission latency."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from harness.aligner.word_times import load_word_times
from harness.data.audio import SAMPLE_RATE
from harness.data.text import split_units
from harness.evaluation.batching import iterate_batches
from harness.evaluation.conditions import ConditionedAudio
from harness.metrics.edits import count_edits
from harness.metrics.latency import EmissionTimeTracker, compute_word_delays
from harness.recognizer.transcriber import Hypothesis, Transcriber


def transcribe_as_streams(
    transcriber: Transcriber, audio: ConditionedAudio, utterances: pd.DataFrame
) -> dict[int, Hypothesis]:
    """Return the hypothesis, with its partials, for each index of `utterances`."""
    hypotheses: dict[int, Hypothesis] = {}
    for rows, batch in iterate_batches(audio, utterances, transcriber.max_batch_seconds):
        hypotheses.update(zip(rows.index, transcriber.transcribe_with_partials(batch), strict=True))
    return hypotheses


def build_utterance_table(
    transcriber: Transcriber,
    audio: ConditionedAudio,
    utterances: pd.DataFrame,
    hypotheses: Mapping[int, Hypothesis],
) -> pd.DataFrame:
    """Score `hypotheses` against `utterances`, which are rows of `audio.corpus.index`.

    Returns:
        A table sorted by id, with the index of `utterances`. `blame` and `picture` are empty.
    """
    utterances = utterances.sort_values("id")
    word_ends = load_word_times(audio.corpus)["word_ends"]
    records = [
        {"test_set": row.split, "condition": audio.condition, "id": row.id, "speaker": row.speaker}
        | _score_latency(transcriber, row, word_ends[index], hypotheses[index])
        for index, row in zip(utterances.index, utterances.itertuples(), strict=True)
    ]
    table = pd.DataFrame(records, index=utterances.index)
    counts = count_edits(table["reference"].tolist(), table["hypothesis"].tolist())
    return table.join(counts.set_index(table.index)).assign(
        blame="", picture=pd.Series(dtype="str")
    )


def _score_latency(
    transcriber: Transcriber, utterance: Any, word_ends_s: Any, hypothesis: Hypothesis
) -> dict[str, Any]:
    partials = hypothesis.partials or []
    tracker = EmissionTimeTracker.replay_partials(partials)
    reference = transcriber.get_scored_text(utterance.text)
    if word_ends_s is not None and reference != utterance.text:  # a phone ends with its word
        phone_counts = [
            len(transcriber.get_scored_text(word).split()) for word in split_units(utterance.text)
        ]
        word_ends_s = np.repeat(word_ends_s, phone_counts)
    return {
        "reference": reference,
        "hypothesis": hypothesis.text,
        "seconds": utterance.samples / SAMPLE_RATE,
        "reference_ends_s": word_ends_s,
        "emitted_s": tracker.emitted_s,
        "delays_ms": compute_word_delays(reference, word_ends_s, tracker.words, tracker.emitted_s),
        "revised_words": tracker.revised_word_count,
        "partial_times_s": [seconds for seconds, _ in partials],
        "partials": [text for _, text in partials],
        "cap_hits": hypothesis.cap_hits,
    }
