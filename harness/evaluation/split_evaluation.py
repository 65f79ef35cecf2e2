"""Any transcriber's metrics on a test set, under each condition: errors, latency and compute."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.evaluation.batching import select_first_seconds
from harness.evaluation.compute_time import ComputeTime, measure_compute_time
from harness.evaluation.conditions import ConditionedAudio
from harness.evaluation.options import EvaluationOptions
from harness.evaluation.utterances import build_utterance_table, transcribe_as_streams
from harness.metrics.edits import compute_bleu, compute_error_rates
from harness.metrics.latency import summarize_delays
from harness.metrics.uncertainty import ErrorCounts, compute_confidence_interval
from harness.recognizer.transcriber import Hypothesis, LiveTranscriber, Transcriber

logger = logging.getLogger(__name__)

GROUP_PREFIX = "group."


@dataclass
class SplitEvaluation:
    """One system on one test set under one condition.

    Attributes:
        metrics: The result row, with `test_set` and `condition`.
        utterances: A row for each utterance, indexed as in the corpus.
        hypotheses: The system's outputs, by that index.
    """

    metrics: dict[str, Any]
    utterances: pd.DataFrame
    hypotheses: dict[int, Hypothesis]


def evaluate_split(
    transcriber: Transcriber,
    corpus: Corpus,
    split: str,
    options: EvaluationOptions,
    renormalize: bool = False,
) -> Iterator[SplitEvaluation]:
    """Yield the evaluation of `split` under each of `options.conditions`, clean first.

    Compute is timed once, on clean audio.

    Args:
        transcriber: The system.
        corpus: The test data.
        split: The test set's name.
        options: What to measure.
        renormalize: Apply `corpus.normalizer` to the output of a system that uses another.
    """
    rows = corpus.get_split(split)
    group_columns = options.find_group_columns(corpus)
    compute_time = None
    if isinstance(transcriber, LiveTranscriber):
        timed_indices = select_first_seconds(rows, options.timed_seconds).index
        waveforms = [corpus.read_waveform(index) for index in timed_indices]
        compute_time = measure_compute_time(transcriber, waveforms)
    for condition in options.conditions:
        audio = ConditionedAudio(corpus, condition, options.noise_files)
        hypotheses = transcribe_as_streams(transcriber, audio, rows)
        if renormalize:
            hypotheses = {
                index: hypothesis.transform_texts(corpus.normalizer)
                for index, hypothesis in hypotheses.items()
            }
        table = build_utterance_table(transcriber, audio, rows, hypotheses)
        for name, column in group_columns.items():
            table[GROUP_PREFIX + name] = rows[column].fillna("")
        metrics = {"test_set": split, "condition": condition} | summarize_errors(table)
        has_emission_times = any(each.partials is not None for each in hypotheses.values())
        metrics |= _summarize_latency(table, has_emission_times, compute_time)
        if any(each.first_pass_text is not None for each in hypotheses.values()):
            metrics |= _summarize_first_pass(transcriber, audio, rows, hypotheses)
        if options.bleu:
            metrics["bleu"] = compute_bleu(list(table["reference"]), list(table["hypothesis"]))
        logger.info("%s, %s: WER %.2f%%", split, condition, metrics["wer"])
        yield SplitEvaluation(metrics, table, hypotheses)


def summarize_errors(table: pd.DataFrame) -> dict[str, Any]:
    """Return the error rates of an utterance table, with their confidence intervals."""
    metrics = compute_error_rates(table)
    for metric in ("wer", "cer"):
        interval = compute_confidence_interval(ErrorCounts.group_by_speaker([table], metric))
        metrics[f"{metric}_low"], metrics[f"{metric}_high"] = interval
    is_empty = (table["hypothesis"] == "") & (table["reference"] != "")
    return metrics | {"empty_outputs": int(is_empty.sum())}


def _summarize_first_pass(
    transcriber: Transcriber,
    audio: ConditionedAudio,
    utterances: pd.DataFrame,
    hypotheses: dict[int, Hypothesis],
) -> dict[str, float | None]:
    """Score the streams as if each had ended with its first pass's transcript."""
    first_pass = {}
    for index, sample_count in zip(utterances.index, utterances["samples"], strict=True):
        hypothesis = hypotheses[index]
        end_s = sample_count / SAMPLE_RATE
        text = hypothesis.first_pass_text or ""
        partials = [partial for partial in hypothesis.partials or [] if partial[0] < end_s]
        first_pass[index] = Hypothesis(text, partials=[*partials, (end_s, text)])
    table = build_utterance_table(transcriber, audio, utterances, first_pass)
    metrics = compute_error_rates(table) | summarize_delays(table)
    return {f"first_pass_{name}": metrics[name] for name in ("wer", "delay_p50_ms", "delay_p90_ms")}


def _summarize_latency(
    table: pd.DataFrame, has_emission_times: bool, compute_time: ComputeTime | None
) -> dict[str, float | None]:
    metrics = summarize_delays(table)
    if not has_emission_times:
        metrics = dict.fromkeys(metrics)
    metrics["rtf"] = compute_time.rtf if compute_time else None
    for percentile in ("p50", "p90"):
        delay_ms = metrics[f"delay_{percentile}_ms"]
        metrics[f"delay_with_compute_{percentile}_ms"] = (
            delay_ms + compute_time.lag_ms if compute_time and delay_ms is not None else None
        )
    return metrics
