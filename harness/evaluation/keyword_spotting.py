"""Misses against false alarms. A bias on the keyword's first token is every system's threshold."""

from typing import Any

import torch

from harness.aligner.word_times import load_word_times
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.data.text import split_units
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.evaluation.batching import iterate_batches
from harness.evaluation.conditions import ConditionedAudio
from harness.evaluation.encoded_batch import encode_batch
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.metrics.detection import DetectionCounts, find_alarm_times
from harness.recognizer.model import Recognizer
from harness.search.scorer import BiasScorer

BIASES = (-12, -8, -5, -3, -1.5, 0, 1.5, 3, 5, 8)


def compute_detection_curve(
    model: Recognizer, corpus: Corpus, split: str, keyword: str
) -> list[dict[str, Any]]:
    """Return the detection metrics of `keyword` on `split`, for each of `BIASES`."""
    transcriber = RecognizerTranscriber(model)
    word_times = load_word_times(corpus)
    counts = {bias: DetectionCounts() for bias in BIASES}
    utterances = corpus.get_split(split)
    # Without word times, an alarm in an utterance that has the keyword cannot be classified.
    has_keyword = utterances["text"].map(lambda text: keyword in split_units(text))
    utterances = utterances[word_times["word_ends"][utterances.index].notna() | ~has_keyword]
    if utterances.empty:
        raise InputError(f"evaluation.trigger_word needs word times, and {split} has none.")
    audio = ConditionedAudio(corpus)
    for rows, batch in iterate_batches(audio, utterances, transcriber.max_batch_seconds):
        encoded = encode_batch(model, batch)
        keyword_spans = [
            [
                (start_s, end_s)
                for word, start_s, end_s in zip(
                    split_units(text), *word_times.loc[index], strict=True
                )
                if word == keyword
            ]
            if has_keyword[index]
            else []
            for index, text in zip(rows.index, rows["text"], strict=True)
        ]
        for bias in BIASES:
            scorer = _create_bias_scorer(model.tokens, keyword, bias)
            hypotheses = transcriber.replay_encoded(batch, encoded, scorer)
            for hypothesis, spans, sample_count in zip(
                hypotheses, keyword_spans, rows["samples"], strict=True
            ):
                alarm_times = find_alarm_times(hypothesis.partials or [], keyword)
                counts[bias].add_utterance(alarm_times, spans, sample_count / SAMPLE_RATE)
    return [
        {
            "bias": bias,
            "spoken": total.occurrence_count,
            "seconds": total.seconds,
            **total.compute_metrics(),
        }
        for bias, total in counts.items()
    ]


def _create_bias_scorer(tokens: Tokenizer, keyword: str, bias: float) -> BiasScorer:
    labels = [label for label in tokens.encode_unit(keyword) or [] if label != tokens.space]
    scores = torch.zeros(len(tokens))
    scores[labels[:1]] = bias
    return BiasScorer(scores)
