"""Small corpora, experiments and process helpers that several test files share."""

import csv
import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from harness.conformance.synthetic import TONES_HZ, synthesize_utterance

ROOT = Path(__file__).parents[1]
SPEAKER_COUNTS = {"train": 6, "dev": 2, "test": 5}
TINY = {
    "budget": {"parameters": 40_000, "steps": 120},
    "encoder": {"width": 32, "layers": 2},
    "tokens": {"kind": "word"},
    "training": {"batch_size": 8, "learning_rate": 0.02, "dev_checks": 3, "precision": "float32"},
    "augment": {"warp": 0, "frequency_masks": 0, "time_masks_per_second": 0},
    "evaluation": {"timed_seconds": 1},
    "las": {"size": 24},
    "family": "ctc",
}
STUDIES = {
    "families": {"family": ["ctc", "las"], "seeds": [0, 1]},
    "sweep": {"encoder.downsampling": [4, 8], "decode.beam": [1, 4]},
    "starved": {"budget.steps": 1},
}


def generate_tone_rows(per_speaker=6):
    """Yield (split, id, speaker, SyntheticUtterance) for every clip."""
    rng = np.random.default_rng(0)
    for split, speaker_count in SPEAKER_COUNTS.items():
        for index in range(speaker_count * per_speaker):
            text = " ".join(rng.choice(list(TONES_HZ), rng.integers(1, 5)))
            speaker = f"{split}-s{index % speaker_count}"
            yield split, f"{split}{index:03d}", speaker, synthesize_utterance(text, rng)


def write_corpus(directory, per_speaker=6):
    directory.mkdir(parents=True)
    with (directory / "metadata.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "text", "speaker", "split"])
        for split, name, speaker, utterance in generate_tone_rows(per_speaker):
            soundfile.write(directory / f"{name}.wav", utterance.waveform, 16_000, "PCM_16")
            writer.writerow([f"{name}.wav", utterance.text, speaker, split])
    return directory


def write_experiment(directory, corpus, **settings):
    """Write `TINY` with `settings` merged into it, as JSON, which is a subset of YAML."""
    content = TINY | {"data": {"source": str(corpus)}}
    for name, value in settings.items():
        is_section = isinstance(value, dict) and isinstance(content.get(name), dict)
        content[name] = content[name] | value if is_section else value
    path = directory / "tiny.yaml"
    path.write_text(json.dumps(content))
    return path


def build_command(*arguments):
    return [sys.executable, "-m", "harness", *map(str, arguments)]


def run_harness(*arguments, status=None, **options):
    process = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert status in (None, process.returncode), process.stdout + process.stderr
    return process


def start_harness(*arguments):
    """Start a command in its own session, so that its whole process group can be signaled."""
    return subprocess.Popen(
        build_command(*arguments),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts a background job with SIGINT ignored, which children inherit.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_until(condition, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def get_checkpoint_times(workdir):
    return {path: path.stat().st_mtime_ns for path in workdir.glob("runs/trials/*/checkpoint.pt")}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
