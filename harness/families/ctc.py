"""Connectionist temporal classification (Graves et al., ICML 2006).

Each frame emits one symbol, independently given the encoder. An alignment maps to a transcript by
merging repeats and then removing blanks, and the loss is the exact sum over alignments. Beam search
merges equal prefixes. The only departures from the paper are the timing options.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor

from harness.families.base import Encoded, Family, LossTerms, Setup, Targets
from harness.families.timing import TimingOptions
from harness.lattice import topologies
from harness.lattice.kernel import MIN_REACHABLE_SCORE
from harness.nets.joiner import create_output_layer
from harness.search.base import Search, SearchOptions
from harness.search.moves import Collapsing
from harness.search.scorer import FrameScorer
from harness.search.step_synchronous import StepSearch


class CTCOptions(TimingOptions):
    pass


class CTC(Family):
    Options = CTCOptions
    mixed_precision = True

    def __init__(self, options: CTCOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.output = create_output_layer(setup.width, setup.vocabulary)

    def compute_log_probs(self, frames: Tensor) -> Tensor:
        """Map [..., width] encoder `frames` to [..., V] log-probabilities."""
        return self.output(frames).float().log_softmax(-1)

    def loss(self, encoded: Encoded, targets: Targets) -> Tensor:
        bonus = self.options.compute_label_bonus(encoded, targets, self.setup.frame_ms)
        log_probs = self.compute_log_probs(encoded.frames)
        return -topologies.ctc(log_probs, targets.labels, encoded.lengths, targets.counts, bonus)

    def search(self, options: SearchOptions) -> Search:
        return StepSearch(options, FrameScorer(), self.compute_log_probs, Collapsing())

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return frames >= count_required_frames(labels)

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        return "peaks", self.compute_log_probs(encoded.frames)[0, :, labels].exp().T


def count_required_frames(labels: Sequence[int]) -> int:
    """Return CTC's minimum frame count: one for each of `labels`, and one for each repeat."""
    return len(labels) + sum(first == second for first, second in pairwise(labels))


def create_auxiliary_ctc(weight: float, setup: Setup, warm_start: float = 0.0) -> CTC | None:
    """Return a CTC head for `interpolate_ctc_loss`, or None if `weight` is 0."""
    return CTC(CTCOptions(warm_start=warm_start), setup) if weight else None


def interpolate_ctc_loss(
    ctc: CTC | None, weight: float, terms: LossTerms, encoded: Encoded, targets: Targets
) -> LossTerms:
    """Scale a family's loss `terms` by 1 - `weight`, and add the term "ctc" at `weight`.

    That term is 0 for an utterance that CTC cannot align. Without `ctc`, `terms` is returned.
    """
    if ctc is None:
        return terms
    ctc_loss = ctc.loss(encoded, targets)
    scaled_terms = {name: (1 - weight) * term for name, term in terms.items()}
    return scaled_terms | {"ctc": weight * ctc_loss.masked_fill(ctc_loss > -MIN_REACHABLE_SCORE, 0)}
