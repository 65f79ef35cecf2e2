"""The real-time factor of one live stream, measured so that other processes barely affect it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from harness.data.audio import SAMPLE_RATE, Samples
from harness.metrics.latency import EmissionTimeTracker, compute_completion_times
from harness.recognizer.streaming import iterate_chunks
from harness.recognizer.transcriber import LiveTranscriber

REPEAT_COUNT = 3


class ComputeTime(NamedTuple):
    """`rtf` is compute time over audio time. `lag_ms` is the mean delay that it adds to a word."""

    rtf: float
    lag_ms: float


class TimedChunk(NamedTuple):
    """The audio fed so far, the transcript after the chunk, and the chunk's compute time."""

    fed_s: float
    text: str
    cost_s: float


def measure_compute_time(transcriber: LiveTranscriber, waveforms: Sequence[Samples]) -> ComputeTime:
    """Time `transcriber` on each waveform as a live stream, on one thread.

    On a CPU the clock is the thread's CPU time, which stops while the scheduler runs another
    process. Each chunk counts with the fastest of `REPEAT_COUNT` passes, which removes warm-up
    and most of the cost of caches that other processes evict.
    """
    with _use_single_thread():
        clock = _select_clock(transcriber.device)
        passes = [
            [_time_chunks(transcriber, waveform, clock) for waveform in waveforms]
            for _ in range(REPEAT_COUNT)
        ]
    total_cost_s = 0.0
    lags_s = []
    for repeats in zip(*passes, strict=True):
        costs_s = np.min([[chunk.cost_s for chunk in repeat] for repeat in repeats], 0).tolist()
        total_cost_s += sum(costs_s)
        lags_s += _compute_word_lags(repeats[0], costs_s)
    audio_s = sum(map(len, waveforms)) / SAMPLE_RATE
    return ComputeTime(total_cost_s / audio_s, 1000 * float(np.mean(lags_s or [0.0])))


@contextmanager
def _use_single_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _select_clock(device: torch.device) -> Callable[[], float]:
    if device.type != "cuda":
        return time.thread_time

    def read_synchronized_time() -> float:
        torch.cuda.synchronize(device)
        return time.perf_counter()

    return read_synchronized_time


def _time_chunks(
    transcriber: LiveTranscriber, waveform: Samples, clock: Callable[[], float]
) -> list[TimedChunk]:
    """The last chunk's cost and text include finishing the stream."""
    stream = transcriber.create_stream()
    timed_chunks = []
    for fed_samples, (chunk,) in iterate_chunks([waveform], transcriber.chunk_ms):
        start_time = clock()
        hypothesis = stream.push(chunk)
        if fed_samples == len(waveform):
            hypothesis = stream.finish()
        cost_s = clock() - start_time
        timed_chunks.append(TimedChunk(fed_samples / SAMPLE_RATE, hypothesis.text, cost_s))
    return timed_chunks


def _compute_word_lags(chunks: Sequence[TimedChunk], costs_s: Sequence[float]) -> list[float]:
    """Return how much later each word appears when every chunk queues behind the previous one."""
    arrival_times = [chunk.fed_s for chunk in chunks]
    texts = [chunk.text for chunk in chunks]
    with_compute, without_compute = (
        EmissionTimeTracker.replay_partials(zip(times, texts, strict=True)).emitted_s
        for times in (compute_completion_times(arrival_times, costs_s), arrival_times)
    )
    return list(np.subtract(with_compute, without_compute).tolist())
