"""Error counts from whole utterances, without latency. Choices on dev are made with these."""

from typing import Any

import pandas as pd

from harness.data.corpus import Corpus
from harness.evaluation.batching import iterate_batches
from harness.evaluation.conditions import ConditionedAudio
from harness.metrics.edits import compute_error_rates, count_edits
from harness.recognizer.transcriber import Hypothesis, Transcriber


def count_utterance_errors(
    transcriber: Transcriber, corpus: Corpus, utterances: pd.DataFrame
) -> pd.DataFrame:
    """Transcribe `utterances`, which are rows of `corpus.index`.

    Returns:
        The columns of `count_edits`, with the index of `utterances`.
    """
    hypotheses: dict[int, Hypothesis] = {}
    batches = iterate_batches(ConditionedAudio(corpus), utterances, transcriber.max_batch_seconds)
    for rows, batch in batches:
        hypotheses.update(zip(rows.index, transcriber.transcribe(batch), strict=True))
    references = [transcriber.get_scored_text(text) for text in utterances["text"]]
    counts = count_edits(references, [hypotheses[index].text for index in utterances.index])
    return counts.set_index(utterances.index)


def evaluate_error_rates(
    transcriber: Transcriber, corpus: Corpus, utterances: pd.DataFrame
) -> dict[str, Any]:
    """Return `wer`, `cer` and the edit totals of `transcriber` on these rows of `corpus.index`."""
    return compute_error_rates(count_utterance_errors(transcriber, corpus, utterances))
