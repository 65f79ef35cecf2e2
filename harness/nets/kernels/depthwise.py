"""Depthwise convolution over time."""

import numpy as np
from torch import Tensor
from torch.nn.functional import conv2d

from harness.arrays import FloatArray
from harness.nets.kernels import Kernel, use_cpu_kernel
from harness.nets.kernels.elementary import compile_kernel


@compile_kernel
def _convolve_forward(frames: FloatArray, weights: FloatArray) -> FloatArray:
    batch_size, length, width = frames.shape
    tap_count = len(weights)
    output = np.zeros((batch_size, length - tap_count + 1, width), np.float32)
    for row in range(batch_size):
        for tap in range(tap_count):
            for frame in range(length - tap_count + 1):
                for unit in range(width):
                    output[row, frame, unit] += frames[row, frame + tap, unit] * weights[tap, unit]
    return output


@compile_kernel
def _convolve_backward(
    frames: FloatArray, weights: FloatArray, grad: FloatArray
) -> tuple[FloatArray, FloatArray]:
    grad_frames = np.zeros_like(frames)
    grad_weights = np.zeros_like(weights)
    batch_size, length, width = grad.shape
    for row in range(batch_size):
        for tap in range(len(weights)):
            for frame in range(length):
                source = frame + tap
                for unit in range(width):
                    grad_frames[row, source, unit] += grad[row, frame, unit] * weights[tap, unit]
                    grad_weights[tap, unit] += grad[row, frame, unit] * frames[row, source, unit]
    return grad_frames, grad_weights


_KERNEL = Kernel(_convolve_forward, _convolve_backward)


@use_cpu_kernel(lambda frames, weights: _KERNEL(frames, weights).to(frames.dtype))
def convolve_depthwise(frames: Tensor, weights: Tensor) -> Tensor:
    """Convolve each channel over time by itself, with no padding.

    Args:
        frames: [B, T + K - 1, C] inputs.
        weights: [K, C] filters of K taps.

    Returns:
        [B, T, C] outputs.
    """
    # As a channels-last image, the frames need no transposition in memory.
    image = frames.transpose(1, 2)[:, :, None]
    return conv2d(image, weights.T[:, None, None], groups=weights.shape[1])[:, :, 0].mT


def load_depthwise_kernel() -> None:
    """Compile the CPU kernel, or load it from numba's cache, without starting a thread."""
    weights = np.ones((2, 2), np.float32)
    _convolve_backward(weights[None], weights, _convolve_forward(weights[None], weights))
