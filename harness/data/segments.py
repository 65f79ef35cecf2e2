"""Extract segments from a recording in one pass, without holding a long recording in memory."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.data.audio import concatenate_blocks, downmix_channels
from harness.data.audio_file import AudioBlock, AudioDecodeError

MAX_OVERRUN_SECONDS = 0.5  # how far a segment may end after its recording does
MAX_PRECUT_ERROR_SECONDS = 0.25
MAX_ROUNDING_SECONDS = 1.0
AMBIGUOUS_CHANNEL = -1
TIME_UNIT_HINT = (
    "if the times are not in seconds, set data.time_unit; if a column is not a segment boundary, "
    "set data.start_column, data.end_column or data.duration_column to false"
)


class TimeOffset(NamedTuple):
    """A position in a recording: `seconds` plus `samples` at the recording's own sample rate."""

    seconds: float = 0.0
    samples: float = 0.0

    def get_sample_index(self, sample_rate: int) -> int:
        return round(self.seconds * sample_rate + self.samples)


class Segment(NamedTuple):
    """A part of a recording. The default is all of it.

    Attributes:
        start: Where it starts.
        end: Where it ends, or None for the end of the recording.
        channel: A zero-based channel index, or None to downmix.
        rounding_seconds: If `end` is a duration given without a start, its precision. A recording
            that is longer by less than this is used whole.
    """

    start: TimeOffset = TimeOffset()
    end: TimeOffset | None = None
    channel: int | None = None
    rounding_seconds: float = 0.0


class BlockBuffer:
    """A sliding window over decoded blocks, addressed by absolute sample index."""

    def __init__(self, blocks: Iterator[AudioBlock]) -> None:
        self._source = blocks
        first_block = next(blocks, None)
        if first_block is None:
            raise AudioDecodeError("it has no samples")
        self._blocks = deque([first_block])
        self._start = 0
        self._end = len(first_block.samples)
        self.sample_rate = first_block.sample_rate
        self.total_length: int | None = None  # known once the source is exhausted

    def fill_to(self, end: float, evict_before: float = 0) -> None:
        """Decode up to `end`. Meanwhile, evict the blocks that end before `evict_before`."""
        while self.total_length is None and self._end < end:
            block = next(self._source, None)
            if block is None:
                self.total_length = self._end
                return
            self._blocks.append(block)
            self._end += len(block.samples)
            while self._blocks and self._start + len(self._blocks[0].samples) <= evict_before:
                self._start += len(self._blocks.popleft().samples)

    def read_range(self, start: int, end: int) -> AudioBlock:
        """Return the samples from `start` up to `end`, which must be buffered."""
        blocks = []
        offset = self._start
        for samples, sample_rate in self._blocks:
            if offset < end and offset + len(samples) > start:
                blocks.append(
                    AudioBlock(samples[max(start - offset, 0) : end - offset], sample_rate)
                )
            offset += len(samples)
        return concatenate_blocks(blocks)


def extract_segments(
    blocks: Iterator[AudioBlock], segments: Sequence[Segment], max_seconds: float
) -> Iterator[tuple[int, AudioBlock | AudioDecodeError]]:
    """Yield each segment's index, with its [frames, 1] audio or the reason that it is unusable.

    Args:
        blocks: The recording.
        segments: Its segments, in any order. They may overlap.
        max_seconds: A longer segment is unusable.
    """
    remaining = deque(range(len(segments)))
    try:
        buffer = BlockBuffer(blocks)
        rate = buffer.sample_rate
        starts = [segment.start.get_sample_index(rate) for segment in segments]
        remaining = deque(sorted(remaining, key=starts.__getitem__))
        window_length = (max_seconds + MAX_ROUNDING_SECONDS) * rate
        buffer.fill_to(window_length)  # a recording that can be used whole is never evicted
        while remaining:
            index = remaining[0]
            buffer.fill_to(starts[index] + window_length, evict_before=starts[index])
            if segments[index].end is None and len(remaining) == 1:
                buffer.fill_to(math.inf, evict_before=math.inf)  # the error states the length
            try:
                yield index, _read_segment(buffer, segments[index], max_seconds)
            except AudioDecodeError as error:
                yield index, error
            remaining.popleft()
    except AudioDecodeError as error:
        yield from ((index, error) for index in remaining)


def _read_segment(buffer: BlockBuffer, segment: Segment, max_seconds: float) -> AudioBlock:
    rate = buffer.sample_rate
    start = segment.start.get_sample_index(rate)
    end = segment.end.get_sample_index(rate) if segment.end else None
    if start < 0 or (end is not None and end <= start):
        raise AudioDecodeError("its start time is negative, or not before its end time")
    if buffer.total_length is not None:
        start, end = _fit_range(start, end, buffer.total_length, rate, segment.rounding_seconds)
    if end is None or end - start > max_seconds * rate:
        duration = "longer" if end is None else f"{(end - start) / rate:.1f} s"
        hint = f"; {TIME_UNIT_HINT}" if segment.end and not segment.rounding_seconds else ""
        raise AudioDecodeError(
            f"data.max_seconds is {max_seconds:g}, and it lasts {duration}{hint}"
        )
    samples = buffer.read_range(start, end).samples
    channel_count = samples.shape[1]
    if segment.channel is None or channel_count == 1:
        return AudioBlock(downmix_channels(samples)[:, None], rate)
    if segment.channel == AMBIGUOUS_CHANNEL:
        raise AudioDecodeError("channel 1 could be the first or the second; write A or B")
    if segment.channel >= channel_count:
        raise AudioDecodeError(f"it has no channel {segment.channel} among {channel_count}")
    return AudioBlock(samples[:, [segment.channel]], rate)


def _fit_range(
    start: int, end: int | None, length: int, rate: int, rounding_seconds: float
) -> tuple[int, int]:
    """Return the sample range to read from a recording of `length` samples."""
    if end is None:
        end = length
    elif rounding_seconds and _is_whole_duration(end / rate, length, rate, rounding_seconds):
        return 0, length
    # Corpora such as MLS and AMI have one file per segment, with times in the original recording.
    if abs(end - start - length) < min(MAX_PRECUT_ERROR_SECONDS * rate, end - length):
        return 0, length
    if start >= length or end > length + MAX_OVERRUN_SECONDS * rate:
        raise AudioDecodeError(
            f"its segment is {start / rate:g} to {end / rate:g} s, but the file lasts "
            f"{length / rate:.2f} s; {TIME_UNIT_HINT}"
        )
    return start, min(end, length)


def _is_whole_duration(duration: float, length: int, rate: int, rounding_seconds: float) -> bool:
    """Whether `duration` is the recording's length in rounded seconds, milliseconds or samples."""
    in_seconds = (duration, duration / 1000, duration / rate)
    tolerances = (rounding_seconds, 0.1, 0.1)
    return any(
        abs(seconds - length / rate) < tolerance and seconds > length / rate / 4
        for seconds, tolerance in zip(in_seconds, tolerances, strict=True)
    )
