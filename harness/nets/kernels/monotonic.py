"""CPU kernels for MoChA's expected attention, as serial recursions over frames.

`harness.nets.monotonic` has the torch functions that they replace, and documents the shapes.
"""

import math

import numpy as np

from harness.arrays import BoolArray, DoubleArray, FloatArray
from harness.nets.kernels import Kernel
from harness.nets.kernels.elementary import compile_kernel, compute_exp

MASKED_LOGIT = -1e4  # finite, so that a fully masked row gives no NaN


@compile_kernel
def _scan_frames(
    energies: FloatArray, log_starts: FloatArray, length: int, discount: float
) -> DoubleArray:
    """Return [length, 3] log-probabilities of reaching, stopping at and passing each frame."""
    table = np.empty((length, 3))
    log_arrival = -1e30
    for frame in range(length):
        energy: float = np.float64(energies[frame])
        log_stop = min(energy, 0.0) - math.log1p(math.exp(-abs(energy)))
        log_pass = log_stop - energy
        if discount:
            log_stop += math.log1p(-discount)
            log_pass = math.log1p(-math.exp(log_stop))
        log_reach = np.logaddexp(log_arrival, log_starts[frame])
        table[frame, 0] = log_reach
        table[frame, 1] = log_stop
        table[frame, 2] = log_pass
        log_arrival = log_reach + log_pass
    return table


@compile_kernel
def _compute_stops(
    energies: FloatArray, log_starts: FloatArray, present: BoolArray, discount: float
) -> FloatArray:
    log_stops = np.full_like(energies, MASKED_LOGIT)
    for row in range(len(energies)):
        table = _scan_frames(energies[row], log_starts[row], present[row].sum(), discount)
        for frame in range(len(table)):
            log_stops[row, frame] = table[frame, 0] + table[frame, 1]
    return log_stops


@compile_kernel
def _compute_stops_backward(
    energies: FloatArray,
    log_starts: FloatArray,
    present: BoolArray,
    discount: float,
    grad: FloatArray,
) -> tuple:
    grad_energies = np.zeros_like(energies)
    grad_starts = np.zeros_like(energies)
    for row in range(len(energies)):
        length = present[row].sum()
        while length and grad[row, length - 1] == 0:
            length -= 1
        table = _scan_frames(energies[row], log_starts[row], length, discount)
        grad_pass = 0.0
        for frame in range(length - 1, -1, -1):
            log_reach = table[frame, 0]
            log_stop = table[frame, 1]
            log_pass = table[frame, 2]
            # log(1 - sigmoid(energy)), without the discount
            log_complement = log_stop - energies[row, frame] - math.log1p(-discount)
            grad_energies[row, frame] = grad[row, frame] * math.exp(log_complement)
            grad_energies[row, frame] -= grad_pass * math.exp(log_complement + log_stop - log_pass)
            grad_reach = grad[row, frame] + grad_pass
            start_fraction = math.exp(log_starts[row, frame] - log_reach)
            grad_starts[row, frame] = grad_reach * start_fraction
            grad_pass = grad_reach * (1 - start_fraction)
    return grad_energies, grad_starts


@compile_kernel
def _fill_chunk_softmax(energies: FloatArray, row: int, stop: int, softmax: FloatArray) -> int:
    """Fill `softmax` for the chunk that ends at `stop`, last frame first. Return its length."""
    length = min(len(softmax), stop + 1)
    maximum = energies[row, stop]
    total = np.float32(0)
    for lag in range(length):
        maximum = max(maximum, energies[row, stop - lag])
    for lag in range(length):
        softmax[lag] = compute_exp(energies[row, stop - lag] - maximum)
        total += softmax[lag]
    for lag in range(length):
        softmax[lag] /= total
    return length


@compile_kernel
def _compute_chunk_weights(stops: FloatArray, energies: FloatArray, width: int) -> FloatArray:
    weights = np.zeros_like(stops)
    softmax = np.empty(width, np.float32)
    for row, stop in np.ndindex(stops.shape):
        if stops[row, stop] != 0:
            for lag in range(_fill_chunk_softmax(energies, row, stop, softmax)):
                weights[row, stop - lag] += stops[row, stop] * softmax[lag]
    return weights


@compile_kernel
def _compute_chunk_weights_backward(
    stops: FloatArray, energies: FloatArray, width: int, grad: FloatArray
) -> tuple:
    grad_stops = np.zeros_like(stops)
    grad_energies = np.zeros_like(stops)
    softmax = np.empty(width, np.float32)
    for row, stop in np.ndindex(stops.shape):
        length = _fill_chunk_softmax(energies, row, stop, softmax)
        for lag in range(length):
            grad_stops[row, stop] += softmax[lag] * grad[row, stop - lag]
        for lag in range(length):
            centered = grad[row, stop - lag] - grad_stops[row, stop]
            grad_energies[row, stop - lag] += stops[row, stop] * softmax[lag] * centered
    return grad_stops, grad_energies


MONOTONIC_ATTENTION = Kernel(_compute_stops, _compute_stops_backward)
CHUNK_ATTENTION = Kernel(_compute_chunk_weights, _compute_chunk_weights_backward)
