"""The interface between the harness and a family: its inputs, options and required methods.

Shapes use B for utterances, T for encoder frames, U for labels and V for the vocabulary size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.arrays import UNKNOWN_LENGTH, IntArray
from harness.data.tokens import PAD_ID, Tokenizer
from harness.search.base import Search, SearchOptions
from harness.settings import Settings

LossTerms = dict[str, Tensor]  # named [B] losses, already weighted, which are summed in order


class Aid(NamedTuple):
    """A training or decoding technique beyond a family's paper, controlled by one option.

    Attributes:
        name: The name in reports.
        off: The option's value that disables it.
        uses_word_times: Whether it reads the corpus's forced alignment.
    """

    name: str
    off: Any
    uses_word_times: bool = False


class FamilyOptions(Settings):
    """The base of a family's options, which are pydantic fields.

    Attributes:
        AIDS: The fields that `aids: false` disables, each with its `Aid`.
        DECODING: The fields that can change without new training.
        VERSION_1_DEFAULTS: For a model file of format version 1, the values of the fields that it
            lacks, where they differ from the defaults.
    """

    AIDS: ClassVar[dict[str, Aid]] = {}
    DECODING: ClassVar[tuple[str, ...]] = ()
    VERSION_1_DEFAULTS: ClassVar[dict[str, Any]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for attribute, names in (("AIDS", cls.AIDS), ("DECODING", cls.DECODING)):
            if unknown := [name for name in names if name not in cls.model_fields]:
                raise TypeError(f"{cls.__name__}.{attribute} names {unknown[0]}, which is no field")

    def get_active_aids(self) -> list[Aid]:
        """Return the aids that are enabled and have an effect, in the order of `AIDS`."""
        unused_fields = self.get_unused_fields()
        return [
            aid
            for field, aid in self.AIDS.items()
            if field not in unused_fields and getattr(self, field) != aid.off
        ]

    def list_active_aids(self) -> list[str]:
        """Return the report names of the active aids."""
        return [aid.name for aid in self.get_active_aids()]

    def disable_aids(self) -> Self:
        """Return these options with every aid disabled."""
        disabled = {field: aid.off for field, aid in self.AIDS.items()}
        return self.model_validate(self.model_dump() | disabled)

    def reset_decoding_fields(self) -> Self:
        """Return these options with the `DECODING` fields at their defaults."""
        return self.model_validate(self.model_dump(exclude=set(self.DECODING)))

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the values of the others."""
        return set()


@dataclass(frozen=True)
class Setup:
    """What a family is built for.

    Attributes:
        width: The size of an encoder frame.
        frame_ms: The duration of an encoder frame.
        tokens: The tokenizer. Id 0 is reserved for the family, as its blank or end symbol.
    """

    width: int
    frame_ms: int
    tokens: Tokenizer

    @property
    def vocabulary(self) -> int:
        """The number of token ids, including id 0."""
        return len(self.tokens)

    def convert_ms_to_frames(self, milliseconds: float) -> int:
        """Return `milliseconds` in encoder frames, at least one unless it is zero."""
        return max(int(milliseconds > 0), round(milliseconds / self.frame_ms))


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the device."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass
class Encoded:
    """The encoder's output for a batch.

    Attributes:
        frames: [B, T, width]. Padding frames hold arbitrary finite values.
        host_lengths: [B] frame counts, readable without synchronizing with the device.
    """

    frames: Tensor
    host_lengths: IntArray

    @cached_property
    def lengths(self) -> Tensor:
        """[B] frame counts on the device."""
        return copy_to_device(self.host_lengths, self.frames.device)

    @cached_property
    def present(self) -> Tensor:
        """[B, T] mask that is false for padding."""
        return torch.arange(self.frames.shape[1], device=self.frames.device) < self.lengths[:, None]


@dataclass
class Targets:
    """The reference transcripts of a batch.

    Attributes:
        host_labels: [B, U] token ids, padded with `PAD_ID`.
        starts: [B, U] encoder frame at which each label starts in the forced alignment.
        ends: [B, U] encoder frame at which each label ends.
        device: The device of `labels` and `counts`.
        progress: The fraction of the training budget used so far.
    """

    host_labels: IntArray
    starts: IntArray
    ends: IntArray
    device: torch.device
    progress: float = 1.0

    @cached_property
    def host_counts(self) -> IntArray:
        """[B] label counts."""
        return np.asarray((self.host_labels != PAD_ID).sum(1))

    @cached_property
    def labels(self) -> Tensor:
        """[B, U] token ids on the device."""
        return copy_to_device(self.host_labels, self.device)

    @cached_property
    def counts(self) -> Tensor:
        """[B] label counts on the device."""
        return copy_to_device(self.host_counts, self.device)

    def constrain_steps(self, steps: IntArray, step_counts: IntArray, capacity: int) -> IntArray:
        """Move labels as little as needed for each step to hold at most `capacity` of them.

        Args:
            steps: [B, U] preferred step of each label.
            step_counts: [B] number of steps in each utterance.
            capacity: The maximum number of labels in a step.

        Returns:
            [B, U] nondecreasing steps.
        """
        label_index = np.arange(steps.shape[1])
        slots = np.maximum.accumulate(steps * capacity - label_index, axis=1) + label_index
        latest_slots = (step_counts * capacity - self.host_counts)[:, None] + label_index
        return np.asarray(np.minimum(slots, latest_slots) // capacity)


class Family(nn.Module, ABC):
    """Everything after the encoder. The harness owns the data, encoder, optimizer and budget.

    Attributes:
        Options: The class of its options.
        streams: Whether its search emits labels before the audio ends.
        mixed_precision: Whether `loss` runs under bfloat16 autocast when the encoder does.
        ranks_by_length: Whether `decode.length_exponent` applies to its search.
        exact_scores: Whether its search computes the exact score of a transcript.
        transcribes: False for a detector, which reports do not rank.
    """

    Options: ClassVar[type[FamilyOptions]] = FamilyOptions
    streams: ClassVar[bool] = True
    mixed_precision: ClassVar[bool] = False
    ranks_by_length: ClassVar[bool] = False
    exact_scores = True
    transcribes: ClassVar[bool] = True

    def __init__(self, options: Any, setup: Setup) -> None:
        """Store `options`, an instance of `Options`, and `setup`. It may run on the meta device."""
        super().__init__()
        self.options = options
        self.setup = setup

    @abstractmethod
    def loss(self, encoded: Encoded, targets: Targets) -> Tensor | LossTerms:
        """Compute the training loss. Every parameter must take part in it.

        Args:
            encoded: The encoder's output, [B, T, width].
            targets: The reference labels, [B, U].

        Returns:
            [B] losses, each summed over its utterance, or a dict of named, already weighted [B]
            terms. Training logs each term and minimizes their sum.
        """

    @abstractmethod
    def search(self, options: SearchOptions) -> Search:
        """Return a new search over `options.streams` streams, with the beam and scorers given."""

    @property
    def look_ahead_ms(self) -> int:
        """The family's own look-ahead, in addition to the encoder's."""
        return 0

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        """Return whether `labels` fit into `frames` encoder frames.

        Training skips and counts the utterances for which they do not.
        """
        return True

    def pretrain_on_text(self, transcripts: Callable[[], list[list[int]]]) -> None:
        """Run once before the first step, within the budget.

        Args:
            transcripts: Returns the token ids of each training transcript.
        """

    def get_scored_text(self, text: str) -> str:
        """Return the reference that hypotheses are scored against, given the transcript `text`."""
        return self.setup.tokens.get_scored_text(text)

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        """Compute the alignment that a report draws for one utterance. The default is its path.

        Args:
            encoded: The encoder's output, [1, T, width].
            labels: The U token ids of the hypothesis.
            steps: The search step at which each label was emitted.

        Returns:
            A title, and [U, T] weights between 0 and 1.
        """
        frame_index = torch.arange(encoded.frames.shape[1])
        boundaries = torch.tensor([*steps, UNKNOWN_LENGTH])[:, None]
        is_waiting = (frame_index > boundaries[:-1]) & (frame_index <= boundaries[1:])
        return "path", (frame_index == boundaries[:-1]) + 0.2 * is_waiting


def sum_loss_terms(loss: Tensor | LossTerms) -> Tensor:
    """Return the [B] total of `loss`, a result of `Family.loss`, adding its terms in order."""
    if isinstance(loss, Tensor):
        return loss
    first_term, *other_terms = loss.values()
    return sum(other_terms, first_term)


def cross_entropy(log_probs: Tensor, symbols: Tensor, counts: Tensor, smoothing: float) -> Tensor:
    """Sum the label-smoothed cross-entropy over each utterance's steps.

    Args:
        log_probs: [B, N, V] log-probabilities at each of N decoder steps.
        symbols: [B, N] target ids.
        counts: [B] numbers of leading steps that are not padding.
        smoothing: The fraction of each target that is spread uniformly over the vocabulary.

    Returns:
        [B] losses.
    """
    losses = -log_probs.gather(2, symbols[..., None])[..., 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * log_probs.mean(2)
    is_counted = torch.arange(symbols.shape[1], device=symbols.device) < counts[:, None]
    return (losses * is_counted).sum(1)
