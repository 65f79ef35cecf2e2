"""The speed of every family on one core, in one table: make speed

Each family trains briefly, by default on `commands`, and then decodes the test set. The command
takes the same KEY=VALUE settings as `harness run`. docs/performance.md describes a --baseline file.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks.common import prepare_trials
from harness.cli.display import show_table
from harness.data.corpus import compute_hours
from harness.evaluation.batching import select_first_seconds
from harness.evaluation.compute_time import measure_compute_time
from harness.evaluation.error_rates import evaluate_error_rates
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.experiment.config.loader import load_experiment, merge_layers
from harness.experiment.executors.environment import describe_environment
from harness.experiment.planning.estimate import measure_matmul_flops
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_training import build_trainer
from harness.family_catalog import FAMILIES
from harness.recognizer.model import Recognizer
from harness.recognizer.options import DecodeOptions
from harness.report.document import Table
from harness.report.names import get_family_name

TRAINING_COLUMN = "Training"
ESPNET_COLUMN = "Training, ESPnet's shapes"
BEAM_SIZES = {"Greedy": 1, "Beam 10": 10}
MAX_DECODED_UTTERANCES = 200
MAX_DECODED_SECONDS = 600
STREAMED_SECONDS = 30
DEFAULT_SETTINGS = {
    "family": [family for family in FAMILIES if family != "trigger"],
    "budget.epochs": 4,
}
# The input layer stacks eight frames, so these models have about 0.18M more parameters than theirs.
ESPNET_SETTINGS = {
    "family": ["ctc", "rnnt", "hybrid"],
    "aids": False,
    "budget": {"parameters": None, "epochs": 4},
    "tokens.kind": "char",
    "features.tail_ms": 0,
    "encoder": {"kind": "lstm", "width": 192, "hidden": 192, "layers": 3, "look_ahead_ms": 0},
    "encoder.downsampling_method": "pooling",
    "training": {"batch_size": 8, "optimizer": "adamw", "learning_rate": 0.002, "dev_checks": 2},
    "rnnt": {"predictor": "lstm", "size": 128},
    "hybrid": {"size": 128, "reach_ms": 600, "ctc_weight": 0.5},
}


def build_librispeech_settings(directory: Path) -> dict[str, Any]:
    """Return settings that train on one hour of the smallest training split in `directory`."""
    splits = [name for name in ("train-clean-5", "train-clean-100") if (directory / name).is_dir()]
    if not splits:
        raise typer.BadParameter(f"{directory} has neither train-clean-5 nor train-clean-100.")
    return {
        "data.source": str(directory),
        "data.splits": {"train": splits[0], "dev": "dev-clean", "test": "test-clean"},
        "data.train_hours": 1,
        "tokens": {"kind": "subword", "size": 256},
        "training.dev_utterances": 20,
    }


def measure_training_speed(trial: Trial, device: torch.device) -> tuple[Recognizer, float]:
    """Return the model and its seconds of audio per second in the second half of its training.

    The first half also compiles kernels for each shape.
    """
    trainer = build_trainer(trial, device)
    with tempfile.TemporaryDirectory() as directory:
        midpoint, endpoint = trainer.run(Path(directory, "checkpoint"), lambda _: None).curve
    audio_hours = endpoint["audio_hours"] - midpoint["audio_hours"]
    return trainer.model, 3600 * audio_hours / (endpoint["seconds"] - midpoint["seconds"])


def measure_trial_speeds(trial: Trial, device: torch.device) -> dict[str, float]:
    """Return the training and decoding speeds and the streaming real-time factor, by column."""
    model, training_speed = measure_training_speed(trial, device)
    speeds = {TRAINING_COLUMN: training_speed}
    corpus = trial.corpus
    utterances = corpus.get_split(trial.test_sets[0]).head(MAX_DECODED_UTTERANCES)
    utterances = select_first_seconds(utterances, MAX_DECODED_SECONDS)
    for column, beam in [*BEAM_SIZES.items()] * 2:  # the second pass, with warm caches, is kept
        transcriber = RecognizerTranscriber(model, DecodeOptions(beam=beam))
        start_time = time.perf_counter()
        evaluate_error_rates(transcriber, corpus, utterances)
        speeds[column] = 3600 * compute_hours(utterances) / (time.perf_counter() - start_time)
    indices = select_first_seconds(utterances, STREAMED_SECONDS).index
    transcriber = RecognizerTranscriber(model, DecodeOptions(beam=1))
    compute_time = measure_compute_time(transcriber, list(map(corpus.read_waveform, indices)))
    return speeds | {"Live RTF": compute_time.rtf}


def format_cells(speeds: dict[str, float], references: dict[str, float]) -> dict[str, str]:
    """Format each speed, with its ratio to the reference of its column if there is one."""
    return {
        column: (f"{value:,.0f}" if value > 10 else f"{value:.3f}")
        + (f" ({value / references[column]:.2f}×)" if references.get(column) else "")
        for column, value in speeds.items()
    }


def main(
    settings: Annotated[list[str] | None, typer.Argument()] = None,
    librispeech: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Use LibriSpeech from this directory."),
    ] = None,
    baseline: Annotated[Path | None, typer.Option(exists=True, dir_okay=False)] = None,
    shapes: Annotated[bool, typer.Option(help="Also train with ESPnet's shapes.")] = True,
    device: str = "cpu",
    workdir: Path = Path(),
) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch_device = torch.device(device)
    baseline_speeds = json.loads(baseline.read_text()) if baseline else {}
    corpus_settings = build_librispeech_settings(librispeech) if librispeech else {}
    overrides = merge_layers(
        load_experiment("quickstart", corpus_settings).overrides,
        load_experiment("quickstart", settings or ()).overrides,
    )
    trial_settings = merge_layers(DEFAULT_SETTINGS, overrides) | {"training.dev_checks": 2}
    speeds = {
        trial.settings.family: measure_trial_speeds(trial, torch_device)
        for trial in prepare_trials("quickstart", trial_settings, workdir)
    }
    shared_prefixes = ("data.", "training.precision", "training.dev_utterances")
    shared = {name: value for name, value in overrides.items() if name.startswith(shared_prefixes)}
    for trial in prepare_trials("quickstart", ESPNET_SETTINGS | shared, workdir) if shapes else []:
        _, speed = measure_training_speed(trial, torch_device)
        speeds.setdefault(trial.settings.family, {})[ESPNET_COLUMN] = speed
    ctc_speed = {TRAINING_COLUMN: speeds.get("ctc", {}).get(TRAINING_COLUMN, 0.0)}
    rows = [
        {"Family": get_family_name(family)}
        | format_cells(family_speeds, ctc_speed | baseline_speeds.get(family, {}))
        for family, family_speeds in speeds.items()
    ]
    print(
        f"Seconds of audio per second on {describe_environment(torch_device)['hardware']}, whose "
        f"float32 matrix product runs at {measure_matmul_flops() / 1e9:.0f} GFLOP/s per core.\n"
        "Training ratios are to the harness's CTC, and the others to the baseline."
    )
    show_table(Table("", "", rows, ("Family",)))


if __name__ == "__main__":
    typer.run(main)
