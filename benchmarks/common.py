"""Trial preparation and resource measurement that the benchmarks share."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.api.planning import plan_experiment
from harness.experiment.config.loader import load_experiment
from harness.experiment.planning.corpus_artifacts import ensure_features, ensure_word_times
from harness.experiment.planning.trial import Trial

MEMORY_SAMPLING_INTERVAL_SECONDS = 0.02


def prepare_trials(experiment: str, settings: dict[str, Any], workdir: Path) -> list[Trial]:
    """Return the trials of the study `families`, with their features and word times cached."""
    trials = plan_experiment(load_experiment(experiment, settings), ["families"], workdir).trials
    for trial in trials:
        ensure_features(trial.corpus, trial.settings.features)
        ensure_word_times(trial.corpus)
    return trials


@dataclass
class ResourceUsage:
    """`peak_megabytes` is this process's anonymous resident memory, without mapped files."""

    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_megabytes: int = 0


@contextmanager
def measure_usage() -> Iterator[ResourceUsage]:
    """Yield a result that is complete after the block. It reads /proc, so it needs Linux."""
    usage = ResourceUsage()
    finished = threading.Event()

    def sample_memory() -> None:
        while not finished.wait(MEMORY_SAMPLING_INTERVAL_SECONDS):
            (kilobytes,) = re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())
            usage.peak_megabytes = max(usage.peak_megabytes, int(kilobytes) // 1024)

    threading.Thread(target=sample_memory, daemon=True).start()
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    try:
        yield usage
    finally:
        finished.set()
    usage.wall_seconds = time.perf_counter() - start_time
    usage.cpu_seconds = time.process_time() - start_cpu_time
