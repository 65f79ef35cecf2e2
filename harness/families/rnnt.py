"""The RNN transducer (Graves 2012, arXiv:1211.3711).

A frame emits any number of labels and then a blank. A predictor reads only labels, so the sum over
alignments is exact. The joiner is the 2013 form, with a hidden layer, and the default predictor is
stateless (Ghodsi et al. 2020). With `band` the sum is pruned as in Kuang et al. (2022), except that
the band follows the additive joiner's median path and that joiner's loss has a constant weight.
With `separate_repeats`, which is not from a paper, a label that has just been emitted is masked
from the softmax for the next symbol on that frame.
"""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.data.tokens import BLANK_ID, START_ID
from harness.families.base import Aid, Encoded, Family, LossTerms, Setup, Targets
from harness.families.ctc import create_auxiliary_ctc, interpolate_ctc_loss
from harness.families.timing import RestrictedTimingOptions
from harness.lattice import topologies
from harness.lattice.kernel import LOG_ZERO
from harness.lattice.nodes import LatticeNodes
from harness.lattice.pruning import compute_additive_arcs, select_pruned_nodes
from harness.lm.neural import NeuralLM
from harness.nets.joiner import Joiner, JoinerScorer, create_output_layer
from harness.nets.predictor import Predictor, PredictorKind
from harness.search.base import Search, SearchOptions
from harness.search.moves import NonRepeating, Plain
from harness.search.step_synchronous import Steps, StepSearch

ADDITIVE_LOSS_WEIGHT = 0.5  # of the joiner that selects the band
# Of a label that follows itself on one frame. It is finite so that every utterance keeps a path.
REPEAT_LOG_PROB = -50.0


class TransducerOptions(RestrictedTimingOptions):
    """The options that RNN-T and the token-and-duration transducer share."""

    AIDS: ClassVar = RestrictedTimingOptions.AIDS | {
        "ctc_weight": Aid("auxiliary CTC", 0.0),
        "pretraining_steps": Aid("predictor pretrained on text", None),
    }
    DECODING: ClassVar[tuple[str, ...]] = ("max_labels_per_second",)

    predictor: PredictorKind = "stateless"
    """`lstm` reads all earlier labels; `stateless` reads the last two."""
    size: int = Field(64, ge=2, le=4096)
    """The size of the predictor and of the joiner."""
    ctc_weight: float = Field(0.3, ge=0, lt=1)
    """The weight of an auxiliary CTC loss. The transducer's loss has the rest."""
    pretraining_steps: int | None = Field(None, ge=1)
    """First train the predictor as a language model of the training text, for at most this long."""
    max_labels_per_second: float = Field(250, gt=0)
    """Caps the labels on one frame in decoding, in proportion to the frame's duration."""


class Transducer(Family):
    """The base of the families with a predictor and a joiner, given `TransducerOptions`."""

    mixed_precision = True

    def __init__(self, options: TransducerOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.predictor = Predictor(options.predictor, setup.vocabulary, options.size)

    @property
    def max_labels_per_frame(self) -> int:
        return math.ceil(self.options.max_labels_per_second * self.setup.frame_ms / 1000)

    def pretrain_on_text(self, transcripts: Callable[[], list[list[int]]]) -> None:
        if self.options.pretraining_steps:
            model = NeuralLM(self.predictor).to(self.predictor.embed.weight.device)
            model.fit(transcripts(), self.options.pretraining_steps)

    def compute_arcs(
        self, joiner: Joiner, encoded: Encoded, targets: Targets
    ) -> tuple[Tensor, ...]:
        """Return `joiner.compute_arcs` at the nodes that `restriction_ms` allows."""
        ranges = self.options.compute_node_ranges(encoded, targets, self.setup)
        nodes = LatticeNodes.from_ranges(ranges, targets.labels)
        histories = self.predictor(targets.labels)
        return joiner.compute_arcs(encoded.frames, histories, targets.labels, nodes)


class RNNTOptions(TransducerOptions):
    AIDS: ClassVar = TransducerOptions.AIDS | {
        "separate_repeats": Aid("equal labels on separate frames", False)
    }
    VERSION_1_DEFAULTS: ClassVar = TransducerOptions.VERSION_1_DEFAULTS | {
        "separate_repeats": False
    }

    separate_repeats: bool = True
    """A label cannot follow itself on the same frame. Otherwise the joiner must learn to suppress
    the label that it has just emitted, and then also deletes a word that is really repeated."""
    band: int | None = Field(None, ge=2, le=4096)
    """Pruned RNN-T loss: score only this many label positions a frame in training; 5 is usual. It
    replaces `restriction_ms`, and needs no word times."""

    def get_unused_fields(self) -> set[str]:
        return {"restriction_ms"} if self.band else set()


class RepeatExcludingJoiner(Joiner):
    """Also scores each node with its last label removed from the softmax."""

    def gather_node_labels(self, nodes: LatticeNodes, labels: Tensor) -> Tensor:
        last_labels = pad(labels, (1, 0), value=START_ID).flatten()[nodes.history_rows]
        return torch.stack([last_labels, nodes.gather_next_labels(labels)], 1)

    def score_nodes(self, frames: Tensor, histories: Tensor, node_labels: Tensor) -> Tensor:
        """Return the blank's and the next label's log-probabilities, then both with that mask."""
        logits = self(frames, histories).float()
        last_labels, next_labels = node_labels.split(1, 1)
        arc_logits = logits.gather(1, pad(next_labels, (1, 0), value=BLANK_ID))
        masked_normalizer = logits.scatter(1, last_labels, LOG_ZERO).logsumexp(1, keepdim=True)
        normalizer = torch.logaddexp(masked_normalizer, logits.gather(1, last_labels))
        is_repeat = pad(last_labels == next_labels, (1, 0))
        masked_arcs = (arc_logits - masked_normalizer).masked_fill(is_repeat, REPEAT_LOG_PROB)
        return torch.cat([arc_logits - normalizer, masked_arcs], 1)


class RNNT(Transducer):
    Options = RNNTOptions

    def __init__(self, options: RNNTOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        joiner_class = RepeatExcludingJoiner if options.separate_repeats else Joiner
        self.joiner = joiner_class(setup.width, options.size, options.size, setup.vocabulary)
        if options.band:
            self.rough_frames = create_output_layer(setup.width, setup.vocabulary)
            self.rough_histories = nn.Linear(options.size, setup.vocabulary, bias=False)
        self.ctc = create_auxiliary_ctc(options.ctc_weight, setup, options.warm_start)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        if self.options.band:
            terms = self._compute_pruned_loss(encoded, targets)
        else:
            arcs = self.compute_arcs(self.joiner, encoded, targets)
            terms = {"transducer": self._compute_lattice_loss(arcs, encoded, targets)}
        return interpolate_ctc_loss(self.ctc, self.options.ctc_weight, terms, encoded, targets)

    def _compute_lattice_loss(
        self, arcs: tuple[Tensor, ...], encoded: Encoded, targets: Targets
    ) -> Tensor:
        """`arcs` is a pair of blank and label scores, or two from `RepeatExcludingJoiner`."""
        pairs = [
            (blank, self.options.timed(label, encoded, targets, self.setup.frame_ms))
            for blank, label in zip(arcs[::2], arcs[1::2], strict=True)
        ]
        lengths = encoded.lengths, targets.counts
        if len(pairs) == 1:
            return -topologies.transducer(*pairs[0], *lengths)
        return -topologies.transducer_by_last_arc(pairs[0], pairs[1], *lengths)

    def _compute_pruned_loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        labels = targets.labels
        histories = self.predictor(labels)
        with torch.enable_grad():  # the arc posteriors that select the band are a gradient
            logits = self.rough_frames(encoded.frames), self.rough_histories(histories)
            blank, label = compute_additive_arcs(*logits, labels)
            additive_loss = self._compute_lattice_loss((blank, label), encoded, targets)
            (posteriors,) = torch.autograd.grad(-additive_loss.sum(), blank, retain_graph=True)
        nodes = select_pruned_nodes(posteriors, encoded.lengths, targets.counts, self.options.band)
        arcs = self.joiner.compute_arcs(encoded.frames, histories, labels, nodes, keep_logits=True)
        return {
            "transducer": self._compute_lattice_loss(arcs, encoded, targets),
            "additive_joiner": ADDITIVE_LOSS_WEIGHT * additive_loss,
        }

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return not self.options.band or len(labels) <= (self.options.band - 1) * frames

    def search(self, options: SearchOptions) -> Search:
        scorer = JoinerScorer(self.predictor, self.joiner)
        moves = NonRepeating() if self.options.separate_repeats else Plain(several=True)
        steps = Steps(most_labels=self.max_labels_per_frame)
        return StepSearch(options, scorer, self.joiner.frames, moves, steps)
