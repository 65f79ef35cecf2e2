"""An LSTM cell for a training loop, whose weight gradient is one matrix product over all steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.arrays import FloatArray
from harness.nets.kernels import Kernel, use_cpu_kernel
from harness.nets.kernels.elementary import ONE, compile_kernel, compute_sigmoid, compute_tanh

LSTMCellFunction = Callable[[Tensor, Any], tuple[Tensor, Tensor]]
CANDIDATE_GATE = 2  # torch orders the gates as input, forget, candidate, output


def _create_cpu_cell(cell: nn.LSTMCell, step_count: int, row_count: int) -> LSTMCellFunction:
    weight = torch.cat([cell.weight_ih, cell.weight_hh], 1)
    step_inputs: list[Tensor] = []
    bias = cell.bias_ih + cell.bias_hh
    biases = iter(
        _DeferredGradient.apply(weight, bias, step_inputs, step_count, row_count).unbind()
    )
    detached_weight = weight.detach().T

    def run_step(inputs: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        hidden, cell_state = state
        joined = torch.cat([inputs, hidden], 1)
        step_inputs.append(joined.detach())
        gate_logits = torch.addmm(next(biases), joined, detached_weight)
        hidden, cell_state = _UPDATE_STATE(gate_logits, cell_state).unbind()
        return hidden, cell_state

    return run_step


@use_cpu_kernel(_create_cpu_cell)
def create_fused_lstm_cell(cell: nn.LSTMCell, step_count: int, row_count: int) -> LSTMCellFunction:
    """Return a function equal to `cell`, for at most `step_count` calls with `row_count` rows."""
    return cell


class _DeferredGradient(torch.autograd.Function):
    """Repeats the bias for each step. Its gradient is the gates', which gives the weights' too."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, step_inputs: list[Tensor], *shape: int
    ) -> Tensor:
        ctx.step_inputs = step_inputs
        return bias.repeat(*shape, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_gates = grad[: len(ctx.step_inputs)].flatten(0, 1)
        return grad_gates.T @ torch.cat(ctx.step_inputs), grad_gates.sum(0), None, None, None


@compile_kernel
def _compute_gates(logits: FloatArray) -> FloatArray:
    """Map [R, 4 × size] pre-activations to [4, R × size] gate values."""
    gates = logits.reshape(len(logits), 4, -1).transpose(1, 0, 2).copy().reshape(4, -1)
    for gate in range(4):
        for unit in range(gates.shape[1]):
            gates[gate, unit] = (
                compute_tanh(gates[gate, unit])
                if gate == CANDIDATE_GATE
                else compute_sigmoid(gates[gate, unit])
            )
    return gates


@compile_kernel
def _update_state(logits: FloatArray, cell: FloatArray) -> FloatArray:
    """Return the new hidden and cell states, [2, R, size]."""
    input_gate, forget_gate, new_values, output_gate = _compute_gates(logits)
    cell_values = cell.ravel()
    state = np.empty((2, cell.size), np.float32)
    for unit in range(cell.size):
        state[1, unit] = forget_gate[unit] * cell_values[unit] + input_gate[unit] * new_values[unit]
    for unit in range(cell.size):
        state[0, unit] = output_gate[unit] * compute_tanh(state[1, unit])
    return state.reshape(2, *cell.shape)


@compile_kernel
def _update_state_backward(logits: FloatArray, cell: FloatArray, grad: FloatArray) -> tuple:
    input_gate, forget_gate, new_values, output_gate = _compute_gates(logits)
    cell_values = cell.ravel()
    # numba orders an array expression's operands by name, so renaming them changes the rounding.
    tanh_cell = forget_gate * cell_values + input_gate * new_values
    grad_hidden = grad[0].ravel()
    for unit in range(cell.size):
        tanh_cell[unit] = compute_tanh(tanh_cell[unit])
    total_grad = grad[1].ravel() + grad_hidden * output_gate * (ONE - tanh_cell * tanh_cell)
    grad_logits = (
        (total_grad * new_values * input_gate * (ONE - input_gate)).reshape(cell.shape),
        (total_grad * cell_values * forget_gate * (ONE - forget_gate)).reshape(cell.shape),
        (total_grad * input_gate * (ONE - new_values * new_values)).reshape(cell.shape),
        (grad_hidden * tanh_cell * output_gate * (ONE - output_gate)).reshape(cell.shape),
    )
    return np.concatenate(grad_logits, 1), (total_grad * forget_gate).reshape(cell.shape)


_UPDATE_STATE = Kernel(_update_state, _update_state_backward)
