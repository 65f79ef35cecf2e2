"""Wall time of the commands, on small and large inputs.

python -m benchmarks.commands [CASE ...]

Run it after `make benchmark`, in the same directory: it uses the quickstart's trials and models.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

import harness
from harness.data.audio import SAMPLE_RATE
from harness.data.options import DataOptions
from harness.data.prepare import prepare_corpus
from harness.results import ExperimentResults, find_report_directories
from harness.storage import read_json

Timings = Iterator[tuple[str, float]]  # titles and seconds


def time_command(*arguments: object) -> float:
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def find_quickstart_report() -> Path:
    """Return the quickstart's report whose models exist, which the published one's do not."""
    for directory in find_report_directories(Path()):
        if directory.name.startswith("quickstart"):
            models = harness.load_results(directory).results["model"]
            if all(Path(model).is_file() for model in models):
                return directory
    sys.exit("There is no quickstart report with its models here. Run `make benchmark` first.")


def time_startup(directory: Path) -> Timings:
    yield "--help", time_command("--help")
    yield "plan quickstart", time_command("plan", "quickstart")
    yield "plan of 1,000 trials", time_command("plan", "default", f"seeds={list(range(143))}")


def time_rerun(directory: Path) -> Timings:
    yield "run quickstart, with nothing to do", time_command("run", "quickstart")
    yield "report, for all in reports/", time_command("report")


def time_trial_overhead(directory: Path) -> Timings:
    """An upper bound: a trial's time until its summary is written, less steps and dev checks."""
    (directory / "runs").mkdir()
    (directory / "runs/data").symlink_to(Path("runs/data").resolve())
    settings = ["budget.steps=2", "training.dev_checks=1"]
    time_command("run", "default", *settings, "--jobs=1", "--workdir", directory)
    summary_paths = sorted(directory.glob("runs/trials/*/training.json"), key=_get_modified_time)
    overheads = []
    for previous_path, path in pairwise(summary_paths):
        (previous_result_path,) = previous_path.parent.glob("*/result.json")
        summary = read_json(path)
        elapsed = _get_modified_time(path) - _get_modified_time(previous_result_path)
        overheads.append(elapsed - summary["spent"]["seconds"] - summary["evaluation_seconds"])
    yield "from one trial's end to the next one's first step, at most", max(overheads)


def _get_modified_time(path: Path) -> float:
    return path.stat().st_mtime


def time_scoring(directory: Path) -> Timings:
    rng = np.random.default_rng(0)
    reference = np.char.add("w", rng.integers(5000, size=1_000_000).astype(str))
    hypothesis = np.where(rng.random(len(reference)) < 0.1, "x", reference)
    files = {directory / "reference": reference, directory / "hypothesis": hypothesis}
    for line_count in (100_000, 100):
        for path, words in files.items():
            texts = map(" ".join, words.reshape(line_count, -1).tolist())
            path.write_text("".join(f"{index} {text}\n" for index, text in enumerate(texts)))
        yield f"score a million words in {line_count:,} lines", time_command("score", *files)


def time_transcription(directory: Path) -> Timings:
    corpus = prepare_corpus(DataOptions(), Path("runs/data"))
    samples = np.concatenate(list(map(corpus.read_waveform, corpus.index.index)))
    results = harness.load_results(find_quickstart_report()).results
    models = results.groupby("family")["model"].first()
    clips = {seconds: directory / f"{seconds}.wav" for seconds in (30, 360, 3600)}
    for seconds, path in clips.items():
        soundfile.write(path, samples[: seconds * SAMPLE_RATE], SAMPLE_RATE)
    yield "transcribe 30 s, hybrid", time_command("transcribe", models["hybrid"], clips[30])
    for family, model_path in models.items():
        model = harness.load_recognizer(model_path)
        model.transcribe([samples[:SAMPLE_RATE]])
        start_time = time.perf_counter()
        model.transcribe([samples[: 30 * SAMPLE_RATE]])
        yield f"Python, transcribe 30 s, {family}", time.perf_counter() - start_time
    yield "transcribe an hour, RNN-T", time_command("transcribe", models["rnnt"], clips[3600])
    for seconds in (360, 3600):
        wall_seconds = time_command("transcribe", models["rnnt"], clips[seconds], "--stream")
        yield f"the same as a stream of {seconds:,} s in 40 ms chunks", wall_seconds


def time_large_report(directory: Path) -> Timings:
    """Repeat the quickstart's families as a sweep of two factors."""
    results = ExperimentResults.load(find_quickstart_report())
    templates = [trial for trial in results.entries if trial.study == "families"]
    for trial_count in (100, 1000):
        trials = []
        for index in range(trial_count):
            level, template_index = divmod(index, len(templates))
            template = templates[template_index]
            assert template.utterances is not None
            table = template.utterances.assign(trial=str(index))
            factors = {"encoder.layers": 1 + level % 12, "decode.beam": 1 + level // 12}
            trials.append(replace(template, trial=str(index), factors=factors, utterances=table))
        ExperimentResults("large", trials).save(directory)
        yield f"report of {trial_count:,} trials", time_command("report", directory)


CASES: dict[str, Callable[[Path], Timings]] = {
    "start": time_startup,
    "rerun": time_rerun,
    "between_trials": time_trial_overhead,
    "score": time_scoring,
    "transcribe": time_transcription,
    "large_report": time_large_report,
}


def main(case_names: list[str]) -> None:
    if unknown_names := set(case_names) - CASES.keys():
        sys.exit(f"Unknown case {unknown_names.pop()}. Choose from: {', '.join(CASES)}.")
    for name in case_names:
        with tempfile.TemporaryDirectory() as directory:
            for title, seconds in CASES[name](Path(directory)):
                print(f"{seconds:7.2f} s  {title}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
