"""The Recurrent Neural Aligner (Sak et al., Interspeech 2017).

Each frame emits one symbol, and repeats do not merge. The decoder reads the alignment including its
blanks, so the exact sum is intractable. As in the paper, scores are summed over the lattice while
each node keeps the decoder state of its more probable parent, which we take to mean the larger
product of forward score and arc probability. The paper's fine-tuning on expected WER is omitted.
With `history: labels` the decoder reads only labels: the monotonic RNN-T, whose sum is exact.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from harness.families.base import Aid, Encoded, Family, LossTerms, Setup, Targets
from harness.families.timing import RestrictedTimingOptions
from harness.lattice import topologies
from harness.lattice.nodes import LatticeNodes
from harness.nets.joiner import Joiner, JoinerScorer
from harness.nets.predictor import Predictor
from harness.nets.rna_decoder import RNADecoder
from harness.search.base import Search, SearchOptions
from harness.search.moves import Plain
from harness.search.step_synchronous import StepSearch


class RNAOptions(RestrictedTimingOptions):
    AIDS: ClassVar = RestrictedTimingOptions.AIDS | {
        "direct_path": Aid("direct path from encoder to output", False)
    }

    history: Literal["alignment", "labels"] = "alignment"
    """What the decoder reads: the alignment with its blanks, as published, or only labels."""
    size: int = Field(48, ge=2, le=4096)
    """The size of the decoder."""
    direct_path: bool = True
    """Add a projection of the encoder frame to the logits."""

    def get_unused_fields(self) -> set[str]:
        return {"direct_path"} if self.history == "labels" else set()


class RNA(Family):
    Options = RNAOptions

    def __init__(self, options: RNAOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.exact_scores = options.history == "labels"
        size = options.size
        if options.history == "alignment":
            self.decoder = RNADecoder(setup.width, size, setup.vocabulary, options.direct_path)
        else:
            self.predictor = Predictor("lstm", setup.vocabulary, size)
            self.joiner = Joiner(setup.width, size, size, setup.vocabulary)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        labels = targets.labels
        options = self.options
        ranges = options.compute_node_ranges(encoded, targets, self.setup, label_uses_frame=True)
        if options.history == "labels":
            nodes = LatticeNodes.from_ranges(ranges, labels)
            histories = self.predictor(labels)
            blank, label = self.joiner.compute_arcs(encoded.frames, histories, labels, nodes)
        else:
            blank, label = self.decoder.compute_arcs(encoded.frames, labels, ranges)
        label = options.timed(label, encoded, targets, self.setup.frame_ms)
        total = topologies.one_symbol_a_frame(blank, label, encoded.lengths, targets.counts)
        return {"transducer": -total}

    def search(self, options: SearchOptions) -> Search:
        moves = Plain(several=False)
        if self.options.history == "alignment":
            decoder = self.decoder
            return StepSearch(options, decoder, decoder.prepare_frames, moves, reads_blank=True)
        scorer = JoinerScorer(self.predictor, self.joiner)
        return StepSearch(options, scorer, self.joiner.frames, moves)

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return frames >= len(labels)
