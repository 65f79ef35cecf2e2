"""Validate a baseline while planning, and score it on dev and test."""

from typing import Any, NamedTuple

import torch

from harness.baselines.huggingface import require_transformers
from harness.baselines.imported import ImportedTranscriber
from harness.baselines.options import ImportedOptions, PretrainedOptions
from harness.baselines.pretrained import load_pretrained_transcriber
from harness.data.corpus import Corpus
from harness.evaluation.error_rates import evaluate_error_rates
from harness.evaluation.options import EvaluationOptions
from harness.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from harness.recognizer.transcriber import Transcriber
from harness.results import CLEAN_CONDITION
from harness.settings import Settings


class BaselineScores(NamedTuple):
    """`dev` holds the error rates on dev, or None if they cannot be had."""

    dev: dict[str, Any] | None
    tests: list[SplitEvaluation]


def validate_baseline(options: Settings, corpus: Corpus) -> None:
    """Raise InputError if the baseline cannot run on `corpus`. No model is loaded."""
    if isinstance(options, ImportedOptions):
        ImportedTranscriber(options, corpus).log_coverage(corpus)
    else:
        require_transformers()


def score_baseline(
    options: Settings, corpus: Corpus, evaluation: EvaluationOptions, device: torch.device
) -> BaselineScores:
    """Score a baseline on the dev split and the test sets of `corpus`.

    Args:
        options: An instance of a class in `BASELINE_OPTIONS`.
        corpus: It needs no training split.
        evaluation: What to measure. Imported hypotheses are scored on clean audio only.
        device: Where a pretrained model runs.
    """
    if isinstance(options, ImportedOptions):
        imported = ImportedTranscriber(options, corpus)
        clean_only = evaluation.model_copy(update={"conditions": (CLEAN_CONDITION,)})
        columns = {
            split: {"missing_hypotheses": count} for split, count in imported.missing_counts.items()
        }
        return _score_splits(imported, corpus, clean_only, columns)
    assert isinstance(options, PretrainedOptions)
    pretrained = load_pretrained_transcriber(options, corpus.normalizer, device)
    parameter_count = pretrained.model.network.num_parameters()
    sizes = {"parameters": parameter_count, "pretrained_parameters": parameter_count}
    return _score_splits(
        pretrained, corpus, evaluation, dict.fromkeys(corpus.info["splits"], sizes)
    )


def _score_splits(
    transcriber: Transcriber,
    corpus: Corpus,
    options: EvaluationOptions,
    columns_by_split: dict[str, dict[str, int]],
) -> BaselineScores:
    """Score the splits in `columns_by_split`, and add those columns to their result rows."""
    dev_rates = None
    if "dev" in columns_by_split:
        dev_rates = evaluate_error_rates(transcriber, corpus, corpus.get_split("dev"))
    tests = []
    for split in filter(columns_by_split.__contains__, corpus.test_sets):
        for evaluation in evaluate_split(transcriber, corpus, split, options):
            evaluation.metrics |= {"streaming": transcriber.streaming} | columns_by_split[split]
            tests.append(evaluation)
    return BaselineScores(dev_rates, tests)
