"""Seeded test conditions: additive noise, babble, reverberation and the telephone band.

The random draws depend on the utterance's audio alone, so every system gets the same samples, and
conditions that differ only in SNR add the same noise. Length and word times are preserved.
"""

from functools import cache, lru_cache
from pathlib import Path
from zlib import crc32

import numpy as np
import soxr

from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.corpus import Corpus
from harness.data.noise import (
    SILENCE_POWER,
    compute_power,
    list_noise_files,
    read_noise_file,
    sample_looped_segment,
)
from harness.errors import InputError
from harness.evaluation.condition_names import Distortion, parse_condition
from harness.results import CLEAN_CONDITION

BABBLE_TALKERS = 6
ROOM_COUNT = 8
MIN_ROOM_SIZE_M = (4.0, 4.0, 2.5)
MAX_ROOM_SIZE_M = (8.0, 6.0, 3.5)
WALL_MARGIN_M = 0.5
TALKER_DISTANCE_M = (1.0, 3.0)
TELEPHONE_RATE = 8000
TELEPHONE_BAND_HZ = (300, 3400)
TELEPHONE_FILTER_TAPS = 129
CACHED_NOISE_FILES = 32
MAX_NOISE_DRAWS = 100


class ConditionedAudio:
    """Reads the utterances of a corpus under one condition.

    Args:
        corpus: The source of the speech, and of the babble.
        condition: A name that `parse_condition` accepts.
        noise_files: A file or directory whose recordings replace white noise.
    """

    def __init__(
        self, corpus: Corpus, condition: str = CLEAN_CONDITION, noise_files: str | None = None
    ) -> None:
        self.corpus = corpus
        self.condition = condition
        self._distortions = parse_condition(condition)
        self._noise_paths = list_noise_files(Path(noise_files)) if noise_files else []
        self._read_noise_file = lru_cache(CACHED_NOISE_FILES)(read_noise_file)

    @property
    def is_clean(self) -> bool:
        return not self._distortions

    def read_waveform(self, utterance_index: int) -> Samples:
        """Return the distorted samples of this row of `corpus.index`."""
        waveform = self.corpus.read_waveform(utterance_index)
        if self.is_clean:
            return waveform
        audio_seed = crc32(str(self.corpus.index.at[utterance_index, "audio_hash"]).encode())
        for stage, distortion in enumerate(self._distortions):
            rng = np.random.default_rng([audio_seed, stage, crc32(distortion.kind.encode())])
            waveform = self._apply_distortion(waveform, distortion, utterance_index, rng)
        peak = max(1.0, float(np.abs(waveform).max(initial=0.0)))
        return (waveform / peak).astype(np.float32)

    def _apply_distortion(
        self,
        waveform: Samples,
        distortion: Distortion,
        utterance_index: int,
        rng: np.random.Generator,
    ) -> Samples:
        if distortion.kind == "telephone":
            return filter_telephone_band(waveform)
        if distortion.kind == "reverb":
            response = simulate_room_response(int(rng.integers(ROOM_COUNT)), distortion.level)
            return add_reverberation(waveform, response)
        if distortion.kind == "babble":
            noise = self._sample_babble(utterance_index, len(waveform), rng)
        else:
            noise = self._sample_noise(len(waveform), rng)
        return waveform + scale_to_power(
            noise, compute_power(waveform) / 10 ** (distortion.level / 10)
        )

    def _sample_noise(self, length: int, rng: np.random.Generator) -> Samples:
        if not self._noise_paths:
            return rng.standard_normal(length, np.float32)
        for _ in range(MAX_NOISE_DRAWS):  # digital silence cannot be scaled to an SNR
            path = self._noise_paths[rng.integers(len(self._noise_paths))]
            noise = sample_looped_segment(self._read_noise_file(path), length, rng)
            if compute_power(noise) >= SILENCE_POWER:
                return noise
        raise InputError("evaluation.noise_files holds almost only silence. Trim the recordings.")

    def _sample_babble(
        self, utterance_index: int, length: int, rng: np.random.Generator
    ) -> Samples:
        """Sum utterances of the same split at equal power, by other speakers if it has any."""
        split, speaker = self.corpus.index.loc[utterance_index, ["split", "speaker"]]
        speakers = self.corpus.get_split(str(split))["speaker"].drop(utterance_index)
        if speakers.empty:
            raise InputError(f"The babble condition needs at least 2 utterances in {split}.")
        is_other = speakers != speaker
        candidates = speakers.index[is_other] if is_other.any() else speakers.index
        babble = np.zeros(length, np.float32)
        for index in rng.choice(candidates, BABBLE_TALKERS, len(candidates) < BABBLE_TALKERS):
            talker = scale_to_power(self.corpus.read_waveform(index), 1.0)
            babble += sample_looped_segment(talker, length, rng)
        return babble


def scale_to_power(samples: Samples, power: float) -> Samples:
    """Return `samples` scaled to the mean square `power`. Silence stays silent."""
    return samples * np.float32(np.sqrt(power / max(compute_power(samples), 1e-20)))


def filter_telephone_band(waveform: Samples) -> Samples:
    """Return `waveform` through an 8 kHz channel with a zero-phase 300 to 3400 Hz band-pass."""
    from scipy import signal  # slow to import, and only conditions need it

    taps = signal.firwin(
        TELEPHONE_FILTER_TAPS, TELEPHONE_BAND_HZ, pass_zero=False, fs=TELEPHONE_RATE
    )
    narrowband = soxr.resample(np.pad(waveform, (0, 2)), SAMPLE_RATE, TELEPHONE_RATE)
    filtered = signal.oaconvolve(narrowband, taps, "same").astype(np.float32)
    return np.asarray(soxr.resample(filtered, TELEPHONE_RATE, SAMPLE_RATE)[: len(waveform)])


def add_reverberation(waveform: Samples, response: Samples) -> Samples:
    """Convolve `waveform` with a room impulse response, keeping its length and power."""
    from scipy import signal

    reverberant = signal.oaconvolve(waveform, response)[: len(waveform)]
    return scale_to_power(reverberant.astype(np.float32), compute_power(waveform))


@cache
def simulate_room_response(room_index: int, rt60_ms: float) -> Samples:
    """Return the image-source impulse response of a seeded room, starting at the direct path.

    The walls' absorption follows from `rt60_ms` by Sabine's formula.
    """
    import pyroomacoustics  # slow to import, and only this condition needs it

    rng = np.random.default_rng(room_index)
    size = rng.uniform(MIN_ROOM_SIZE_M, MAX_ROOM_SIZE_M)
    distance = 0.0
    while not TALKER_DISTANCE_M[0] <= distance <= TALKER_DISTANCE_M[1]:
        talker, microphone = rng.uniform(WALL_MARGIN_M, size - WALL_MARGIN_M, (2, 3))
        distance = float(np.linalg.norm(talker - microphone))
    absorption, max_order = pyroomacoustics.inverse_sabine(rt60_ms / 1000, size)
    room = pyroomacoustics.ShoeBox(
        size, SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=max_order
    )
    room.add_source(talker).add_microphone(microphone).compute_rir()
    filter_delay = pyroomacoustics.constants.get("frac_delay_length") // 2
    direct_path = round(distance / room.c * SAMPLE_RATE) + filter_delay
    return np.asarray(room.rir[0][0][direct_path:], np.float32)
