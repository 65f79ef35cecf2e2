"""The `transcribe` and `evaluate` commands. Their imports are local, so that --help is fast."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from harness.cli.parameters import AsJson, Device, Experiment, Model, Overrides, OwnFamily, Workdir
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.recognizer.model import Recognizer

logger = logging.getLogger(__name__)

ModelDevice = Annotated[Device, Option(help="Where the model runs.")]
OwnEncoder = Annotated[
    str | None, Option(help="Allow the model to import this encoder module:Class of yours.")
]


def transcribe(
    model: Model,
    audio: Annotated[
        list[Path], Argument(help="Files, or - for raw 16 kHz 16-bit mono on standard input.")
    ],
    stream: Annotated[bool, Option("--stream", help="Show the transcript as it grows.")] = False,
    chunk_ms: Annotated[
        int, Option(min=1, max=600_000, help="How much audio is fed at a time.")
    ] = 40,
    as_json: AsJson = False,
    device: ModelDevice = Device.cpu,
    workdir: Workdir = Path(),
    family: OwnFamily = None,
    encoder: OwnEncoder = None,
) -> None:
    """Transcribe audio, whole or as a live stream."""
    from harness.cli.transcribing import OutputOptions, transcribe_files

    recognizer = _open_model(model, workdir, family, encoder, device)
    raise typer.Exit(transcribe_files(recognizer, audio, OutputOptions(chunk_ms, stream, as_json)))


def evaluate(
    model: Model,
    experiment: Experiment,
    overrides: Overrides = None,
    as_json: AsJson = False,
    device: ModelDevice = Device.cpu,
    workdir: Workdir = Path(),
    family: OwnFamily = None,
    encoder: OwnEncoder = None,
) -> None:
    """Score a trained model on an experiment's test sets."""
    from harness.api.evaluating import evaluate_model
    from harness.experiment.config.loader import load_experiment

    loaded_experiment = load_experiment(experiment, overrides or ())
    recognizer = _open_model(model, workdir, family, encoder, device)
    for row in evaluate_model(recognizer, loaded_experiment, workdir):
        if not as_json:
            print(format_evaluation(row))
            continue
        print(json.dumps(row))
        if row["training_clips"]:
            logger.warning(_format_training_overlap(row))


def _open_model(
    path: Path, workdir: Path, family: str | None, encoder: str | None, device: Device
) -> "Recognizer":
    import torch

    from harness.recognizer.model_file import load_model

    if device == Device.cuda and not torch.cuda.is_available():
        raise InputError("--device is cuda, but torch finds no GPU. Use --device cpu.")
    torch.set_num_threads(1)  # a streaming step is too small to share between threads
    return load_model(path if path.exists() else workdir / path, family, encoder, device.value)


def format_evaluation(row: dict[str, Any]) -> str:
    """Return the lines that `evaluate` prints for one row of `evaluate_model`."""
    metric = row["lead_metric"]
    speech = " (synthetic speech)" if row["synthetic"] else ""
    condition = "" if row["condition"] == "clean" else f", {row['condition']}"
    lines = [
        f"{row['corpus']}{speech}, {row['test_set']}{condition}: {row['clips']} clips scored, "
        f"{row['skipped_clips']} skipped. Normalizer: {row['normalizer']}",
        "WER {wer:.2f}%, CER {cer:.2f}%. Words: {reference_words}, with {substitutions} "
        "substituted, {deletions} deleted and {insertions} inserted".format(**row),
        f"95% interval of {metric.upper()}: {_format_interval(row, metric)}",
    ]
    if row["training_clips"]:
        lines.append(_format_training_overlap(row))
    elif row["training_clips"] is None:
        lines.append("The model file does not list its training clips, so overlap is not checked")
    if "bleu" in row:
        lines.append(f"BLEU {row['bleu']:.1f}")
    if row["delay_p50_ms"] is not None:
        lines.append(
            f"Word delay: median {row['delay_p50_ms']:.0f} ms, "
            f"90th percentile {row['delay_p90_ms']:.0f} ms"
        )
    lines.append(
        f"Real-time factor {row['rtf']:.3f}. OOV rate {row['oov_rate']:.1f}%; the tokens cannot "
        f"spell {row['unspellable_words']:.1f}% of words"
    )
    lines += [
        f"  {name} {value or '(empty)'}: {metric.upper()} {group[metric]:.2f}% "
        f"({_format_interval(group, metric)}), {group['reference_words']} words"
        for name, groups in row.get("groups", {}).items()
        for value, group in groups.items()
    ]
    return "\n".join(lines)


def _format_interval(metrics: dict[str, Any], metric: str) -> str:
    return f"{metrics[f'{metric}_low']:.1f} to {metrics[f'{metric}_high']:.1f}"


def _format_training_overlap(row: dict[str, Any]) -> str:
    return (
        f"Warning: {row['training_clips']} of the {row['clips']} clips of {row['test_set']} were "
        "in the model's training data, so the error rate is too low"
    )
