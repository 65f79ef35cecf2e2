"""Front ends, the untrained map from samples to feature frames, and their streaming driver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.arrays import UNKNOWN_LENGTH, IntArray
from harness.data.audio import SAMPLE_RATE, Samples
from harness.errors import InputError


class FrontEnd(nn.Module):
    """Maps a window of samples to feature frames. It has no trainable parameter.

    Attributes:
        feature_size: The size of a frame.
        cache_key: JSON-like values that determine the frames.
        frame_samples: Samples between two frames.
        step_samples: Frames are released in steps of this many samples. None if the front end
            needs the whole utterance.
        left_samples: Context before a step.
        right_samples: Context after a step.
        is_normalized: Whether models standardize its frames with training statistics.
        is_expensive: Whether its frames are computed in batches, only for the utterances in use,
            and are read from the cache in decoding too.
    """

    feature_size: int
    cache_key: Any
    frame_samples: int
    step_samples: int | None
    left_samples = 0
    right_samples = 0
    is_normalized = True
    is_expensive = False

    @property
    def frame_ms(self) -> int:
        return 1000 * self.frame_samples // SAMPLE_RATE

    def forward(self, window: Tensor, sample_counts: IntArray, state: Any) -> tuple[Tensor, Any]:
        """Compute the frames of N steps.

        Args:
            window: [streams, left_samples + N * step_samples + right_samples], with zeros outside
                each waveform.
            sample_counts: [streams] waveform lengths, or `UNKNOWN_LENGTH`.
            state: The state that the previous call returned, or None.

        Returns:
            [streams, N * step_samples / frame_samples, feature_size] frames, and the next state.
        """
        raise NotImplementedError

    def count_frames(self, sample_counts: IntArray) -> IntArray:
        return -(-sample_counts // self.frame_samples)

    def count_window_samples(self, sample_count: int) -> int:
        """Return the length of the shortest window that covers `sample_count` samples."""
        step = self.step_samples or self.frame_samples
        return self.left_samples + -(-sample_count // step) * step + self.right_samples

    def compute_utterances(
        self, waveforms: Sequence[Samples], device: torch.device | str = "cpu"
    ) -> list[Tensor]:
        """Return the [frames, feature_size] features of each whole waveform, on the CPU."""
        counts = np.array([max(len(waveform), 1) for waveform in waveforms])
        window = np.zeros((len(counts), self.count_window_samples(counts.max())), np.float32)
        for row, waveform in zip(window, waveforms, strict=True):
            row[self.left_samples :][: len(waveform)] = waveform
        frames, _ = self(torch.from_numpy(window).to(device), counts, None)
        rows = zip(frames.cpu(), self.count_frames(counts), strict=True)
        return [row[:count] for row, count in rows]


class FrontEndStream:
    """Runs a front end on chunks of a batch of streams, and standardizes its frames.

    Streams advance together, and a stream ends with its first chunk that is shorter than another
    stream's. It is followed by `tail_frames` zero frames that count towards its length.

    Args:
        front_end: Computes the frames.
        statistics: [2, feature_size] mean and standard deviation, on the device to compute on.
        stream_count: The batch size.
        tail_frames: Zero frames appended to each stream.
        cached_features: Each stream's [frames, feature_size] output of `front_end`. If given, it
            is replayed at the times at which `front_end` would release it.
    """

    def __init__(
        self,
        front_end: FrontEnd,
        statistics: Tensor,
        stream_count: int,
        tail_frames: int,
        cached_features: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._front_end = front_end
        self._statistics = statistics
        self._tail_frames = tail_frames
        self._cached_features = cached_features
        self._buffer = [np.zeros((stream_count, front_end.left_samples), np.float32)]
        self._state: Any = None
        self._received_samples = 0
        self._released_frames = 0
        self._sample_counts = np.full(stream_count, UNKNOWN_LENGTH)

    @property
    def _frame_counts(self) -> IntArray:
        counts = self._front_end.count_frames(np.maximum(self._sample_counts, 1))
        return np.where(self._sample_counts == UNKNOWN_LENGTH, UNKNOWN_LENGTH, counts)

    @property
    def lengths(self) -> IntArray:
        """[streams] total frames with the tail; at least `UNKNOWN_LENGTH` before a stream ends."""
        return self._frame_counts + self._tail_frames

    def push(self, chunks: Sequence[Samples]) -> Tensor | None:
        """Return the [streams, T, feature_size] frames that these chunks complete, if any."""
        sizes = np.array([len(chunk) for chunk in chunks])
        is_running = self._sample_counts == UNKNOWN_LENGTH
        if sizes[~is_running].any():
            index = np.flatnonzero(sizes * ~is_running)[0]
            raise InputError(
                f"chunks[{index}] has {sizes[index]} samples, but stream {index} has ended with a "
                "shorter chunk; expected 0 samples."
            )
        samples = np.zeros((len(sizes), sizes.max()), np.float32)
        for row, chunk in zip(samples, chunks, strict=True):
            row[: len(chunk)] = chunk
        is_ending = is_running & (sizes < samples.shape[1])
        self._sample_counts[is_ending] = self._received_samples + sizes[is_ending]
        self._received_samples += samples.shape[1]
        self._buffer.append(samples)
        if (step := self._front_end.step_samples) is None:
            return None
        step_count = (self._count_pending_samples() - self._front_end.right_samples) // step
        return self._release_frames(step_count * step) if step_count > 0 else None

    def finish(self) -> Tensor:
        """End every stream, and return the remaining frames and the tail."""
        self._sample_counts = np.minimum(self._sample_counts, self._received_samples)
        frame_count = max(int(self.lengths.max()) - self._released_frames, 1)
        frames = self._release_frames(max(self._count_pending_samples(), 1))
        return pad(frames, (0, 0, 0, frame_count - frames.shape[1]))

    def _count_pending_samples(self) -> int:
        return self._received_samples - self._released_frames * self._front_end.frame_samples

    def _release_frames(self, sample_count: int) -> Tensor:
        front_end = self._front_end
        device = self._statistics.device
        window_size = front_end.count_window_samples(sample_count)
        consumed = window_size - front_end.left_samples - front_end.right_samples
        samples = np.concatenate(self._buffer, 1)
        self._buffer = [samples[:, consumed:]]
        start = self._released_frames
        self._released_frames += consumed // front_end.frame_samples
        if self._cached_features is None:
            window = pad(torch.from_numpy(samples), (0, window_size - samples.shape[1])).to(device)
            frames, self._state = front_end(window, self._sample_counts, self._state)
        else:
            rows = [features[start : self._released_frames] for features in self._cached_features]
            replayed = np.zeros(
                (len(rows), self._released_frames - start, front_end.feature_size), np.float16
            )
            for target, row in zip(replayed, rows, strict=True):
                target[: len(row)] = row
            frames = torch.from_numpy(replayed).to(device).float()
        frames = (frames - self._statistics[0]) / self._statistics[1]
        if self._released_frames * front_end.frame_samples > self._sample_counts.min():
            is_inside = np.arange(start, self._released_frames) < self._frame_counts[:, None]
            frames = frames * torch.from_numpy(is_inside).to(device)[..., None]
        return frames
