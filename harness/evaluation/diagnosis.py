"""What only a model of this harness can report: search errors, alignments and token coverage."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from harness.arrays import DoubleArray
from harness.data.corpus import Corpus
from harness.data.features import FRAME_MS, LogMel
from harness.data.text import split_units
from harness.evaluation.batching import iterate_batches, select_first_seconds
from harness.evaluation.conditions import ConditionedAudio
from harness.evaluation.encoded_batch import EncodedBatch, decode_frames, encode_batch
from harness.evaluation.options import EvaluationOptions
from harness.evaluation.recognizer_transcriber import (
    RecognizerTranscriber,
    compute_max_batch_seconds,
)
from harness.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from harness.families import Encoded
from harness.recognizer.model import Recognizer
from harness.recognizer.session import TextDecoder
from harness.recognizer.transcriber import AudioBatch
from harness.results import CLEAN_CONDITION
from harness.search.prefixes import STEP
from harness.search.scorer import ForcedDecodingScorer

FORCED_BEAM = 12
SCORE_TOLERANCE = 1e-3
EXAMPLE_WORD_COUNT = 5
MAX_PIXEL_VALUE = 99
SPECTROGRAM_STRIDE = 2


def evaluate_recognizer(
    model: Recognizer,
    corpus: Corpus,
    split: str,
    options: EvaluationOptions,
    vocabulary: Collection[str],
) -> Iterator[SplitEvaluation]:
    """As `evaluate_split`, with the diagnostics of `model` added.

    Args:
        model: Decoded with `model.decode`.
        corpus: The test data.
        split: The test set's name.
        options: What to measure.
        vocabulary: The words that `model` was trained on, for `oov_rate`.
    """
    rows = corpus.get_split(split)
    coverage = {
        "oov_rate": compute_oov_rate(rows["text"], vocabulary),
        "unspellable_words": model.tokens.compute_unencodable_rate(rows["text"]),
        "test_unalignable": count_unalignable(model, rows),
        "exact_scores": model.family.exact_scores,
    }
    renormalize = _requires_renormalization(model, corpus)
    transcriber = RecognizerTranscriber(model)
    for evaluation in evaluate_split(transcriber, corpus, split, options, renormalize):
        table = evaluation.utterances
        evaluation.metrics |= coverage | {"cap_hits": int(table["cap_hits"].sum())}
        if evaluation.metrics["condition"] == CLEAN_CONDITION:
            wrong_rows = rows[table["character_errors"][rows.index] > 0]
            sample = select_first_seconds(
                wrong_rows, 0 if renormalize else options.diagnosed_seconds
            )
            _add_error_sources(model, corpus, sample, evaluation)
            example_index = select_example_utterance(rows)
            table.loc[example_index, "picture"] = serialize_alignment(model, corpus, example_index)
        yield evaluation


def _requires_renormalization(model: Recognizer, corpus: Corpus) -> bool:
    if model.normalizer.name == corpus.normalizer.name == "whisper_english":
        return False  # no option changes it, and it is not idempotent
    return corpus.normalizer != model.normalizer and model.tokens.kind != "phoneme"


def compute_oov_rate(texts: Iterable[str], vocabulary: Collection[str]) -> float:
    """Return the percentage of running words of `texts` that are not in `vocabulary`."""
    is_oov = [word not in vocabulary for text in texts for word in split_units(text)]
    return 100 * sum(is_oov) / max(len(is_oov), 1)


def count_unalignable(model: Recognizer, utterances: pd.DataFrame) -> int:
    """Count the rows whose reference has too many labels for their encoder frames."""
    frame_counts = model.count_encoder_frames(
        model.front_end.count_frames(utterances["samples"].to_numpy())
    )
    return sum(
        not model.family.can_align(frame_count, model.tokens.encode(text))
        for frame_count, text in zip(frame_counts.tolist(), utterances["text"], strict=True)
        if model.tokens.can_encode(text)
    )


def _add_error_sources(
    model: Recognizer, corpus: Corpus, utterances: pd.DataFrame, evaluation: SplitEvaluation
) -> None:
    table = evaluation.utterances
    max_batch_seconds = compute_max_batch_seconds(model, 2 * FORCED_BEAM)
    for rows, batch in iterate_batches(ConditionedAudio(corpus), utterances, max_batch_seconds):
        labels = [evaluation.hypotheses[index].labels for index in rows.index]
        table.loc[rows.index, "blame"] = classify_error_source(
            model, batch, rows["text"].tolist(), labels
        )
    evaluation.metrics["search_errors"] = int((table["blame"] == "search").sum())
    evaluation.metrics["diagnosed_utterances"] = len(utterances)


def classify_error_source(
    model: Recognizer,
    batch: AudioBatch,
    references: Sequence[str],
    hypothesis_labels: Sequence[Sequence[int]],
) -> list[str]:
    """Return, for each wrong utterance, `search` if `model` prefers the reference, else `model`."""
    sources = ["model"] * len(references)
    encodable = [index for index, text in enumerate(references) if model.tokens.can_encode(text)]
    if not encodable:
        return sources
    transcripts = [
        *(model.tokens.encode(references[index]) for index in encodable),
        *(hypothesis_labels[index] for index in encodable),
    ]
    encoded = encode_batch(model, batch).select_streams(2 * encodable)
    scores = compute_forced_scores(model, encoded, transcripts)
    for index, (reference_score, hypothesis_score) in zip(
        encodable, scores.reshape(2, -1).T, strict=True
    ):
        if np.isfinite(hypothesis_score) and reference_score > hypothesis_score + SCORE_TOLERANCE:
            sources[index] = "search"
    return sources


@torch.inference_mode()
def compute_forced_scores(
    model: Recognizer, encoded: EncodedBatch, transcripts: Sequence[Sequence[int]]
) -> DoubleArray:
    """Return the search's objective for each stream's transcript, with length rule and LM."""
    options = model.create_search_options(len(transcripts), model.decode)
    options = replace(options, beam=FORCED_BEAM, margin=math.inf)
    scorer = ForcedDecodingScorer(transcripts, len(model.tokens))
    search = model.family.search(options.add_scorer(1.0, scorer))
    decode_frames(TextDecoder(search, model.tokens), encoded)
    return search.get_best()[1]


def select_example_utterance(utterances: pd.DataFrame) -> int:
    """Return the index of a short utterance of distinct words, the same for every model."""
    words = utterances["text"].map(split_units)
    length_distance = (words.map(len) - EXAMPLE_WORD_COUNT).abs()
    distinct_distance = (words.map(set).map(len) - EXAMPLE_WORD_COUNT).abs()
    return int((length_distance + distinct_distance).idxmin())


@torch.inference_mode()
def serialize_alignment(model: Recognizer, corpus: Corpus, utterance_index: int) -> str:
    """Return JSON with the spectrogram and the [labels, frames] alignment matrix, from 0 to 99."""
    waveform = corpus.read_waveform(utterance_index)
    encoded = encode_batch(model, AudioBatch([waveform], corpus, [utterance_index]))
    search = model.family.search(model.create_search_options(1, model.decode))
    decode_frames(TextDecoder(search, model.tokens), encoded)
    node = search.get_best()[0][0]
    labels = search.beam.prefixes.read_sequence(node)
    title, weights = model.family.compute_alignment_matrix(
        Encoded(encoded.frames, encoded.lengths),
        labels,
        search.beam.prefixes.read_sequence(node, STEP),
    )
    log_mels = LogMel(model.spec.features).compute_utterances([waveform])[0]
    levels = (log_mels - log_mels.min()) / (log_mels.max() - log_mels.min() + 1e-6)
    return json.dumps(
        {
            "title": title,
            "labels": [model.tokens.pieces[label].strip() for label in labels],
            "weights": _convert_to_pixels(weights),
            "frame_ms": model.frame_ms,
            "spectrogram": _convert_to_pixels(levels[::SPECTROGRAM_STRIDE].T),
            "spectrogram_ms": SPECTROGRAM_STRIDE * FRAME_MS,
        },
        separators=(",", ":"),
    )


def _convert_to_pixels(values: torch.Tensor) -> list[list[int]]:
    return (MAX_PIXEL_VALUE * values).round().int().tolist()
