"""Time and memory of each stage on a large corpus: python -m benchmarks.scale HOURS

The corpus is `commands`, concatenated into clips of about 13 s that are listed repeatedly. It needs
150 MB of temporary disk space for each hour.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

from benchmarks.common import measure_usage, prepare_trials
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.data.features import FeatureOptions
from harness.data.options import DataOptions
from harness.data.prepare import prepare_corpus
from harness.experiment.planning.corpus_artifacts import ensure_features, ensure_word_times
from harness.experiment.trial_training import train_trial

SENTENCES_PER_CLIP = 5


def write_corpus(directory: Path, train_hours: float, cache_directory: Path) -> None:
    commands = prepare_corpus(DataOptions(source="commands"), cache_directory)
    directory.mkdir()
    rows = []
    for split, utterances in commands.index.groupby("split"):
        clip_indices = np.arange(len(utterances)) // SENTENCES_PER_CLIP
        for clip_index, sentences in utterances.groupby(clip_indices):
            samples = np.concatenate(list(map(commands.read_waveform, sentences.index)))
            name = f"{split}{clip_index}.wav"
            soundfile.write(directory / name, samples, SAMPLE_RATE)
            rows.append((name, " ".join(sentences["text"]), split, len(samples) / SAMPLE_RATE))
    table = pd.DataFrame(rows, columns=["file_name", "text", "split", "seconds"])
    is_train = table["split"] == "train"
    clip_count = round(3600 * train_hours / table["seconds"][is_train].mean())
    repeated = table[is_train].iloc[np.arange(clip_count) % is_train.sum()]
    table = pd.concat([repeated, table[~is_train]]).drop(columns="seconds")
    table.to_csv(directory / "metadata.csv", index=False)


def main(train_hours: float, workdir: Path) -> None:
    torch.set_num_threads(1)
    source = workdir / "corpus"
    cache_directory = workdir / "runs" / "data"
    write_corpus(source, train_hours, cache_directory)
    settings = {
        "data.source": str(source),
        "family": "ctc",
        "budget.epochs": 1,
        "budget.parameters": 100_000,
    }

    def load_corpus() -> Corpus:
        return prepare_corpus(DataOptions(source=str(source)), cache_directory)

    def train_one_epoch() -> None:
        train_trial(prepare_trials("default", settings, workdir)[0], torch.device("cpu"))

    stages: dict[str, Callable[[], object]] = {
        "reading": load_corpus,
        "features": lambda: ensure_features(load_corpus(), FeatureOptions()),
        "word times": lambda: ensure_word_times(load_corpus()),
        "one epoch": train_one_epoch,
    }
    for name, run_stage in stages.items():
        with measure_usage() as usage:
            run_stage()
        print(
            f"{train_hours:g} h, {name}: {usage.wall_seconds:.0f} s "
            f"({usage.cpu_seconds:.0f} of CPU), {usage.peak_megabytes} MB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(float(sys.argv[1]), Path(temporary))
