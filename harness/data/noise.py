"""The user's noise recordings, for test conditions and for training augmentation."""

from pathlib import Path

import numpy as np

from harness.data.audio import AUDIO_SUFFIXES, AudioDecodeError, Samples, read_audio
from harness.errors import InputError

SILENCE_POWER = 1e-10


def list_noise_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, else the audio files below it, sorted."""
    if path.is_file():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in AUDIO_SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        raise InputError(f"noise_files is {path}, which is no audio file and contains none.")
    return files


def read_noise_file(path: Path) -> Samples:
    """Return the 16 kHz samples of one noise recording, which must not be silent."""
    try:
        samples = read_audio(path)
    except AudioDecodeError as reason:
        raise InputError(f"Cannot use the noise file {path}: {reason}.") from None
    if compute_power(samples) < SILENCE_POWER:
        raise InputError(f"Cannot use the noise file {path}: it is silent.")
    return samples


def compute_power(samples: Samples) -> float:
    """Return the mean square of `samples`, or 0 if there are none."""
    return float(np.square(samples, dtype=np.float64).sum()) / max(len(samples), 1)


def sample_looped_segment(source: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return `length` rows of `source` from a random offset, wrapping around at its end."""
    offset = int(rng.integers(len(source)))
    if offset + length <= len(source):
        return source[offset : offset + length]
    return source[np.arange(offset, offset + length) % len(source)]
