"""CPU kernels for one step of attention, with R queries over T frames.

`harness.nets.attention` has the torch functions that they replace, and documents the shapes.
"""

import numpy as np

from harness.arrays import FloatArray
from harness.nets.kernels import Kernel
from harness.nets.kernels.elementary import ONE, compile_kernel, compute_tanh


@compile_kernel
def _compute_energies(keys: FloatArray, queries: FloatArray, direction: FloatArray) -> FloatArray:
    energies = np.empty(keys.shape[:2], np.float32)
    for row in range(len(keys)):
        for frame in range(keys.shape[1]):
            total = np.float32(0)
            for unit in range(len(direction)):
                total += compute_tanh(keys[row, frame, unit] + queries[row, unit]) * direction[unit]
            energies[row, frame] = total
    return energies


@compile_kernel
def _compute_energies_backward(
    keys: FloatArray, queries: FloatArray, direction: FloatArray, grad: FloatArray
) -> tuple:
    grad_keys = np.zeros_like(keys)
    grad_queries = np.zeros_like(queries)
    grad_direction = np.zeros_like(direction)
    hidden = np.empty_like(direction)
    for row in range(len(keys)):
        for frame in range(keys.shape[1]):
            grad_energy = grad[row, frame]
            if grad_energy == 0:  # padding, or a frame far from MoChA's stop
                continue
            for unit in range(len(direction)):
                hidden[unit] = compute_tanh(keys[row, frame, unit] + queries[row, unit])
            for unit in range(len(direction)):
                grad_keys[row, frame, unit] = (
                    grad_energy * direction[unit] * (ONE - hidden[unit] ** 2)
                )
                grad_direction[unit] += grad_energy * hidden[unit]
            for unit in range(len(direction)):
                grad_queries[row, unit] += grad_keys[row, frame, unit]
    return grad_keys, grad_queries, grad_direction


@compile_kernel
def _sum_values(weights: FloatArray, values: FloatArray) -> FloatArray:
    total = np.zeros((len(values), values.shape[2]), np.float32)
    for row in range(len(values)):
        for frame in range(values.shape[1]):
            weight = weights[row, frame]
            for unit in range(values.shape[2]):
                total[row, unit] += weight * values[row, frame, unit]
    return total


@compile_kernel
def _sum_values_backward(weights: FloatArray, values: FloatArray, grad: FloatArray) -> tuple:
    grad_weights = np.empty_like(weights)
    grad_values = np.empty_like(values)
    for row in range(len(values)):
        for frame in range(values.shape[1]):
            weight = weights[row, frame]
            total = np.float32(0)
            for unit in range(values.shape[2]):
                total += grad[row, unit] * values[row, frame, unit]
                grad_values[row, frame, unit] = weight * grad[row, unit]
            grad_weights[row, frame] = total
    return grad_weights, grad_values


@compile_kernel
def _extract_patches(history: FloatArray, tap_count: int) -> FloatArray:
    """Map [R, channels, T + tap_count - 1] to [R × T, channels × tap_count]."""
    row_count, channel_count, length = history.shape
    patches = np.empty((row_count, length - tap_count + 1, channel_count, tap_count), np.float32)
    for row, frame, channel in np.ndindex(patches.shape[:3]):
        for tap in range(tap_count):
            patches[row, frame, channel, tap] = history[row, channel, np.uint64(frame + tap)]
    return patches.reshape(-1, channel_count * tap_count)


@compile_kernel
def _compute_location_keys(
    history: FloatArray, filters: FloatArray, projection: FloatArray
) -> FloatArray:
    features = np.dot(_extract_patches(history, filters.shape[1] // history.shape[1]), filters.T)
    return np.dot(features, projection.T).reshape(len(history), -1, len(projection))


@compile_kernel
def _compute_location_keys_backward(
    history: FloatArray, filters: FloatArray, projection: FloatArray, grad: FloatArray
) -> tuple:
    # Rows whose transcript has ended have a zero gradient.
    active_rows = np.array([row for row in range(len(history)) if grad[row].any()])
    if not len(active_rows):
        return np.zeros_like(history), np.zeros_like(filters), np.zeros_like(projection)
    tap_count = filters.shape[1] // history.shape[1]
    grad_keys = grad[active_rows].reshape(-1, len(projection))
    patches = _extract_patches(history[active_rows], tap_count)
    grad_features = np.dot(grad_keys, projection)
    shape = (len(active_rows), grad.shape[1], history.shape[1], tap_count)
    grad_patches = np.dot(grad_features, filters).reshape(shape)
    grad_history = np.zeros_like(history)
    for index, frame, channel in np.ndindex(shape[:3]):
        row = active_rows[index]
        for tap in range(tap_count):
            source = np.uint64(frame + tap)
            grad_history[row, channel, source] += grad_patches[index, frame, channel, tap]
    grad_projection = np.dot(grad_keys.T, np.dot(patches, filters.T))
    return grad_history, np.dot(grad_features.T, patches), grad_projection


ADDITIVE_ENERGIES = Kernel(_compute_energies, _compute_energies_backward)
WEIGHTED_SUM = Kernel(_sum_values, _sum_values_backward)
LOCATION_KEYS = Kernel(_compute_location_keys, _compute_location_keys_backward)
