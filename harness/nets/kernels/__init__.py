"""Operations that have a numba kernel for the CPU, where torch would run many small operations.

Each is a plain function written in torch and decorated with `use_cpu_kernel`. The torch body runs
on every other device, and tests compare the kernel with it. Callers never choose between them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

DEVICES = {"cpu", "cuda"}  # where kernels are enabled; tests clear it to run the torch functions

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def use_cpu_kernel(
    kernel: Callable[..., Any], also_on_cuda: bool = False
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that replaces a torch function by `kernel` on the CPU.

    Args:
        kernel: Takes the same arguments as the decorated function and gives the same result. The
            device is that of the first argument that is a tensor or a module.
        also_on_cuda: Whether `kernel` serves CUDA tensors too.
    """
    kernel_devices = {"cpu", "cuda"} if also_on_cuda else {"cpu"}

    def decorate_function(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def dispatch_call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            device_type = _find_tensor(arguments).device.type
            selected = kernel if device_type in kernel_devices & DEVICES else function
            return selected(*arguments, **keywords)

        return dispatch_call

    return decorate_function


def _find_tensor(arguments: tuple[Any, ...]) -> Tensor:
    for argument in arguments:
        if isinstance(argument, Tensor):
            return argument
        if isinstance(argument, torch.nn.Module):
            return next(argument.parameters())
    raise TypeError("A kernel needs a tensor or a module among its positional arguments.")


@dataclass(frozen=True)
class Kernel:
    """A differentiable function of tensors, built from two functions of float32 arrays.

    Attributes:
        forward: Maps the arguments to one array.
        backward: Takes the arguments and then the result's gradient. It returns the gradients of
            the leading arguments, as many as are differentiable.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Tensor:
        result: Tensor = _KernelFunction.apply(self, *arguments)
        return result


def convert_to_array(value: Any) -> Any:
    """Return a tensor `value` as a contiguous array, float32 if real, and others unchanged."""
    if not isinstance(value, Tensor):
        return value
    return (value.detach().float() if value.is_floating_point() else value).contiguous().numpy()


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, *arguments: Any) -> Tensor:
        ctx.kernel = kernel
        ctx.arrays = list(map(convert_to_array, arguments))
        return torch.from_numpy(kernel.forward(*ctx.arrays))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.kernel.backward(*ctx.arrays, convert_to_array(grad_output))
        return None, *map(torch.from_numpy, grads), *[None] * (len(ctx.arrays) - len(grads))
