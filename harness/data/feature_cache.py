"""A front end's frames for a corpus, computed once for all trials."""

import logging
import os
import time
import zipfile
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.data.front_end import FrontEnd
from harness.data.parallel import map_in_threads
from harness.storage import compute_hash, write_atomically

logger = logging.getLogger(__name__)

FEATURE_REVISION = 1  # increment when equal settings give other frames
MIN_DEVIATION = 0.1
BATCH_SECONDS = {"cpu": 60, "cuda": 3000}  # of padded audio, for an expensive front end
STATISTICS_UTTERANCES = 64  # training utterances behind an expensive front end's statistics
SAVE_INTERVAL_SECONDS = 30
FRAME_DTYPE = np.dtype(np.float16)


class CacheState(NamedTuple):
    """What the frames file holds.

    Attributes:
        is_computed: [utterances] whether each utterance's frames have been written.
        moments: [3, feature_size] count, sum and sum of squares, for the statistics.
        seconds: The wall time spent on computing the frames.
    """

    is_computed: BoolArray
    moments: DoubleArray
    seconds: float


class FeatureCache:
    """All utterances' frames in one memory-mapped file. An interrupted build resumes.

    Args:
        corpus: The utterances.
        front_ends: Utterance i is computed by `front_ends[i % len(front_ends)]`. They must have
            the same frame rate and size.
    """

    def __init__(self, corpus: Corpus, *front_ends: FrontEnd) -> None:
        self.corpus = corpus
        self.front_end = front_ends[0]
        self._front_ends = front_ends
        key = compute_hash([front_end.cache_key for front_end in front_ends], FEATURE_REVISION)
        self.directory: Path = corpus.directory / f"features-{key[:8]}"
        self._frames_path = self.directory / "frames.f16"
        self._state_path = self.directory / "state.npz"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle the arguments only, never a copy of the mapped frames."""
        return FeatureCache, (self.corpus, *self._front_ends)

    @cached_property
    def offsets(self) -> IntArray:
        """Utterance i has the frames from `offsets[i]` up to `offsets[i + 1]`."""
        counts = self.front_end.count_frames(self.corpus.index["samples"].to_numpy())
        return np.append(0, np.cumsum(counts))

    @cached_property
    def frames(self) -> NDArray[np.float16]:
        mapped = np.memmap(self._frames_path, FRAME_DTYPE, mode="r")
        return np.asarray(mapped).reshape(-1, self.front_end.feature_size)

    @cached_property
    def statistics(self) -> FloatArray:
        """[2, feature_size] mean and standard deviation of the training split."""
        count, total, square_total = self.read_state().moments
        if not self.front_end.is_normalized:
            return np.stack([np.zeros_like(total), np.ones_like(total)]).astype(np.float32)
        mean = total / np.maximum(count, 1)
        variance = np.maximum(square_total / np.maximum(count, 1) - mean**2, MIN_DEVIATION**2)
        return np.stack([mean, np.sqrt(variance)]).astype(np.float32)

    def get_utterance_frames(self, utterance_index: int) -> NDArray[np.float16]:
        return self.frames[self.offsets[utterance_index] : self.offsets[utterance_index + 1]]

    def read_state(self) -> CacheState:
        """Return the stored state, or the empty state if a file is missing or damaged."""
        try:
            with np.load(self._state_path) as stored:
                if self._frames_path.stat().st_size == self._get_byte_offset(-1):
                    return CacheState(stored["computed"], stored["moments"], stored["seconds"][0])
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            pass
        moments = np.zeros((3, self.front_end.feature_size))
        return CacheState(np.zeros(len(self.corpus.index), bool), moments, 0.0)

    def ensure_built(
        self, utterance_indices: Iterable[int] | None = None, device: torch.device | str = "cpu"
    ) -> Self:
        """Compute the missing frames of `utterance_indices`, by default all, on `device`."""
        is_required = self._is_in_statistics.copy()
        is_required[slice(None) if utterance_indices is None else list(utterance_indices)] = True
        if (is_required & ~self.read_state().is_computed).any():
            self.directory.mkdir(exist_ok=True)
            with FileLock(self.directory / ".lock"):
                thread_count = torch.get_num_threads()
                torch.set_num_threads(1)  # utterances parallelize better than operators do
                try:
                    self._write_missing_frames(is_required, torch.device(device))
                finally:
                    torch.set_num_threads(thread_count)
        return self

    @cached_property
    def _is_in_statistics(self) -> BoolArray:
        is_train = (self.corpus.index["split"] == "train").to_numpy()
        limit = STATISTICS_UTTERANCES if self.front_end.is_expensive else len(is_train)
        return np.asarray(is_train & (np.cumsum(is_train) <= limit))

    def _get_byte_offset(self, utterance_index: int) -> int:
        frame_bytes = self.front_end.feature_size * FRAME_DTYPE.itemsize
        return int(self.offsets[utterance_index]) * frame_bytes

    def _write_missing_frames(self, is_required: BoolArray, device: torch.device) -> None:
        is_computed, moments, seconds = self.read_state()
        if not len(missing := np.flatnonzero(is_required & ~is_computed)):
            return
        sample_counts = self.corpus.index["samples"].to_numpy()
        hours = sample_counts[missing].sum() / SAMPLE_RATE / 3600
        logger.info("Computing features for %.1f h of audio", hours)
        device = device if self.front_end.is_expensive else torch.device("cpu")
        batches = list(self._create_batches(missing, device))
        if not is_computed.any():  # a stale state would describe the resized file
            self._state_path.unlink(missing_ok=True)
        self._frames_path.touch()
        map_batches: Any = map if device.type == "cuda" else map_in_threads
        with self._frames_path.open("r+b") as file:
            file.truncate(self._get_byte_offset(-1))
            saved_time = time.monotonic()
            outputs = map_batches(partial(self._write_batch, file.fileno(), device), batches)
            for batch, batch_moments in zip(batches, outputs, strict=True):
                is_computed[batch] = True
                moments += batch_moments
                elapsed = time.monotonic() - saved_time
                if elapsed >= SAVE_INTERVAL_SECONDS or batch is batches[-1]:
                    os.fsync(file.fileno())
                    seconds += elapsed
                    saved_time += elapsed
                    self._write_state(CacheState(is_computed, moments, seconds))
                if elapsed >= SAVE_INTERVAL_SECONDS:
                    done = np.average(is_computed[missing], weights=sample_counts[missing])
                    logger.info("Features: %.0f%% of %.1f h", 100 * done, hours)

    def _write_state(self, state: CacheState) -> None:
        with write_atomically(self._state_path) as path, path.open("wb") as file:
            np.savez(
                file, computed=state.is_computed, moments=state.moments, seconds=[state.seconds]
            )

    def _create_batches(self, indices: IntArray, device: torch.device) -> Iterator[IntArray]:
        """Yield batches of similar lengths whose utterances have the same front end."""
        sample_counts = self.corpus.index["samples"].to_numpy()
        max_samples = BATCH_SECONDS[device.type] * SAMPLE_RATE * self.front_end.is_expensive
        for remainder in range(len(self._front_ends)):
            pending = indices[indices % len(self._front_ends) == remainder]
            pending = pending[np.argsort(-sample_counts[pending], kind="stable")]
            while len(pending):
                batch_size = max(1, max_samples // sample_counts[pending[0]])
                yield pending[:batch_size]
                pending = pending[batch_size:]

    @torch.inference_mode()
    def _write_batch(self, descriptor: int, device: torch.device, batch: IntArray) -> DoubleArray:
        """Write the frames of `batch` and return their contribution to the moments."""
        front_end = self._front_ends[batch[0] % len(self._front_ends)]
        waveforms = [self.corpus.read_waveform(index) for index in batch]
        moments = np.zeros((3, front_end.feature_size))
        for index, frames in zip(
            batch, front_end.compute_utterances(waveforms, device), strict=True
        ):
            content = memoryview(frames.half().numpy()).cast("B")
            end = self._get_byte_offset(index + 1)
            while content:  # a short write on a full disk is followed by an error
                content = content[os.pwrite(descriptor, content, end - len(content)) :]
            if self._is_in_statistics[index]:
                values = frames.double().numpy()
                moments[0] += len(values)
                moments[1:] += [values.sum(0), np.square(values).sum(0)]
        return moments
