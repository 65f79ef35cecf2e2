"""Options that control when labels are emitted, for the families that sum over alignments."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import UNKNOWN_LENGTH
from harness.data.tokens import PAD_ID
from harness.families.base import Aid, Encoded, FamilyOptions, Setup, Targets, copy_to_device
from harness.lattice.nodes import NodeRanges

DELAY_PENALTY_START = 0.2  # the fraction of the budget before the delay penalty applies
# In the warm start, a label is free this far before and after its reference end.
FREE_EARLY_MS = 120
FREE_LATE_MS = 160
MS_PER_NAT = 25  # the slope of the penalty beyond that
WARM_START = Aid("warm start from word times", 0.0, uses_word_times=True)


class TimingOptions(FamilyOptions):
    AIDS: ClassVar[dict[str, Aid]] = {"warm_start": WARM_START}

    warm_start: float = Field(0.3, ge=0, le=1)
    """The first fraction of the budget in which paths far from the forced alignment are penalized.
    Without it a causal model can settle on emitting the first word before its audio."""
    delay_penalty: float = Field(0.0, ge=0, le=100)
    """The penalty in nats on a path for each second by which a label is later."""

    def compute_label_bonus(
        self, steps: Encoded, targets: Targets, frame_ms: int, frames_per_step: int = 1
    ) -> Tensor | None:
        """Return the [B, T, U] score for emitting each label at each step, or None if all are 0.

        Args:
            steps: The T steps of the lattice.
            targets: The U labels, their reference times, and the progress of training.
            frame_ms: The duration of an encoder frame.
            frames_per_step: The number of encoder frames in a step.
        """
        step = torch.arange(steps.frames.shape[1], dtype=torch.float64, device=targets.device)
        step_ms = frame_ms * frames_per_step
        bonus = None
        if targets.progress < self.warm_start:
            reference_steps = copy_to_device(targets.ends // frames_per_step, targets.device)
            late_ms = (step[:, None] - reference_steps[:, None]) * step_ms
            bonus = (late_ms - late_ms.clamp(-FREE_EARLY_MS, FREE_LATE_MS)).abs_() / -MS_PER_NAT
        if self.delay_penalty and targets.progress >= DELAY_PENALTY_START:
            early_s = ((steps.lengths[:, None] - 1) / 2 - step) * step_ms / 1000
            reward = self.delay_penalty * early_s[..., None].expand(-1, -1, targets.ends.shape[1])
            bonus = reward if bonus is None else reward + bonus
        return None if bonus is None else bonus.float()


class TransducerTimingOptions(TimingOptions):
    fast_emit: float = Field(0.0, ge=0, le=10)
    """FastEmit: the fraction by which the gradient of label arcs is increased."""

    def timed(
        self,
        label: Tensor,
        steps: Encoded,
        targets: Targets,
        frame_ms: int,
        frames_per_step: int = 1,
    ) -> Tensor:
        """Apply these options to the [B, T, U + 1] `label` arcs, and return the result.

        The other arguments are those of `compute_label_bonus`.
        """
        if self.fast_emit:
            label = label + self.fast_emit * (label - label.detach())
        bonus = self.compute_label_bonus(steps, targets, frame_ms, frames_per_step)
        return label if bonus is None else label + pad(bonus, (0, 1))


class RestrictedTimingOptions(TransducerTimingOptions):
    AIDS: ClassVar = TransducerTimingOptions.AIDS | {
        "restriction_ms": Aid("alignment-restricted training", None, uses_word_times=True)
    }
    VERSION_1_DEFAULTS: ClassVar = {"restriction_ms": None}

    restriction_ms: int | None = Field(400, ge=10, le=60_000)
    """Alignment-restricted training: sum only over the paths that emit each label within this time
    of its end in the forced alignment. The cost then grows with T, not with T × U. Null sums over
    all paths."""

    def compute_node_ranges(
        self, encoded: Encoded, targets: Targets, setup: Setup, label_uses_frame: bool = False
    ) -> NodeRanges:
        """Return the lattice nodes that training sums over. They contain a path if any exists.

        Args:
            encoded: The encoder's output.
            targets: The labels and their reference times.
            setup: Gives the frame duration.
            label_uses_frame: Whether the topology allows only one symbol on each frame.
        """
        frame_counts = encoded.host_lengths
        ranges = NodeRanges.from_lengths(frame_counts, targets.host_counts, encoded.frames.shape[1])
        label_index = np.arange(targets.ends.shape[1])
        is_padding = targets.host_labels == PAD_ID

        def restrict_ranges(earliest: np.ndarray, latest: np.ndarray) -> NodeRanges:
            return ranges.restrict_label_steps(
                np.where(is_padding, UNKNOWN_LENGTH, earliest + label_uses_frame),
                np.where(is_padding, UNKNOWN_LENGTH, latest),
            )

        if label_uses_frame:  # every other label needs a frame before or after this one
            spare_frames = (frame_counts - targets.host_counts)[:, None]
            ranges = restrict_ranges(label_index, label_index + spare_frames)
        if self.restriction_ms is None:
            return ranges
        capacity = 1 if label_uses_frame else len(label_index) + 1
        reference_frames = targets.constrain_steps(targets.ends, frame_counts, capacity)
        tolerance = setup.convert_ms_to_frames(self.restriction_ms)
        return restrict_ranges(reference_frames - tolerance, reference_frames + tolerance)
