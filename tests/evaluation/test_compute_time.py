import numpy as np
import pytest
import torch

from harness.evaluation import compute_time
from harness.recognizer.transcriber import Hypothesis, LiveTranscriber


class ScriptedTranscriber(LiveTranscriber):
    """Emits a word per chunk, and advances a fake clock by the next of `costs_s`."""

    chunk_ms = 1000
    device = torch.device("cpu")

    def __init__(self, costs_s):
        self.costs_s = iter(costs_s)
        self.time_s = 0.0
        self.text = ""

    def create_stream(self):
        self.text = ""
        return self

    def push(self, chunk):
        self.time_s += next(self.costs_s)
        self.text += " do"
        return Hypothesis(self.text)

    def finish(self):
        self.time_s += 0.1
        return Hypothesis(self.text)

    def transcribe(self, batch):
        return self.transcribe_with_partials(batch)


def test_each_chunk_counts_with_its_fastest_pass(monkeypatch):
    costs_s = np.tile([1.5, 0.2], (compute_time.REPEAT_COUNT, 1))
    costs_s[0, 0] = 9  # warm-up
    costs_s[1:, 1] = 4  # interference
    transcriber = ScriptedTranscriber(costs_s.ravel())
    monkeypatch.setattr(compute_time.time, "thread_time", lambda: transcriber.time_s)
    result = compute_time.measure_compute_time(transcriber, [np.zeros(32_000, np.float32)])
    # The second chunk waits 0.5 s for the first, so the words are 1.5 s and 0.8 s late.
    assert result == pytest.approx((0.9, 1150))
