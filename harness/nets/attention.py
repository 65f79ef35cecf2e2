"""Attention energies and weights, for R queries that each have their own T frames.

Keys are projected once for each frame, outside any loop over labels.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from harness.nets.kernels import use_cpu_kernel
from harness.nets.kernels.attention import ADDITIVE_ENERGIES, LOCATION_KEYS, WEIGHTED_SUM
from harness.nets.kernels.monotonic import MASKED_LOGIT
from harness.nets.layers import compute_tanh

POSITION_RATE_RANGE = 200.0  # of the fastest sinusoid, 1 radian a step, over the slowest


class Energy(nn.Module):
    """Maps [R, query_size] queries and [R, T, size] keys to [R, T] energies.

    Attributes:
        keys: Projects [..., frame_size] frames to [..., size] keys.
    """

    def __init__(self, query_size: int, frame_size: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_size, size)
        self.keys = nn.Linear(frame_size, size, bias=False)


class DotEnergy(Energy):
    """The scaled dot product of query and key."""

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        return (keys * self.query(query).unsqueeze(-2)).sum(-1) / keys.shape[-1] ** 0.5


class AdditiveEnergy(Energy):
    """Bahdanau's energy: direction · tanh(query + key)."""

    def __init__(self, query_size: int, frame_size: int, size: int) -> None:
        super().__init__(query_size, frame_size, size)
        self.direction = nn.Parameter(torch.randn(size) / size**0.5)

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        return compute_additive_energies(keys, self.query(query), self.direction)


class NormalizedEnergy(AdditiveEnergy):
    """MoChA's energy: the direction has unit length, with a learned gain and offset."""

    def __init__(
        self, query_size: int, frame_size: int, size: int, offset: float, gain: float
    ) -> None:
        super().__init__(query_size, frame_size, size)
        self.log_gain = nn.Parameter(torch.full((), math.log(gain)))
        self.offset = nn.Parameter(torch.full((), offset))

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        return self.create_energy_function()(query, keys)

    def create_energy_function(self) -> Callable[[Tensor, Tensor], Tensor]:
        """Return a function equal to `forward` that normalizes the direction once, for a loop."""
        direction = self.direction * (self.log_gain.exp() / self.direction.norm())
        return lambda query, keys: (
            compute_additive_energies(keys, self.query(query), direction) + self.offset
        )


@use_cpu_kernel(ADDITIVE_ENERGIES)
def compute_additive_energies(keys: Tensor, queries: Tensor, direction: Tensor) -> Tensor:
    """Return [R, T] energies from [R, T, C] `keys`, [R, C] `queries` and a [C] `direction`."""
    return compute_tanh(keys + queries[:, None]) @ direction


@use_cpu_kernel(LOCATION_KEYS)
def compute_location_keys(history: Tensor, filters: Tensor, projection: Tensor) -> Tensor:
    """Convolve past attention weights, and project the result to the size of the keys.

    Args:
        history: [R, channels, T + K - 1] past weights, padded for filters of K taps.
        filters: [F, channels × K].
        projection: [C, F].

    Returns:
        [R, T, C] terms to add to the keys.
    """
    tap_count = filters.shape[1] // history.shape[1]
    patches = history.unfold(2, tap_count, 1).transpose(1, 2).flatten(2)
    return patches @ filters.T @ projection.T


def create_sinusoidal_positions(sequence: Tensor, start: int = 0) -> Tensor:
    """Return the [N, C] positional encodings of an [R, N, C] `sequence` that begins at `start`."""
    _, length, size = sequence.shape
    device = sequence.device
    rates = POSITION_RATE_RANGE ** torch.linspace(0, -1, (size + 1) // 2, device=device)
    angles = torch.arange(start, start + length, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :size]


def compute_masked_softmax(energies: Tensor, present: Tensor) -> Tensor:
    """Return the softmax of [..., T] `energies` over the frames at which `present` is true."""
    return energies.masked_fill(~present, MASKED_LOGIT).softmax(-1)


@use_cpu_kernel(WEIGHTED_SUM)
def compute_weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Return [R, C] context vectors from [R, T] `weights` and [R, T, C] `values`."""
    return (weights[:, None] @ values)[:, 0]
