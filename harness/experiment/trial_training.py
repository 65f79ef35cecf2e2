"""Train the model of one trial and store it in the training directory."""

import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from harness.aligner.word_times import load_word_times
from harness.data.batches import BatchDataset
from harness.data.corpus import Corpus
from harness.data.examples import TrainingUtterances
from harness.data.feature_cache import FeatureCache
from harness.data.sampler import BatchSampler
from harness.evaluation.diagnosis import count_unalignable
from harness.evaluation.error_rates import count_utterance_errors
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.experiment.executors.environment import describe_environment
from harness.experiment.planning.corpus_artifacts import load_tokens
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_files import (
    CHECKPOINT_FILE,
    PROGRESS_FILE,
    RESULT_FILE,
    TRAINING_FILE,
)
from harness.metrics.edits import compute_error_rates, get_errors_and_lengths
from harness.nets.devices import prepare_device
from harness.recognizer.cached_features import open_training_cache
from harness.recognizer.model import Recognizer, compute_audio_ids
from harness.recognizer.model_file import MODEL_FILE, load_model, save_model
from harness.recognizer.options import DecodeOptions
from harness.recognizer.spec import ModelSpec
from harness.storage import write_json
from harness.training.distributed import DistributedTrainer, start_ranks
from harness.training.initialization import copy_initial_weights, load_pretrained_layers
from harness.training.loop import DevResult, Trainer


def train_trial(trial: Trial, device: torch.device) -> None:
    """Train or resume the model of `trial`, and write its weights and its summary."""
    directory = trial.training_directory
    for stale_result in directory.glob(f"*/{RESULT_FILE}"):  # decodings of weights that are gone
        shutil.rmtree(stale_result.parent)
    with start_ranks(trial.settings.training.ranks, device, partial(_train_replica, trial)):
        trainer = build_trainer(trial, device)
        state = trainer.run(
            directory / CHECKPOINT_FILE, partial(_write_progress, directory / PROGRESS_FILE)
        )
    model = trainer.model
    save_model(model, directory / MODEL_FILE)
    utterances = _get_training_utterances(trial)
    precision = str(trainer.dtype).removeprefix("torch.")
    summary = {
        **asdict(state),
        "settings": trial.settings.export_experiment(),
        "fingerprint": trial.corpus.fingerprint,
        "train_utterances": len(utterances),
        "train_unalignable": count_unalignable(model, utterances),
        "feature_seconds": float(trainer.dataset.cache.read_state().seconds),
        "pretrained_parameters": model.spec.count_frozen_parameters(),
        "streaming": model.streaming,
        "look_ahead_ms": model.look_ahead_ms,
        "tokens": len(model.tokens),
        "environment": describe_environment(device) | {"precision": precision},
    }
    write_json(directory / TRAINING_FILE, summary)
    for name in (CHECKPOINT_FILE, PROGRESS_FILE):
        (directory / name).unlink(missing_ok=True)


def _train_replica(trial: Trial, device: torch.device) -> None:
    build_trainer(trial, device).run(trial.training_directory / CHECKPOINT_FILE, lambda _: None)


def ensure_trial_features(trial: Trial, device: torch.device | str) -> None:
    """Compute the frames that `trial` trains on and, if they are expensive, those it decodes."""
    prepare_device(torch.device(device))
    corpus = trial.corpus
    open_training_cache(trial.spec, corpus).ensure_built(
        _get_training_utterances(trial).index, device
    )
    front_end = trial.spec.create_front_end(trial.spec.encoder.chunk_ms)
    if front_end.is_expensive:
        is_decoded = corpus.index["split"].isin(["dev", *trial.test_sets])
        FeatureCache(corpus, front_end).ensure_built(corpus.index.index[is_decoded], device)


def build_trainer(trial: Trial, device: torch.device) -> Trainer:
    """Return the trainer of `trial`, which is distributed inside `start_ranks`."""
    prepare_device(device, for_training=True)
    settings = trial.settings
    options = settings.training
    rows = _get_training_utterances(trial)
    cache = open_training_cache(trial.spec, trial.corpus).ensure_built(rows.index, device)
    model = _initialize_model(trial, cache)
    utterances = TrainingUtterances(rows, load_word_times(trial.corpus), cache)
    statistics = model.statistics.numpy().copy()
    dev = trial.corpus.get_split("dev").head(options.dev_utterances)
    trainer_class = DistributedTrainer if torch.distributed.is_initialized() else Trainer
    return trainer_class(
        model.to(device),
        BatchDataset(cache, rows.index, statistics, model.tokens, settings.augment, settings.seed),
        BatchSampler(
            utterances, settings.augment, settings.seed, options.batch_size, options.batch_seconds
        ),
        settings.budget,
        options,
        partial(evaluate_checkpoint, trial.corpus, dev),
    )


def evaluate_checkpoint(corpus: Corpus, utterances: pd.DataFrame, model: Recognizer) -> DevResult:
    """Decode `utterances` greedily.

    The error that chooses the checkpoint counts at most 100% for an utterance, so that one
    looping hypothesis cannot outweigh the progress on all others.
    """
    transcriber = RecognizerTranscriber(model, DecodeOptions(beam=1))
    counts = count_utterance_errors(transcriber, corpus, utterances)
    errors, lengths = get_errors_and_lengths(counts, corpus.info["lead_metric"])
    bounded_error = 100 * float(np.minimum(errors, lengths).sum() / lengths.sum())
    rates = compute_error_rates(counts)
    return DevResult(bounded_error, {"dev_wer": rates["wer"], "dev_cer": rates["cer"]})


def _initialize_model(trial: Trial, cache: FeatureCache) -> Recognizer:
    settings = trial.settings
    initial = None
    if path := settings.training.init_from:
        initial = load_model(Path(path), settings.family, settings.encoder.kind)
    tokens = initial.tokens if initial else load_tokens(trial.corpus, settings.tokens)
    torch.manual_seed(settings.seed)
    model = Recognizer(_get_training_spec(trial), tokens)
    model.normalizer = trial.corpus.normalizer
    audio_ids = compute_audio_ids(_get_training_utterances(trial)["audio_hash"].tolist())
    if initial is None:
        model.statistics.copy_(torch.from_numpy(cache.statistics))
        load_pretrained_layers(model)
    else:
        copy_initial_weights(model, initial)
        if initial.training_audio_ids is not None:
            audio_ids = np.union1d(audio_ids, initial.training_audio_ids)
    model.training_audio_ids = audio_ids
    return model


def _get_training_spec(trial: Trial) -> ModelSpec:
    """Dev checks must not depend on which of a model's decodings happens to come first."""
    options = trial.settings.family_options.reset_decoding_fields().model_dump()
    encoder = trial.spec.encoder.reset_decoding_fields()
    return trial.spec.model_copy(update={"options": options, "encoder": encoder})


def _get_training_utterances(trial: Trial) -> pd.DataFrame:
    return trial.corpus.get_training_subset(trial.settings.data.train_hours)


def _write_progress(path: Path, trainer: Trainer) -> None:
    progress = {
        "progress": trainer.progress,
        "started": trainer.state.started,
        "curve": trainer.state.curve,
    }
    if "gradient_norm" in (metrics := trainer.compute_training_metrics()):
        progress["loss"] = metrics["loss"]
    write_json(path, progress)
