"""The Free Spoken Digit Dataset, with its single digits concatenated into strings.

Takes 0 to 4 are test, 5 to 9 dev and the rest train, so every speaker is in every split.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from harness.data.audio import SAMPLE_RATE, Samples, read_audio
from harness.data.builtin.archive import GitHubArchive
from harness.data.options import DataOptions
from harness.data.sources.source import Row, Source, Table

ARCHIVE = GitHubArchive(
    repository="Jakobovski/free-spoken-digit-dataset",
    commit="26eb9aaf76e81b692f806f9140c2d2777410d7a1",
    prefixes=("recordings/",),
    suffixes=(".wav",),
    checksum="17c41c8357d3359a56aadd1a6f4d9f3641f5d9cfea2f337d486e2ae242e0f75e",
)
CREDIT = "FSDD is by Zohar Jackson and contributors, under CC BY-SA 4.0."
DIGITS = "zero one two three four five six seven eight nine".split()
SPLIT_TAKES = {"test": range(5), "dev": range(5, 10), "train": range(10, 1000)}
DIGIT_COUNT_RANGE = (2, 7)
PAUSE_SECONDS_RANGE = (0.05, 0.3)
NOISE_DBFS_RANGE = (-80, -50)
SPEECH_THRESHOLD_DB = 30  # below a recording's loudest 10 ms


def open_corpus(options: DataOptions, download_directory: Path) -> Source:
    files = ARCHIVE.read_files(options.archive, download_directory)
    tables = [
        Table(split, partial(create_digit_strings, files, split), split=split)
        for split in SPLIT_TAKES
    ]
    return Source(tables, revision=ARCHIVE.commit, credit=CREDIT)


def create_digit_strings(files: dict[str, bytes], split: str) -> list[Row]:
    """Return the rows of `split`, which use each of its recordings in `files` once."""
    speaker_recordings = defaultdict(list)
    for path in sorted(files):
        digit, speaker, take = PurePosixPath(path).stem.split("_")
        if int(take) in SPLIT_TAKES[split]:
            speaker_recordings[speaker].append((DIGITS[int(digit)], files[path]))
    rng = np.random.RandomState(SPLIT_TAKES[split].start)  # NumPy keeps this stream stable
    rows = []
    for speaker, recordings in sorted(speaker_recordings.items()):
        remaining = [recordings[index] for index in rng.permutation(len(recordings))]
        while remaining:
            digit_count = _sample_digit_count(len(remaining), rng)
            utterance_id = f"{speaker}-{split}-{len(recordings) - len(remaining):03d}"
            row = _concatenate_recordings(remaining[:digit_count], rng)
            rows.append(row | {"id": utterance_id, "speaker": speaker})
            remaining = remaining[digit_count:]
    return rows


def _sample_digit_count(remaining_count: int, rng: np.random.RandomState) -> int:
    """Sample a string length that does not leave exactly one recording."""
    min_count, max_count = DIGIT_COUNT_RANGE
    counts = range(min_count, min(max_count, remaining_count) + 1)
    return int(rng.choice([count for count in counts if remaining_count - count != 1]))


def _concatenate_recordings(recordings: list[tuple[str, bytes]], rng: np.random.RandomState) -> Row:
    def sample_pause() -> Samples:
        return np.zeros(round(rng.uniform(*PAUSE_SECONDS_RANGE) * SAMPLE_RATE), np.float32)

    pieces = [sample_pause()]
    for _, wav in recordings:
        pieces += [read_audio(wav), sample_pause()]
    offsets = np.cumsum([len(piece) for piece in pieces])[:-1:2]
    ranges = offsets[:, None] + [_find_speech_range(piece) for piece in pieces[1::2]]
    word_starts, word_ends = (ranges.T / SAMPLE_RATE).tolist()
    clean = np.concatenate(pieces)
    noise = rng.standard_normal(len(clean)) * 10 ** (rng.uniform(*NOISE_DBFS_RANGE) / 20)
    return {
        "audio": {"array": (clean + noise).astype(np.float32), "sampling_rate": SAMPLE_RATE},
        "text": " ".join(word for word, _ in recordings),
        "word_starts": word_starts,
        "word_ends": word_ends,
    }


def _find_speech_range(samples: Samples) -> tuple[int, int]:
    """Return the sample range of the word, without the silence around it."""
    block_size = SAMPLE_RATE // 100
    energies = np.add.reduceat(samples**2, np.arange(0, len(samples), block_size))
    blocks = np.flatnonzero(energies >= energies.max() / 10 ** (SPEECH_THRESHOLD_DB / 10))
    return block_size * blocks[0], min(block_size * (blocks[-1] + 1), len(samples))
