"""Decode dev and test with the system of one trial and store the results."""

import time
from typing import Any

import pandas as pd
import torch

from harness.baselines.scoring import score_baseline
from harness.data.text import split_units
from harness.evaluation.diagnosis import evaluate_recognizer
from harness.evaluation.error_rates import evaluate_error_rates
from harness.evaluation.keyword_spotting import compute_detection_curve
from harness.evaluation.lm_weights import choose_lm_weights
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.evaluation.split_evaluation import SplitEvaluation
from harness.experiment.executors.environment import describe_environment
from harness.experiment.planning.corpus_artifacts import load_lm
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_files import RESULT_FILE
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import MODEL_FILE, load_model, save_model
from harness.results import CLEAN_CONDITION, UTTERANCES_FILE
from harness.storage import write_atomically, write_json


def decode_trial(trial: Trial, device: torch.device) -> None:
    """Write the result file, utterance table and model of `trial` to its directory, atomically."""
    start_time = time.perf_counter()
    model = None
    if trial.settings.is_baseline:
        result, evaluations = _evaluate_baseline(trial, device)
    else:
        model = _load_model_for_decoding(trial, device)
        result, evaluations = _evaluate_model(model, trial)
    result["tests"] = [evaluation.metrics for evaluation in evaluations] or [
        {"test_set": split, "condition": CLEAN_CONDITION} for split in trial.test_sets
    ]
    with write_atomically(trial.directory) as temporary_directory:
        temporary_directory.mkdir()
        if model is not None:
            save_model(model, temporary_directory / MODEL_FILE)
        if evaluations:
            table = pd.concat([evaluation.utterances for evaluation in evaluations])
            table.to_parquet(temporary_directory / UTTERANCES_FILE, index=False, compression="zstd")
        result["seconds"] = time.perf_counter() - start_time
        write_json(temporary_directory / RESULT_FILE, result)


def _evaluate_baseline(
    trial: Trial, device: torch.device
) -> tuple[dict[str, Any], list[SplitEvaluation]]:
    settings = trial.settings
    scores = score_baseline(settings.baseline_options, trial.corpus, settings.evaluation, device)
    environment = describe_environment(device)
    return {
        "dev": scores.dev,
        "chosen": {},
        "trigger": {},
        "environment": environment,
    }, scores.tests


def _load_model_for_decoding(trial: Trial, device: torch.device) -> Recognizer:
    """Return the trained weights under this trial's decoding options, with its language model."""
    settings = trial.settings
    model = load_model(
        trial.training_directory, settings.family, settings.encoder.kind, device, trial.spec
    )
    model.decode = settings.decode
    if settings.decode.lm != "none":
        model.set_lm(load_lm(trial.corpus, settings))
        dev_rows = trial.corpus.get_split("dev").head(settings.training.dev_utterances)
        model.decode = choose_lm_weights(model, trial.corpus, dev_rows)
    return model


def _evaluate_model(
    model: Recognizer, trial: Trial
) -> tuple[dict[str, Any], list[SplitEvaluation]]:
    settings = trial.settings
    corpus = trial.corpus
    chosen_fields = {"lm_weight", "lm_bonus"} - settings.decode.get_unused_fields()
    result: dict[str, Any] = {
        "dev": evaluate_error_rates(RecognizerTranscriber(model), corpus, corpus.get_split("dev")),
        "chosen": model.decode.model_dump(include=chosen_fields),
        "trigger": {},
    }
    training_texts = corpus.get_training_subset(settings.data.train_hours)["text"]
    vocabulary = {word for text in training_texts for word in split_units(text)}
    evaluations: list[SplitEvaluation] = []
    for split in trial.test_sets:
        if model.family.transcribes:
            evaluations += evaluate_recognizer(
                model, corpus, split, settings.evaluation, vocabulary
            )
        if settings.trigger_word and model.streaming:
            result["trigger"][split] = compute_detection_curve(
                model, corpus, split, settings.trigger_word
            )
    return result, evaluations
