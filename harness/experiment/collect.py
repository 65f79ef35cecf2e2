"""Read the directories of a trial into a TrialResult."""

from contextlib import suppress
from typing import Any, cast

import pandas as pd

from harness.aligner.word_times import get_word_time_source
from harness.errors import InputError
from harness.experiment.config.schema import TrialSettings
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_files import PROGRESS_FILE, RESULT_FILE, TRAINING_FILE
from harness.families import find_family
from harness.recognizer.model_file import MODEL_FILE
from harness.results import (
    CLEAN_CONDITION,
    UTTERANCES_FILE,
    CorpusDetails,
    DecodingResult,
    ResultRow,
    TrialDetails,
    TrialResult,
    read_decoding_result,
)
from harness.storage import read_json

TRAINING_COLUMNS = (
    "resumes",
    "train_unalignable",
    "look_ahead_ms",
    "tokens",
    "chosen_step",
    "feature_seconds",
)


def read_training_state(trial: Trial) -> dict[str, Any]:
    """Return the training summary, or else the progress so far, or else an empty dict."""
    if trial.settings.is_baseline:
        return {}
    if not trial.is_trained:
        with suppress(InputError):  # training has not started, or has just finished
            return read_json(trial.training_directory / PROGRESS_FILE)
    return read_json(trial.training_directory / TRAINING_FILE) if trial.is_trained else {}


def collect_trial_result(trial: Trial, error: str | None = None) -> TrialResult:
    """Return the current state of `trial`. It has no rows until it is done or has an `error`."""
    training = read_training_state(trial)
    details = _build_details(trial, training)
    entry = TrialResult(trial.study, trial.name, trial.factors, details, training.get("curve", []))
    if trial.is_done:
        decoding = read_decoding_result(trial.directory / RESULT_FILE)
        entry.results = _build_rows(trial, training, decoding)
        entry.utterances = _read_utterances(trial)
        details["environment"] = details["environment"] or decoding.get("environment", {})
        if decoding["trigger"]:
            details["trigger"] = {
                "word": trial.settings.trigger_word,
                "curves": decoding["trigger"],
            }
    elif error:
        failure = _build_system_columns(trial) | {"status": "failed", "error": error}
        entry.results = [
            cast(ResultRow, failure | {"test_set": name, "condition": CLEAN_CONDITION})
            for name in trial.test_sets or ["dev"]
        ]
    return entry


def _build_details(trial: Trial, training: dict[str, Any]) -> TrialDetails:
    settings = trial.settings
    sized_fields = set() if settings.is_baseline else {"width", "hidden"}
    details = TrialDetails(
        settings=settings.export_experiment(),
        encoder=trial.spec.encoder.model_dump(include=sized_fields),
        tuning_trials=settings.budget.tuning_trials,
        corpus=_build_corpus_details(trial),
        scored=_get_scored_unit(settings),
        started=training.get("started"),
        environment=training.get("environment", {}),
    )
    if trial.tuning is not None:
        details["tuning"] = trial.tuning
    return details


def _build_corpus_details(trial: Trial) -> CorpusDetails:
    corpus = trial.corpus
    return CorpusDetails(
        name=trial.settings.data.label,
        fingerprint=corpus.fingerprint,
        revision=corpus.info["revision"],
        credit=corpus.info["credit"],
        synthetic=corpus.info["synthetic"],
        lead_metric=corpus.info["lead_metric"],
        notes=corpus.info["notes"],
        normalizer=corpus.info["normalizer"],
        word_times=get_word_time_source(corpus),
        test_keys={name: corpus.compute_split_key(name)[:16] for name in trial.test_sets},
        directory=corpus.directory.relative_to(trial.workdir).as_posix(),
    )


def _get_scored_unit(settings: TrialSettings) -> str:
    """Only trials with the same unit can be ranked together."""
    if settings.is_baseline:
        return "words"
    if not find_family(settings.family).transcribes:
        return "detections"
    return "phones" if settings.tokens.kind == "phoneme" else "words"


def _build_system_columns(trial: Trial) -> dict[str, Any]:
    """The columns that the settings decide. A baseline's decoding replaces some of them."""
    settings = trial.settings
    is_trained = not settings.is_baseline
    aids = settings.family_options.get_active_aids() if is_trained else []
    return {
        "corpus": settings.data.label,
        "family": settings.family,
        "seed": settings.seed,
        "baseline": settings.is_baseline,
        "streaming": trial.streaming,
        "aids": "; ".join(aid.name for aid in aids),
        "word_time_aids": any(aid.uses_word_times for aid in aids),
        "parameters": trial.parameters if is_trained else None,
        "pretrained_parameters": trial.spec.count_frozen_parameters() if is_trained else None,
        "init_from": settings.get_effective_settings().get("training.init_from"),
    }


def _build_training_columns(trial: Trial, training: dict[str, Any]) -> dict[str, Any]:
    return {
        **{f"train_{unit}": amount for unit, amount in training["spent"].items()},
        **{name: training[name] for name in TRAINING_COLUMNS},
        "dev_check_seconds": training["evaluation_seconds"],
        "model": (trial.directory / MODEL_FILE).relative_to(trial.workdir).as_posix(),
    }


def _build_rows(
    trial: Trial, training: dict[str, Any], decoding: DecodingResult
) -> list[ResultRow]:
    shared = _build_system_columns(trial) | decoding["chosen"]
    shared |= {"status": "ok", "decoding_seconds": decoding["seconds"]}
    if dev_rates := decoding["dev"]:
        shared |= {"dev_wer": dev_rates["wer"], "dev_cer": dev_rates["cer"]}
    if not trial.settings.is_baseline:
        shared |= _build_training_columns(trial, training)
        if shared["dev_cer"] > trial.settings.evaluation.max_dev_cer:
            shared["status"] = "not_converged"
    rows = []
    for metrics in decoding["tests"] or [{"test_set": "dev", "condition": CLEAN_CONDITION}]:
        row = shared | metrics
        if "oov_rate" in row:
            row["unseen_words"] = row["oov_rate"]
        if row["condition"] == CLEAN_CONDITION:
            row |= _get_detection_columns(decoding["trigger"].get(row["test_set"], []))
        rows.append(cast(ResultRow, row))
    return rows


def _get_detection_columns(curve: list[dict[str, Any]]) -> dict[str, Any]:
    unbiased_point = next((point for point in curve if point["bias"] == 0), {})
    return {name: value for name, value in unbiased_point.items() if name.startswith("trigger_")}


def _read_utterances(trial: Trial) -> pd.DataFrame | None:
    if not (trial.directory / UTTERANCES_FILE).is_file():
        return None
    table = pd.read_parquet(trial.directory / UTTERANCES_FILE)
    table = table.drop(columns=["partials", "partial_times_s"], errors="ignore")
    table.insert(0, "trial", trial.name)
    return table
