"""float32 functions that LLVM can vectorize, which it cannot do with those of the C library."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Sums may be reordered, but NaN must propagate so that divergence is detected.
compile_kernel: Callable[[Callable[..., Any]], Any] = numba.njit(
    cache=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy"
)
compile_inline = numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy")

ONE = np.float32(1)
TWO = np.float32(2)
HALF = np.float32(0.5)
MAX_EXPONENT = np.float32(60)
LN_2 = np.float32(math.log(2))
LOG2_E = np.float32(1 / math.log(2))
TAYLOR = tuple(np.float32(1 / math.factorial(order)) for order in range(7))


@compile_inline
def compute_exp(x: np.float32) -> np.float32:
    """Return exp(x) as 2ⁿ times a Taylor series, with `x` clamped to ±`MAX_EXPONENT`."""
    x = -MAX_EXPONENT if x < -MAX_EXPONENT else MAX_EXPONENT if x > MAX_EXPONENT else x
    power = np.floor(x * LOG2_E + HALF)
    remainder = x - power * LN_2
    series = TAYLOR[3] + remainder * (TAYLOR[4] + remainder * (TAYLOR[5] + remainder * TAYLOR[6]))
    series = ONE + remainder * (ONE + remainder * (HALF + remainder * series))
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@compile_inline
def compute_sigmoid(x: np.float32) -> np.float32:
    """Return 1 / (1 + exp(-x))."""
    return ONE / (ONE + compute_exp(-x))


@compile_inline
def compute_tanh(x: np.float32) -> np.float32:
    """Return tanh(x)."""
    return TWO * compute_sigmoid(TWO * x) - ONE
