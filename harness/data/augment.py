"""Training augmentation on cached log-mels, which costs a small fraction of a step."""

from typing import Self

import numba
import numpy as np
from pydantic import Field, model_validator

from harness.arrays import DoubleArray, FloatArray
from harness.data.features import FRAME_MS, POWER_FLOOR
from harness.settings import Settings

NATS_PER_DB = np.log(10) / 10
LOG_FLOOR = float(np.log(POWER_FLOOR))
# These fields must be 0 for features that are not log-mels, such as a frozen encoder's outputs.
LOG_MEL_FIELDS = ("warp", "gain_db", "tilt_db", "noise", "babble", "reverb", "telephone")


class AugmentOptions(Settings):
    splice: float = Field(0.0, ge=0, le=1)
    """The fraction of examples made by concatenating random words of one speaker. It stops decoders
    from memorizing sentences, and destroys word order: good for digits and spelling, not prose."""
    splice_repeats: float = Field(0.2, ge=0, le=1)
    """The probability that a spliced segment starts with the previous word again, from another
    recording if there is one. Models that rarely see a repeated word learn to delete it."""
    trim_end: float = Field(0.2, ge=0, le=1)
    """The fraction of examples that are cut at the end of their last word. Without it a streaming
    model can learn to wait for silence, and lose the last word of audio that ends on it."""
    tempo: float = Field(0.15, ge=0, le=0.5)
    """Tempo perturbation: the largest relative change of duration."""
    warp: float = Field(0.08, ge=0, le=0.5)
    """Vocal tract length perturbation: the largest relative stretch of the mel axis."""
    gain_db: float = Field(10.0, ge=0, le=60)
    """The largest change of level."""
    tilt_db: float = Field(6.0, ge=0, le=60)
    """Spectral tilt: the largest change of one band's level against another's."""
    time_masks_per_second: float = Field(0.3, ge=0, le=20)
    """SpecAugment's time masks for each second of audio."""
    time_mask_ms: int = Field(100, ge=0, le=2000)
    """The longest time mask."""
    frequency_masks: int = Field(1, ge=0, le=20)
    """SpecAugment's frequency masks for each example."""
    frequency_mask_share: float = Field(0.15, ge=0, le=1)
    """The widest frequency mask, as a fraction of the bands."""
    noise: float = Field(0.0, ge=0, le=1)
    """The probability of adding noise to an example: of a random color, or from `noise_files`."""
    noise_files: str | None = None
    """A file or directory of noise recordings for `noise`."""
    babble: float = Field(0.0, ge=0, le=1)
    """The probability of adding a mixture of other training utterances."""
    min_snr_db: float = Field(5.0, ge=-30, le=60)
    """The lowest signal-to-noise ratio for `noise` and `babble`."""
    max_snr_db: float = Field(25.0, ge=-30, le=60)
    """The highest. The ratio is drawn uniformly between the two."""
    reverb: float = Field(0.0, ge=0, le=1)
    """The probability of adding reverberation, with an RT60 of 0.2 to 0.9 s."""
    telephone: float = Field(0.0, ge=0, le=1)
    """The probability of limiting an example to a telephone band."""

    @model_validator(mode="after")
    def _validate_snr_range(self) -> Self:
        if self.min_snr_db > self.max_snr_db:
            raise ValueError(
                f"min_snr_db is {self.min_snr_db:g}, which is above max_snr_db "
                f"({self.max_snr_db:g})"
            )
        return self

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        unused = set() if self.noise else {"noise_files"}
        unused |= set() if self.splice else {"splice_repeats"}
        return unused if self.noise or self.babble else unused | {"min_snr_db", "max_snr_db"}


def augment_log_mels(
    log_mels: FloatArray, statistics: FloatArray, options: AugmentOptions, rng: np.random.Generator
) -> FloatArray:
    """Warp, equalize, normalize and mask one example.

    Args:
        log_mels: [frames, mels], not modified.
        statistics: [2, mels] mean and standard deviation.
        options: The strength of each perturbation.
        rng: The source of every random draw.

    Returns:
        [frames, mels] normalized features.
    """
    mel_count = log_mels.shape[1]
    warp, gain, tilt, curvature = rng.uniform(-1, 1, 4)
    bands = np.arange(mel_count)
    source_bands = np.minimum(bands * (1 + options.warp * warp), mel_count - 1.001)
    equalization = (
        tilt * np.cos(bands * np.pi / mel_count)
        + curvature * np.cos(bands * 2 * np.pi / mel_count) / 2
    )
    log_gains = NATS_PER_DB * (options.gain_db * gain + options.tilt_db * equalization)
    features = _warp_and_normalize(log_mels, source_bands, log_gains.astype(np.float32), statistics)
    apply_masks(features, options, rng)
    return features


def apply_masks(
    features: FloatArray,
    options: AugmentOptions,
    rng: np.random.Generator,
    frame_ms: int = FRAME_MS,
) -> None:
    """Apply SpecAugment's masks in place to normalized [frames, channels] `features`."""
    frame_count, channel_count = features.shape
    mask_count = int(options.time_masks_per_second * frame_count * frame_ms / 1000 + rng.random())
    _mask_rows(features, mask_count, options.time_mask_ms // frame_ms, rng)
    max_channels = round(options.frequency_mask_share * channel_count)
    _mask_rows(features.T, options.frequency_masks, max_channels, rng)


@numba.njit(cache=True)
def _warp_and_normalize(
    log_mels: FloatArray, source_bands: DoubleArray, log_gains: FloatArray, statistics: FloatArray
) -> FloatArray:
    features = np.empty_like(log_mels)
    lower_bands = source_bands.astype(np.int64)
    fractions = (source_bands - lower_bands).astype(np.float32)
    scales = 1 / statistics[1]
    for frame in range(len(log_mels)):
        for band in range(len(lower_bands)):
            lower = log_mels[frame, lower_bands[band]]
            upper = log_mels[frame, lower_bands[band] + 1]
            value = max(lower + fractions[band] * (upper - lower) + log_gains[band], LOG_FLOOR)
            features[frame, band] = (value - statistics[0, band]) * scales[band]
    return features


def _mask_rows(
    features: FloatArray, mask_count: int, max_width: int, rng: np.random.Generator
) -> None:
    for width_fraction, start_fraction in rng.random((mask_count, 2)).tolist():
        width = min(int(width_fraction * (max_width + 1)), len(features) // 2)
        start = int(start_fraction * (len(features) - width + 1))
        features[start : start + width] = 0.0
