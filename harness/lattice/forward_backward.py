"""The sum over a lattice's paths, as a differentiable function of its arcs."""

from typing import Any

import torch
from torch import Tensor

from harness.lattice import kernel
from harness.lattice.kernel import ArcTypes


class _TotalLogProbFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arcs: Tensor, *lattice: Any) -> Tensor:
        totals, posteriors = compute_arc_posteriors(arcs, *lattice)
        ctx.save_for_backward(posteriors)
        return totals

    @staticmethod
    def backward(ctx: Any, grad_totals: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * grad_totals[:, None, None, None], None, None, None


def compute_arc_posteriors(
    arcs: Tensor, step_counts: Tensor, is_final: Tensor, arc_types: ArcTypes | None = None
) -> tuple[Tensor, Tensor]:
    """Compute `kernel.compute_arc_posteriors` on the device of `arcs`."""
    arcs = arcs.detach().float().contiguous()
    if arcs.is_cuda:
        from harness.lattice import cuda_kernel  # Triton comes only with CUDA builds of torch

        return cuda_kernel.compute_arc_posteriors(arcs, step_counts, is_final, arc_types)
    totals, posteriors = kernel.compute_arc_posteriors(
        arcs.numpy(), step_counts.numpy(), is_final.numpy(), arc_types
    )
    return torch.from_numpy(totals), torch.from_numpy(posteriors)


def compute_total_log_prob(
    arcs: Tensor, step_counts: Tensor, is_final: Tensor, arc_types: ArcTypes | None = None
) -> Tensor:
    """Return the [B] log-sums over all paths, for the arguments of `compute_arc_posteriors`.

    A lattice without a path gives `LOG_ZERO` and no gradient.
    """
    totals: Tensor = _TotalLogProbFunction.apply(arcs.float(), step_counts, is_final, arc_types)
    return totals
