"""Write a table that lists a small, fixed sample of LibriSpeech, as a user's corpus would.

python -m benchmarks.librispeech_sample DIRECTORY sample.csv
harness run pretrained data.source=sample.csv
"""

import csv
import hashlib
from pathlib import Path
from typing import NamedTuple

import typer

from harness.data.sources.librispeech import TRANSCRIPT_SUFFIX, read_transcripts


class Sample(NamedTuple):
    source_splits: tuple[str, ...]
    utterance_count: int


SAMPLES = {
    "train": Sample(("train-clean-5", "dev-other", "test-other"), 470),  # about one hour
    "dev": Sample(("dev-clean",), 100),
    "test": Sample(("test-clean",), 200),
}


def write_sample(directory: Path, output_path: Path) -> None:
    """Write to `output_path` the utterances of `directory` whose ids have the lowest hashes."""
    with output_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "text", "speaker", "split"])
        for split, sample in SAMPLES.items():
            rows = [
                row | {"audio": root / row["audio"]}
                for root in (directory.resolve() / name for name in sample.source_splits)
                for row in read_transcripts(root, sorted(root.rglob(f"*{TRANSCRIPT_SUFFIX}")))
            ]
            rows.sort(key=lambda row: hashlib.sha256(row["id"].encode()).digest())
            writer.writerows(
                [row["audio"], row["text"], row["speaker"], split]
                for row in rows[: sample.utterance_count]
            )


if __name__ == "__main__":
    typer.run(write_sample)
