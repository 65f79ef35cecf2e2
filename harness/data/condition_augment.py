"""Noise, babble, reverberation and the telephone band as augmentation of cached log-mels.

They act on mel powers: uncorrelated signals add, a filter is a gain for each band, and late
reverberation is an exponential decay over frames.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numba
import numpy as np
import torch

from harness.arrays import FloatArray
from harness.data.audio import SAMPLE_RATE
from harness.data.augment import NATS_PER_DB, AugmentOptions
from harness.data.feature_cache import FeatureCache
from harness.data.features import FRAME_MS, POWER_FLOOR
from harness.data.noise import list_noise_files, read_noise_file, sample_looped_segment

WHITE_NOISE_SECONDS = 30
MAX_NOISE_TILT_DB = 15  # at the lowest and highest bands; the middle one keeps its level
MAX_NOISE_FILES = 200
MAX_NOISE_SECONDS = 3600  # in total, divided equally between the files
MIN_SEGMENT_POWER = 0.01  # of a recording's mean, so that its pauses are not amplified
BABBLE_TALKERS = (3, 7)
RT60_RANGE_S = (0.2, 0.9)
DIRECT_TO_REVERBERANT_DB = (-10.0, 5.0)
CHANNEL_COUNT = 32
LOW_CUTOFF_HZ = (20.0, 400.0)
HIGH_PASS_ORDERS = (2, 12)
HIGH_CUTOFF_HZ = (3200.0, 4000.0)


class ConditionAugmenter:
    """Applies `options.reverb`, `babble`, `noise` and `telephone`, in that order.

    Args:
        options: Their probabilities and levels.
        cache: The corpus's log-mels.
        babble_indices: The utterances that babble is made of, from the training split.
    """

    def __init__(
        self, options: AugmentOptions, cache: FeatureCache, babble_indices: Sequence[int]
    ) -> None:
        self._options = options
        self._cache = cache
        self._babble_indices = np.asarray(babble_indices)
        self._probabilities = [options.reverb, options.babble, options.noise, options.telephone]

    def distort_log_mels(self, log_mels: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return distorted [frames, mels] `log_mels`. If all are off, `rng` is not advanced."""
        if not any(self._probabilities):
            return log_mels
        is_applied = rng.random(len(self._probabilities)) < self._probabilities
        if not is_applied.any():
            return log_mels
        has_reverb, has_babble, has_noise, has_telephone = is_applied
        powers = _convert_to_powers(log_mels)
        if has_reverb:
            powers = _add_reverberation(powers, rng)
        speech_power = _compute_mean_power(powers)
        if has_babble:
            powers += self._sample_babble(len(powers), rng) * self._draw_power(speech_power, rng)
        if has_noise:
            powers += self._sample_noise(len(powers), rng) * self._draw_power(speech_power, rng)
        if has_telephone:
            powers *= self._channel_gains[rng.integers(CHANNEL_COUNT)]
        return np.log(powers + np.float32(POWER_FLOOR))

    def _draw_power(self, speech_power: float, rng: np.random.Generator) -> float:
        snr_db = rng.uniform(self._options.min_snr_db, self._options.max_snr_db)
        return speech_power * 10 ** (-snr_db / 10)

    def _sample_babble(self, frame_count: int, rng: np.random.Generator) -> FloatArray:
        babble = np.zeros((frame_count, self._cache.front_end.feature_size), np.float32)
        for index in rng.choice(self._babble_indices, rng.integers(*BABBLE_TALKERS, endpoint=True)):
            stored = sample_looped_segment(
                self._cache.get_utterance_frames(index), frame_count, rng
            )
            babble += _normalize_power(_convert_to_powers(torch.tensor(stored).float().numpy()))
        return _normalize_power(babble)

    def _sample_noise(self, frame_count: int, rng: np.random.Generator) -> FloatArray:
        recording = self._noise_powers[rng.integers(len(self._noise_powers))]
        noise = sample_looped_segment(recording, frame_count, rng)
        if self._options.noise_files:
            return noise / max(_compute_mean_power(noise), MIN_SEGMENT_POWER)
        angles = np.linspace(0, np.pi, noise.shape[1])
        tilt, curvature = rng.uniform(-1, 1, 2)
        color_db = MAX_NOISE_TILT_DB * (tilt * np.cos(angles) + curvature * np.cos(2 * angles) / 3)
        return _normalize_power(noise * np.exp(NATS_PER_DB * color_db, dtype=np.float32))

    @cached_property
    def _noise_powers(self) -> list[FloatArray]:
        """[frames, mels] powers of each noise recording, with a mean of 1 per frame."""
        if not self._options.noise_files:
            white = np.random.default_rng(0).standard_normal(WHITE_NOISE_SECONDS * SAMPLE_RATE)
            return [_normalize_power(self._compute_powers(white))]
        paths = list_noise_files(Path(self._options.noise_files))
        paths = paths[:: -(-len(paths) // MAX_NOISE_FILES)]
        max_samples = MAX_NOISE_SECONDS * SAMPLE_RATE // len(paths)
        return [
            _normalize_power(self._compute_powers(read_noise_file(path)[:max_samples]))
            for path in paths
        ]

    @cached_property
    def _channel_gains(self) -> FloatArray:
        """[channels, mels] power gains, measured on noise so that they include spectral leakage."""
        rng = np.random.default_rng(0)
        # A taper removes the broadband edges of the band-limited noise.
        white = rng.standard_normal(SAMPLE_RATE) * np.hanning(SAMPLE_RATE)
        frequencies = np.fft.rfftfreq(SAMPLE_RATE, 1 / SAMPLE_RATE)
        powers = []
        for _ in range(CHANNEL_COUNT):
            ratios = (frequencies / rng.uniform(*LOW_CUTOFF_HZ)) ** rng.uniform(*HIGH_PASS_ORDERS)
            response = ratios / np.hypot(1, ratios) * (frequencies < rng.uniform(*HIGH_CUTOFF_HZ))
            powers.append(self._compute_powers(np.fft.irfft(np.fft.rfft(white) * response)).sum(0))
        return np.asarray(np.stack(powers) / self._compute_powers(white).sum(0))

    def _compute_powers(self, samples: np.ndarray) -> FloatArray:
        return _convert_to_powers(self._cache.front_end.compute_utterances([samples])[0].numpy())


def _convert_to_powers(log_mels: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(np.exp(log_mels) - np.float32(POWER_FLOOR), 0))


def _compute_mean_power(powers: FloatArray) -> float:
    return float(powers.sum()) / len(powers)


def _normalize_power(powers: FloatArray) -> FloatArray:
    return powers / max(_compute_mean_power(powers), POWER_FLOOR)


def _add_reverberation(powers: FloatArray, rng: np.random.Generator) -> FloatArray:
    decay = 10 ** (-6 * FRAME_MS / 1000 / rng.uniform(*RT60_RANGE_S))
    direct_fraction = 1 / (1 + 10 ** (-rng.uniform(*DIRECT_TO_REVERBERANT_DB) / 10))
    return _mix_with_decay(powers, decay, direct_fraction)


@numba.njit(cache=True)
def _mix_with_decay(powers: FloatArray, decay: float, direct_fraction: float) -> FloatArray:
    mixed = np.empty_like(powers)
    tail = np.zeros(powers.shape[1])
    for frame in range(len(powers)):
        for band in range(len(tail)):
            tail[band] = decay * tail[band] + (1 - decay) * powers[frame, band]
            mixed[frame, band] = (
                direct_fraction * powers[frame, band] + (1 - direct_fraction) * tail[band]
            )
    return mixed
