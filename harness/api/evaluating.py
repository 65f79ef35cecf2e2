"""Score a trained model on the test sets of an experiment."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from harness.data.corpus import Corpus
from harness.data.options import DataOptions
from harness.errors import InputError, format_suggestion
from harness.evaluation.diagnosis import evaluate_recognizer
from harness.evaluation.split_evaluation import GROUP_PREFIX, summarize_errors
from harness.experiment.config.loader import Experiment
from harness.experiment.config.schema import TrialSettings
from harness.experiment.config.sweep import expand_sweep
from harness.experiment.planning.corpus_artifacts import ensure_word_times
from harness.experiment.planning.planner import Planner
from harness.recognizer.model import Recognizer, compute_audio_ids
from harness.recognizer.options import DecodeOptions

logger = logging.getLogger(__name__)

DECODE_PREFIX = "decode."
APPLICABLE_SECTIONS = ("data", "decode", "evaluation")
LM_SOURCE_FIELDS = ("decode.lm_order", "decode.lm_text", "decode.lm_arpa")
RUN_ONLY_FIELDS = ("data.train_hours", "evaluation.max_dev_cer", "evaluation.trigger_word")
LIST_FIELDS = ("evaluation.conditions", "evaluation.group_by")


def evaluate_model(
    model: Recognizer, experiment: Experiment, workdir: Path
) -> list[dict[str, Any]]:
    """Return a result row for each corpus, test set and condition of `experiment`.

    The model decodes as it was saved, except for `decode` settings on the command line. Text is
    normalized as in its training, except for what the experiment sets explicitly.

    Raises:
        InputError: A command-line setting cannot act on a trained model.
    """
    if not model.family.transcribes:
        raise InputError("A trigger detector has no error rate. Score it with harness run.")
    _validate_overrides(experiment.overrides)
    overrides = dict(experiment.overrides)
    decode_overrides = {
        field.removeprefix(DECODE_PREFIX): overrides.pop(field)
        for field in experiment.overrides
        if field.startswith(DECODE_PREFIX)
    }
    model.decode = _apply_decode_overrides(model, decode_overrides)
    planner = Planner(workdir)
    settings_by_corpus: dict[Corpus, TrialSettings] = {}
    for point in expand_sweep(replace(experiment, overrides=overrides)):
        data = _apply_model_normalizer(point.settings.data, model)
        settings = point.settings.model_copy(update={"data": data})
        settings_by_corpus.setdefault(planner.get_corpus(settings), settings)
    return [
        row
        for corpus, settings in settings_by_corpus.items()
        for row in _evaluate_corpus(model, corpus, settings)
    ]


def _validate_overrides(overrides: dict[str, Any]) -> None:
    for field, value in overrides.items():
        section = field.partition(".")[0]
        if field in LM_SOURCE_FIELDS:
            raise InputError(f"{field} needs a new language model, so use it with harness run.")
        if section not in APPLICABLE_SECTIONS or field in RUN_ONLY_FIELDS:
            raise InputError(f"{field} has no effect in harness evaluate. Use it with harness run.")
        if isinstance(value, list) and section != "data" and field not in LIST_FIELDS:
            raise InputError(f"Give {field} one value. To compare several, use harness run.")


def _apply_decode_overrides(model: Recognizer, overrides: dict[str, Any]) -> DecodeOptions:
    for name in overrides.keys() - DecodeOptions.model_fields.keys():
        suggestion = format_suggestion(name, DecodeOptions.model_fields)
        raise InputError(f"There is no field decode.{name}. {suggestion}")
    try:
        decode = DecodeOptions(**model.decode.model_dump() | overrides)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(
            f"decode.{detail['loc'][0]} cannot be {detail['input']!r}. {detail['msg']}."
        ) from None
    for name in overrides.keys() & decode.get_unused_fields():
        raise InputError(f"decode.{name} has no effect, because decode.lm is {decode.lm}.")
    if "length_exponent" in overrides and not model.family.ranks_by_length:
        raise InputError(f"decode.length_exponent has no effect on a {model.spec.family} model.")
    model.create_search_options(1, decode)  # refuses a language model that the file lacks
    return decode


def _apply_model_normalizer(data: DataOptions, model: Recognizer) -> DataOptions:
    """Fill the normalization fields that `data` leaves unset from the model's own normalizer."""
    defaults = model.normalizer.model_dump()
    defaults["normalizer"] = defaults.pop("name")
    explicit = data.model_dump(exclude_unset=True)
    if explicit.get("normalizer", defaults["normalizer"]) != defaults["normalizer"]:
        return data
    try:
        return DataOptions(**defaults | explicit)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"This model's normalizer is {model.normalizer.name}: {reason}.") from None


def _evaluate_corpus(
    model: Recognizer, corpus: Corpus, settings: TrialSettings
) -> list[dict[str, Any]]:
    if corpus.normalizer != model.normalizer:
        logger.warning(
            f"The model was trained with the normalizer {model.normalizer.format_label()}. Its "
            f"output is scored with {corpus.normalizer.format_label()}, as the experiment asks."
        )
    settings.evaluation.validate_for_corpus(corpus)
    ensure_word_times(corpus)
    corpus_columns = {
        name: corpus.info[name] for name in ("fingerprint", "synthetic", "lead_metric")
    }
    corpus_columns["normalizer"] = corpus.normalizer.format_label()
    vocabulary = set(model.tokens.pronunciations or model.tokens.words)
    rows = []
    for split in corpus.test_sets:
        clip_counts = {
            "clips": len(corpus.get_split(split)),
            "skipped_clips": corpus.info["splits"][split]["skipped"],
            "training_clips": _count_training_clips(model, corpus.get_split(split)),
        }
        for evaluation in evaluate_recognizer(
            model, corpus, split, settings.evaluation, vocabulary
        ):
            row = (
                {"corpus": settings.data.label} | evaluation.metrics | corpus_columns | clip_counts
            )
            if settings.evaluation.group_by:
                row["groups"] = {
                    name: _summarize_groups(evaluation.utterances, name)
                    for name in settings.evaluation.group_by
                }
            rows.append(row)
    return rows


def _count_training_clips(model: Recognizer, utterances: pd.DataFrame) -> int | None:
    """Count the clips whose audio the model was trained on, or None if its file does not say."""
    if model.training_audio_ids is None:
        return None
    audio_ids = compute_audio_ids(utterances["audio_hash"].tolist())
    return int(np.isin(audio_ids, model.training_audio_ids).sum())


def _summarize_groups(table: pd.DataFrame, name: str) -> dict[str, dict[str, Any]]:
    return {
        str(value): summarize_errors(group)
        for value, group in table.groupby(GROUP_PREFIX + name)
        if group["reference_words"].any()
    }
