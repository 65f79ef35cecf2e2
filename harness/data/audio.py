"""Audio as 16 kHz mono samples: reading whole files, validation and conversion."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from harness.arrays import FloatArray
from harness.data.audio_file import AudioBlock, decode_blocks
from harness.data.audio_file import AudioDecodeError as AudioDecodeError
from harness.errors import InputError

SAMPLE_RATE = 16_000
PCM_SCALE = 32_768
AUDIO_SUFFIXES = tuple(
    ".wav .wave .w64 .flac .mp3 .opus .ogg .oga .sph .m4a .mp4 .aac .webm .mka .mkv .mov .3gp "
    ".aif .aiff .aifc .caf .au .amr .wma .wv".split()
)
# The average of independent channels has 1/N of their mean power. Below this fraction of that,
# the channels cancel.
MIN_DOWNMIX_POWER_RATIO = 0.25

Samples = FloatArray


def read_audio(source: Path | bytes) -> Samples:
    """Return a whole file, or the file with these bytes, as 16 kHz mono samples.

    Raises:
        AudioDecodeError: If the file is missing, unreadable, truncated, empty or not finite.
    """
    block = concatenate_blocks(list(decode_blocks(source)))
    return resample_audio(downmix_channels(block.samples), block.sample_rate)


def concatenate_blocks(blocks: list[AudioBlock]) -> AudioBlock:
    """Join consecutive blocks, and verify that they are uniform, finite and not empty."""
    if len({(block.sample_rate, block.samples.shape[1]) for block in blocks}) > 1:
        raise AudioDecodeError("its sample rate or channel count changes within the file")
    if not any(block.samples.size for block in blocks):
        raise AudioDecodeError("it has no samples")
    samples = np.concatenate([block.samples for block in blocks])
    if not np.isfinite(samples).all():
        raise AudioDecodeError("it has NaN or infinite samples")
    return AudioBlock(samples, blocks[0].sample_rate)


def downmix_channels(samples: FloatArray) -> Samples:
    """Average [frames, channels] to [frames]. If the channels cancel, return the loudest one."""
    channel_count = samples.shape[1]
    if channel_count == 1:
        return samples[:, 0]
    average: Samples = samples.mean(axis=1)
    powers = samples.var(axis=0)
    if average.var() < MIN_DOWNMIX_POWER_RATIO * powers.mean() / channel_count:
        return np.ascontiguousarray(samples[:, powers.argmax()])
    return average


def validate_waveforms(waveforms: Iterable[Any]) -> list[Samples]:
    """Return a caller's one-dimensional float or int16 arrays as float32 with full scale at 1."""
    validated = []
    for samples in map(np.asarray, waveforms):
        is_pcm = samples.dtype == np.int16
        if samples.ndim != 1 or not (samples.dtype.kind == "f" or is_pcm):
            raise InputError(
                "Give a list with a one-dimensional float or int16 array for each stream, such as "
                f"[harness.read_audio(path)]. Its item is {samples.dtype} with shape "
                f"{samples.shape}."
            )
        if not np.isfinite(samples).all():
            raise InputError("A waveform holds NaN or infinite samples.")
        validated.append(
            convert_pcm_to_float(samples) if is_pcm else samples.astype(np.float32, copy=False)
        )
    return validated


def resample_audio(samples: Samples, sample_rate: int) -> Samples:
    """Resample mono `samples` from `sample_rate` to `SAMPLE_RATE`."""
    return (
        samples if sample_rate == SAMPLE_RATE else soxr.resample(samples, sample_rate, SAMPLE_RATE)
    )


def convert_float_to_pcm(samples: Samples) -> NDArray[np.int16]:
    """Quantize to 16 bits. Audio that exceeds full scale is attenuated instead of clipped."""
    scaled = samples * (PCM_SCALE / max(1.0, float(np.abs(samples).max(initial=0.0))))
    return np.clip(np.rint(scaled), -PCM_SCALE, PCM_SCALE - 1).astype(np.int16)


def convert_pcm_to_float(pcm: NDArray[np.int16]) -> Samples:
    """Return 16-bit samples as float32 with full scale at 1."""
    return pcm.astype(np.float32) / np.float32(PCM_SCALE)
