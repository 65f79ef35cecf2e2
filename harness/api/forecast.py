"""Forecast the time of trials, by timing a few real training steps and a sample of decoding."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from harness.baselines.pretrained import load_pretrained_transcriber
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus, compute_hours
from harness.errors import format_error_with_location
from harness.evaluation.batching import MIN_BATCH_SIZE
from harness.evaluation.compute_time import REPEAT_COUNT
from harness.evaluation.conditions import ConditionedAudio
from harness.evaluation.error_rates import count_utterance_errors
from harness.evaluation.lm_weights import COARSE_INDICES, COARSE_SECONDS, FINE_SECONDS
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.evaluation.utterances import transcribe_as_streams
from harness.experiment.collect import read_training_state
from harness.experiment.executors.local import assign_devices
from harness.experiment.planning.corpus_artifacts import load_lm
from harness.experiment.planning.estimate import estimate_training_hours
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_training import build_trainer
from harness.recognizer.cached_features import load_cached_features, open_training_cache
from harness.recognizer.model import Recognizer
from harness.recognizer.options import DecodeOptions
from harness.recognizer.streaming import iterate_chunks
from harness.recognizer.transcriber import LiveTranscriber
from harness.storage import compute_hash
from harness.training.budget import Budget

logger = logging.getLogger(__name__)

TIMED_STEPS = 12
PRETRAINED_SAMPLE_HOURS = 0.1  # a frozen encoder's features are computed for this much only
LIVE_SAMPLE_SECONDS = 2
TYPICAL_FUSION_WEIGHTS = {"lm_weight": 0.5, "lm_bonus": 1.0}
OVERHEAD_SECONDS = 1.0  # starting a worker, loading data and writing files


@dataclass(frozen=True)
class _TrainingSpeed:
    """Costs in seconds of compute for each second of audio, and the briefly trained model."""

    model: Recognizer
    step_cost: float
    dev_check_cost: float


@dataclass(frozen=True)
class _DecodingSpeed:
    """Costs in seconds of compute for each second of audio."""

    offline_cost: float
    streaming_cost: float
    live_cost: float


def forecast_trials(trials: list[Trial]) -> list[float | None]:
    """Return the seconds that each trial still needs on its device, or None if that is unknown.

    Work that trials share, such as the training of one model, counts for the first of them.
    """
    forecaster = _Forecaster()
    thread_count = torch.get_num_threads()
    try:
        return [forecaster.forecast_trial(trial) for trial in trials]
    finally:
        torch.set_num_threads(thread_count)


class _Forecaster:
    def __init__(self) -> None:
        self._training_speeds: dict[str, _TrainingSpeed] = {}
        self._decoding_speeds: dict[str, _DecodingSpeed] = {}
        self._counted_directories: set[Path] = set()

    def forecast_trial(self, trial: Trial) -> float | None:
        device = torch.device(assign_devices(trial.device_type, 1, 1)[0])
        if trial.is_done or not self._claim_directory(trial.directory):
            return 0.0
        if trial.settings.family == "imported":
            return OVERHEAD_SECONDS
        torch.set_num_threads(trial.settings.training.threads)
        try:
            if trial.settings.is_baseline:
                return _forecast_pretrained(trial, device)
            return self._forecast_model(trial, device)
        except Exception as error:  # a run would record this trial as failed, and continue
            logger.warning("%s fails: %s.", trial.title, format_error_with_location(error))
            return None

    def _claim_directory(self, directory: Path) -> bool:
        is_new = directory not in self._counted_directories
        self._counted_directories.add(directory)
        return is_new

    def _forecast_model(self, trial: Trial, device: torch.device) -> float:
        settings = trial.settings
        key = compute_hash(
            trial.corpus.fingerprint,
            trial.spec.model_dump(),
            trial.tokens_hash,
            settings.augment.model_dump(),
            settings.training.model_dump(exclude={"learning_rate", "weight_decay"}),
        )
        if key not in self._training_speeds:
            logger.info("Timing %s", trial.title)
            self._training_speeds[key] = _measure_training_speed(trial, device)
        training = self._training_speeds[key]
        key = compute_hash(key, settings.decode.model_dump())
        if key not in self._decoding_speeds:
            self._decoding_speeds[key] = _measure_decoding_speed(trial, training.model)
        seconds = _forecast_decoding(trial, self._decoding_speeds[key])
        if not trial.is_trained and self._claim_directory(trial.training_directory):
            seconds += OVERHEAD_SECONDS + _forecast_training(trial, training)
        if trial.spec.pretrained:
            seconds += self._forecast_features(trial)
        return seconds

    def _forecast_features(self, trial: Trial) -> float:
        cache = open_training_cache(trial.spec, trial.corpus)
        if not self._claim_directory(cache.directory):
            return 0.0
        state = cache.read_state()
        index = trial.corpus.index
        training_rows = trial.corpus.get_training_subset(trial.settings.data.train_hours)
        is_required = (index["split"] != "train") | index.index.isin(training_rows.index)
        missing_hours = compute_hours(index[is_required & ~state.is_computed])
        return float(state.seconds * missing_hours / compute_hours(index[state.is_computed]))


def _forecast_pretrained(trial: Trial, device: torch.device) -> float:
    logger.info("Timing %s", trial.title)
    corpus = trial.corpus
    options = trial.settings.baseline_options
    start_time = _read_clock(device)
    transcriber = load_pretrained_transcriber(options, corpus.normalizer, device)
    loading_seconds = _read_clock(device) - start_time
    sample = corpus.get_split(trial.test_sets[0]).head(options.batch_size)
    cost = _measure_cost(partial(count_utterance_errors, transcriber, corpus), sample, device)
    return loading_seconds + _forecast_decoding(trial, _DecodingSpeed(cost, cost, cost))


def _forecast_training(trial: Trial, speed: _TrainingSpeed) -> float:
    options = trial.settings.training
    step_seconds = trial.settings.budget.seconds
    if step_seconds is None:
        step_seconds = speed.step_cost * 3600 * estimate_training_hours(trial) / options.ranks
    dev_seconds = 3600 * compute_hours(trial.corpus.get_split("dev").head(options.dev_utterances))
    remaining_fraction = 1 - float(read_training_state(trial).get("progress", 0.0))
    check_seconds = options.dev_checks * dev_seconds * speed.dev_check_cost
    return remaining_fraction * (step_seconds + check_seconds)


def _forecast_decoding(trial: Trial, speed: _DecodingSpeed) -> float:
    settings = trial.settings
    evaluation = settings.evaluation
    dev = trial.corpus.get_split("dev")
    offline_seconds = 3600 * compute_hours(dev)
    if settings.decode.lm != "none" and not settings.is_baseline:
        offline_seconds += _count_lm_search_seconds(
            settings.decode, 3600 * compute_hours(dev.head(settings.training.dev_utterances))
        )
    seconds = offline_seconds * speed.offline_cost
    for split in trial.test_sets:
        test_seconds = 3600 * compute_hours(trial.corpus.get_split(split))
        seconds += test_seconds * len(evaluation.conditions) * speed.streaming_cost
        if not settings.is_baseline:
            seconds += min(test_seconds, evaluation.diagnosed_seconds) * speed.offline_cost
        seconds += min(test_seconds, evaluation.timed_seconds) * REPEAT_COUNT * speed.live_cost
    return seconds


def _count_lm_search_seconds(decode: DecodeOptions, dev_seconds: float) -> float:
    """The audio that the choice of the fusion weights decodes, summed over the candidates."""
    open_count = [decode.lm_weight, decode.lm_bonus].count(None)
    if not open_count:
        return 0.0
    coarse_seconds = len(COARSE_INDICES) ** open_count * min(dev_seconds, COARSE_SECONDS)
    fine_count = 2 + 2 * open_count  # at least a minimum, its neighbors, and a weight of 0
    return coarse_seconds + fine_count * min(dev_seconds, FINE_SECONDS)


def _measure_training_speed(trial: Trial, device: torch.device) -> _TrainingSpeed:
    """The steps span a whole short budget, so they include each phase of a family's schedule."""
    updates: dict[str, object] = {
        "budget": Budget(steps=TIMED_STEPS),
        "training": trial.settings.training.model_copy(update={"ranks": 1}),
    }
    if trial.spec.pretrained:
        subset = {"train_hours": PRETRAINED_SAMPLE_HOURS}
        updates["data"] = trial.settings.data.model_copy(update=subset)
    probe = replace(trial, settings=trial.settings.model_copy(update=updates))
    trainer = build_trainer(probe, device)
    spent = trainer.state.spent
    trainer.model.train()
    for first_step in (0, TIMED_STEPS - 1):  # compile the kernels of the first and last phases
        spent.steps = first_step
        trainer.step()
    spent.steps = 0
    spent.audio_hours = 0.0

    def run_steps() -> None:
        while trainer.progress < 1:
            trainer.step()

    step_seconds = _time_call(run_steps, device)
    model = trainer.model.eval()
    sample = _select_sample(trial.corpus)
    load_cached_features(model, trial.corpus, list(sample.index))
    greedy = RecognizerTranscriber(model, DecodeOptions(beam=1))
    return _TrainingSpeed(
        model,
        step_seconds / (3600 * spent.audio_hours),
        _measure_cost(partial(count_utterance_errors, greedy, trial.corpus), sample, device),
    )


def _measure_decoding_speed(trial: Trial, model: Recognizer) -> _DecodingSpeed:
    corpus = trial.corpus
    decode = trial.settings.decode
    if decode.lm != "none":
        model.set_lm(load_lm(corpus, trial.settings))
        decode = decode.model_copy(update=TYPICAL_FUSION_WEIGHTS)
    transcriber = RecognizerTranscriber(model, decode)
    audio = ConditionedAudio(corpus)
    sample = _select_sample(corpus)
    waveform = corpus.read_waveform(sample.index[0])[: LIVE_SAMPLE_SECONDS * SAMPLE_RATE]
    return _DecodingSpeed(
        _measure_cost(partial(count_utterance_errors, transcriber, corpus), sample, model.device),
        _measure_cost(partial(transcribe_as_streams, transcriber, audio), sample, model.device),
        _time_call(lambda: _stream_waveform(transcriber, waveform), model.device)
        * SAMPLE_RATE
        / len(waveform),
    )


def _stream_waveform(transcriber: LiveTranscriber, waveform: np.ndarray) -> None:
    stream = transcriber.create_stream()
    for _, (chunk,) in iterate_chunks([waveform], transcriber.chunk_ms):
        stream.push(chunk)
    stream.finish()


def _select_sample(corpus: Corpus) -> pd.DataFrame:
    """One batch of dev utterances, near the length that the typical second of audio belongs to."""
    dev = corpus.get_split("dev")
    typical_length = np.average(dev["samples"], weights=dev["samples"])
    return dev.loc[(dev["samples"] - typical_length).abs().nsmallest(MIN_BATCH_SIZE).index]


def _measure_cost(
    decode_rows: Callable[[pd.DataFrame], object], sample: pd.DataFrame, device: torch.device
) -> float:
    decode_rows(sample.nsmallest(1, "samples"))  # loads the kernels
    return _time_call(lambda: decode_rows(sample), device) / (3600 * compute_hours(sample))


def _time_call(function: Callable[[], object], device: torch.device) -> float:
    start_time = _read_clock(device)
    function()
    return _read_clock(device) - start_time


def _read_clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
