"""The log-mel and waveform front ends."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from harness.arrays import IntArray
from harness.data.audio import SAMPLE_RATE
from harness.data.front_end import FrontEnd
from harness.errors import InputError
from harness.settings import Settings

try:
    from torchaudio.functional import melscale_fbanks
except OSError as error:
    raise InputError(
        f"torchaudio does not load beside this torch ({error}). Install both from one index."
    ) from None

FRAME_MS = 10
HOP_SAMPLES = 160
WINDOW_SAMPLES = 400
FFT_SIZE = 512
POWER_FLOOR = 1e-7  # just above the quantization noise of 16-bit audio
CPU_BLOCK_SAMPLES = 2**16  # the spectra of this many samples fit a CPU's cache


class FeatureOptions(Settings):
    mels: int = Field(40, ge=13, le=80)
    """Mel bands."""
    high_hz: int = Field(8000, ge=3000, le=8000)
    """The upper edge of the highest band. Use 4000 for telephone speech."""
    tail_ms: int = Field(280, ge=0, le=2000, multiple_of=FRAME_MS)
    """Padding after every utterance, the same for all families, in which to emit the last word."""


class LogMel(FrontEnd):
    """Log-mel energies. Frame i ends at sample (i + 1) * HOP_SAMPLES, so it is causal."""

    frame_samples = HOP_SAMPLES
    step_samples = HOP_SAMPLES
    left_samples = WINDOW_SAMPLES - HOP_SAMPLES
    window: Tensor
    filters: Tensor

    def __init__(self, options: FeatureOptions) -> None:
        super().__init__()
        self.feature_size = options.mels
        self.cache_key = ("log_mels", options.mels, options.high_hz)
        with torch.device("cpu"):
            bin_count = FFT_SIZE // 2 + 1
            filters = melscale_fbanks(bin_count, 20, options.high_hz, options.mels, SAMPLE_RATE)
            self.register_buffer("window", torch.hann_window(WINDOW_SAMPLES), persistent=False)
            # Each row is repeated to weight the squared real and imaginary parts in one product.
            self.register_buffer("filters", filters.repeat_interleave(2, 0), persistent=False)

    def forward(self, window: Tensor, sample_counts: IntArray, state: Any) -> tuple[Tensor, Any]:
        if window.is_cuda or window.numel() <= CPU_BLOCK_SAMPLES:
            return self._compute_log_mels(window), None
        blocks = window.split(max(1, CPU_BLOCK_SAMPLES // window.shape[1]))
        return torch.cat([self._compute_log_mels(block) for block in blocks]), None

    def _compute_log_mels(self, samples: Tensor) -> Tensor:
        segments = samples.unfold(-1, WINDOW_SAMPLES, HOP_SAMPLES) * self.window
        squares = torch.view_as_real(torch.fft.rfft(segments, FFT_SIZE)).flatten(-2).square_()
        return torch.log(squares @ self.filters + POWER_FLOOR)


class WaveformFrames(FrontEnd):
    """The samples themselves, in frames of 10 ms, for an encoder that reads the waveform."""

    feature_size = HOP_SAMPLES
    frame_samples = HOP_SAMPLES
    step_samples = HOP_SAMPLES
    cache_key = ("waveform",)
    is_normalized = False

    def forward(self, window: Tensor, sample_counts: IntArray, state: Any) -> tuple[Tensor, Any]:
        return window.unflatten(1, (-1, HOP_SAMPLES)), None


def count_frames(sample_counts: IntArray) -> IntArray:
    """Return the number of 10 ms frames in waveforms of these lengths."""
    return -(-sample_counts // HOP_SAMPLES)
