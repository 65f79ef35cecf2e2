"""The Viterbi path through a left-to-right HMM, with one byte of back-pointers for each node."""

import numba
import numpy as np

from harness.arrays import BoolArray, FloatArray, IntArray
from harness.lattice.kernel import LOG_ZERO, MIN_REACHABLE_SCORE


@numba.njit(cache=True, nogil=True)  # the aligner calls it from threads
def find_best_path(scores: FloatArray, optional: BoolArray) -> IntArray:
    """Return each frame's state, or an empty array if the chain needs more frames than there are.

    Args:
        scores: [T, S] emission log-scores.
        optional: [S] mask of the states that may be skipped, including the first and the last.
    """
    frame_count, state_count = scores.shape
    jumps = np.empty(scores.shape, np.uint8)
    skip_scores = np.where(np.roll(optional, 1), 0.0, LOG_ZERO)
    # Row t % 2 holds the scores before frame t. State s is in column s + 2.
    best_scores = np.full((2, state_count + 2), LOG_ZERO)
    best_scores[0, 2] = 0.0
    for frame in range(frame_count):
        previous = best_scores[frame % 2]
        current = best_scores[1 - frame % 2]
        for state in range(state_count):
            stay = previous[state + 2]
            advance = previous[state + 1]
            best = max(stay, advance, previous[state] + skip_scores[state])
            jumps[frame, state] = 0 if stay == best else 1 if advance == best else 2
            current[state + 2] = best + scores[frame, state]
    final_scores = best_scores[frame_count % 2]
    state = state_count - 1 - (final_scores[-2] >= final_scores[-1])
    path = np.empty(frame_count if final_scores[state + 2] > MIN_REACHABLE_SCORE else 0, np.int64)
    for frame in range(len(path) - 1, -1, -1):
        path[frame] = state
        state -= np.int64(jumps[frame, state])
    return path
