"""The optimizer and its schedule, the same for every family."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from harness.nets.pretrained.layer import PretrainedLayer
from harness.recognizer.model import Recognizer
from harness.training.options import TrainingOptions

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan's quintic iteration
NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates, scaled to the size of AdamW's.

    torch's version takes one matrix at a time and always uses bfloat16, which most CPUs emulate
    slowly. Here matrices of one shape form a group, with one batched product in `dtype`.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack(
                [torch.zeros_like(m) if m.grad is None else m.grad for m in matrices]
            )
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            directions = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            updates = _orthogonalize_matrices(directions.to(self._dtype)).float().contiguous()
            step_size = 0.2 * group["lr"] * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-step_size)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT.contiguous()).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class ScheduledOptimizer:
    """Clips gradients, and steps Muon and AdamW at the learning rate of the budget's progress."""

    def __init__(self, model: Recognizer, options: TrainingOptions, dtype: torch.dtype) -> None:
        self._options = options
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        fine_tuned = [
            parameter
            for module in model.modules()
            if isinstance(module, PretrainedLayer)
            for parameter in module.parameters()
        ]
        orthogonalized = [
            parameter
            for parameter in _exclude_parameters(model.encoder.parameters(), fine_tuned)
            if parameter.ndim == 2 and parameter.requires_grad and options.optimizer == "muon"
        ]
        others = _exclude_parameters(self._parameters, fine_tuned + orthogonalized)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": options.weight_decay},
            {"params": [p for p in others if p.ndim <= 1]},
            {"params": fine_tuned, "rate_scale": options.pretrained_rate_scale},
        ]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(MOMENTUM, 0.98), weight_decay=0.0, fused=True)
        ]
        if orthogonalized:
            self._optimizers.append(Muon(orthogonalized, options.weight_decay, dtype))

    def compute_learning_rate(self, progress: float) -> float:
        options = self._options
        warm_up_factor = (progress + 1e-3) / (options.warm_up + 1e-3)
        return options.learning_rate * min(1.0, warm_up_factor, (1 - progress) / options.decay)

    def step(self, progress: float) -> Tensor:
        """Update the weights, clear the gradients, and return their norm before clipping."""
        norm = nn.utils.clip_grad_norm_(self._parameters, self._options.clip, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.compute_learning_rate(progress) * group.get("rate_scale", 1.0)
            optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None
        return norm

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def _exclude_parameters(
    parameters: Iterable[nn.Parameter], excluded: list[nn.Parameter]
) -> list[nn.Parameter]:
    excluded_ids = set(map(id, excluded))
    return [parameter for parameter in parameters if id(parameter) not in excluded_ids]
