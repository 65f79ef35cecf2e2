"""Forced alignment with a flat-start HMM: one diagonal Gaussian per state, Viterbi training.

A frequent word has its own states. Other words concatenate per-letter states. Silence is one
state, which is optional between words.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.data.parallel import log_progress, map_in_threads
from harness.lattice.viterbi import find_best_path

CEPSTRUM_SIZE = 13
MIN_WHOLE_WORD_COUNT = 10
WORD_STATE_RANGE = (8, 20)
STATES_PER_LETTER = 3
ITERATION_COUNT = 12
PRIOR_FRAME_COUNT = 20  # weight of the global variance in each state's variance
SILENCE_STATE = 0
UNKNOWN_LETTER_STATE = 1
NO_WORD = -1


def compute_observations(log_mels: NDArray[np.float16]) -> FloatArray:
    """Map [T, mels] to [T, 79]: MFCCs with deltas and delta-deltas, their squares, and a 1."""
    cepstra = dct(log_mels.astype(np.float32), norm="ortho")[:, :CEPSTRUM_SIZE]
    deltas = _compute_deltas(cepstra)
    values = np.hstack([cepstra - cepstra.mean(0), deltas, _compute_deltas(deltas)])
    return np.hstack([values, values**2, np.ones((len(values), 1), np.float32)])


def _compute_deltas(values: FloatArray) -> FloatArray:
    padded = np.pad(values, ((2, 2), (0, 0)), mode="edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


class StateChain(NamedTuple):
    """An utterance's [S] states in order, and the word index of each (`NO_WORD` for silence)."""

    states: IntArray
    word_indices: IntArray


class AlignmentInput(NamedTuple):
    chain: StateChain
    observations: FloatArray


class Aligner:
    def __init__(
        self, transcripts: Sequence[list[str]], observations: Sequence[FloatArray]
    ) -> None:
        """Train on each utterance's words and its [T, 79] result of `compute_observations`."""
        self._allocate_states(Counter(word for words in transcripts for word in words))
        inputs = [
            AlignmentInput(self._build_chain(words, len(frames)), frames)
            for words, frames in zip(transcripts, observations, strict=True)
        ]
        paths = list(map(_create_uniform_path, inputs))
        for _ in log_progress(range(ITERATION_COUNT), "Training the aligner", ITERATION_COUNT):
            self._estimate_gaussians(inputs, paths)
            paths = list(map_in_threads(self._find_viterbi_path, inputs))
        self._estimate_gaussians(inputs, paths)

    def count_required_frames(self, words: list[str]) -> int:
        """Return the length of the shortest path through all states of `words`."""
        return sum(len(self._get_word_states(word)) for word in words)

    def align_words(self, words: list[str], observations: FloatArray) -> tuple[IntArray, IntArray]:
        """Return each word's first frame and the frame after its last, as two [words] arrays.

        `observations` must have at least one frame per word. If it has fewer than
        `count_required_frames(words)`, each word is aligned with a subset of its states.
        """
        chain = self._build_chain(words, len(observations))
        path = self._find_viterbi_path(AlignmentInput(chain, observations))
        positions = np.flatnonzero(chain.word_indices != NO_WORD)
        word_indices = np.arange(len(words))
        state_words = chain.word_indices[positions]
        first_positions = positions[np.searchsorted(state_words, word_indices)]
        last_positions = positions[np.searchsorted(state_words, word_indices, side="right") - 1]
        start_frames = np.searchsorted(path, first_positions)
        end_frames = np.searchsorted(path, last_positions, side="right")
        return start_frames, end_frames

    def _allocate_states(self, word_counts: Counter[str]) -> None:
        """Assign a range of states to each unit. A unit is (text, whether it is a whole word)."""
        state_counts = {
            (word, True): int(np.clip(STATES_PER_LETTER * len(word), *WORD_STATE_RANGE))
            for word, count in sorted(word_counts.items())
            if count >= MIN_WHOLE_WORD_COUNT
        }
        rare_words = [word for word, count in word_counts.items() if count < MIN_WHOLE_WORD_COUNT]
        letters = sorted(set("".join(rare_words)))
        state_counts |= {(letter, False): STATES_PER_LETTER for letter in letters}
        offsets = UNKNOWN_LETTER_STATE + 1 + np.cumsum([0, *state_counts.values()])
        self._unit_states = {
            unit: range(*offsets[i : i + 2]) for i, unit in enumerate(state_counts)
        }
        self._state_count = int(offsets[-1])

    def _get_word_states(self, word: str) -> Sequence[int]:
        unknown = [UNKNOWN_LETTER_STATE] * STATES_PER_LETTER
        return self._unit_states.get((word, True)) or [
            state for letter in word for state in self._unit_states.get((letter, False), unknown)
        ]

    def _build_chain(self, words: list[str], frame_count: int) -> StateChain:
        """Concatenate the words' states, subsampled if they outnumber `frame_count`."""
        word_states = [self._get_word_states(word) for word in words]
        if sum(map(len, word_states)) > frame_count:
            word_states = _subsample_states(word_states, frame_count)
        states = [SILENCE_STATE]
        word_indices = [NO_WORD]
        for word_index, own_states in enumerate(word_states):
            states += [*own_states, SILENCE_STATE]
            word_indices += [word_index] * len(own_states) + [NO_WORD]
        return StateChain(np.array(states), np.array(word_indices))

    def _estimate_gaussians(self, inputs: list[AlignmentInput], paths: list[IntArray]) -> None:
        sums = np.zeros((self._state_count, inputs[0].observations.shape[1]))
        for (chain, observations), path in zip(inputs, paths, strict=True):
            _accumulate_rows(sums, chain.states[path], observations)
        global_moments = sums.sum(0) / sums[:, -1].sum()
        global_mean, global_square = np.split(global_moments[:-1], 2)
        sums += global_moments  # a state without frames gets the global mean
        count = sums[:, -1:]
        mean, square = np.split(sums[:, :-1] / count, 2, axis=1)
        pooled = count * (square - mean**2) + PRIOR_FRAME_COUNT * (global_square - global_mean**2)
        variance = pooled / (count + PRIOR_FRAME_COUNT) + 1e-4
        constant = -0.5 * (mean**2 / variance + np.log(variance)).sum(1, keepdims=True)
        # A Gaussian's log-density is linear in (x, x², 1).
        self._weights = np.hstack([mean / variance, -0.5 / variance, constant]).astype(np.float32)

    def _find_viterbi_path(self, alignment_input: AlignmentInput) -> IntArray:
        chain, observations = alignment_input
        scores = observations @ self._weights[chain.states].T
        path = find_best_path(scores, chain.word_indices == NO_WORD)
        if not len(path):
            raise ValueError(f"No path through {len(chain.states)} states in {len(scores)} frames.")
        return path


def _subsample_states(word_states: list[Sequence[int]], frame_count: int) -> list[Sequence[int]]:
    """Keep evenly spaced states of each word: at least one, and `frame_count` at most in total."""
    word_count = len(word_states)
    fraction = max(frame_count - word_count, 0) / max(sum(map(len, word_states)) - word_count, 1)
    subsampled: list[Sequence[int]] = []
    for states in word_states:
        count = 1 + int((len(states) - 1) * fraction)
        subsampled.append([states[(2 * i + 1) * len(states) // (2 * count)] for i in range(count)])
    return subsampled


@numba.njit(cache=True)
def _accumulate_rows(sums: DoubleArray, states: IntArray, observations: FloatArray) -> None:
    for frame, state in enumerate(states):
        for column in range(sums.shape[1]):
            sums[state, column] += observations[frame, column]


def _create_uniform_path(alignment_input: AlignmentInput) -> IntArray:
    """The flat start: word states spread evenly over the high-energy frames, between silences."""
    chain, observations = alignment_input
    energy = observations[:, 0]
    positions = np.flatnonzero(chain.word_indices != NO_WORD)
    noise_floor, peak = np.percentile(energy, [5, 95])
    is_speech = energy >= noise_floor + 0.3 * (peak - noise_floor)
    speech_counts = np.cumsum(is_speech)
    path = positions[np.maximum(speech_counts - 1, 0) * len(positions) // speech_counts[-1]]
    path[speech_counts == 0] = 0
    path[(speech_counts == speech_counts[-1]) & ~is_speech] = len(chain.states) - 1
    return np.asarray(path)
