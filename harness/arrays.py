"""NumPy array type aliases that all packages share."""

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float32]
DoubleArray = NDArray[np.float64]

UNKNOWN_LENGTH = 2**40  # in an array of lengths, the entry of a stream that has not ended
