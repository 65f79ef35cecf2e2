"""A family of your own, in one file: the hybrid autoregressive transducer (Variani 2020).

It is an RNN-T whose blank has a sigmoid of its own, while the labels share a softmax.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, silu

from harness.families import Encoded, Family, Setup, Targets
from harness.families.timing import TransducerTimingOptions
from harness.lattice import topologies
from harness.nets.joiner import pick_arcs
from harness.nets.predictor import Predictor
from harness.search.base import Search, SearchOptions
from harness.search.memory import View
from harness.search.moves import Plain
from harness.search.scorer import State
from harness.search.step_synchronous import Steps, StepSearch


class HATOptions(TransducerTimingOptions):
    size: int = Field(64, ge=2)
    """Set it in an experiment as `hat.size`."""


class HAT(Family):
    Options = HATOptions

    def __init__(self, options: HATOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.predictor = Predictor("stateless", setup.vocabulary, options.size)
        self.project = nn.Linear(setup.width, options.size)
        self.output = nn.Linear(options.size, setup.vocabulary)

    def log_probs(self, frames: Tensor, histories: Tensor) -> Tensor:
        logits = self.output(silu(frames + histories))
        blank, labels = logits[..., :1], logits[..., 1:]
        return torch.cat([logsigmoid(blank), logsigmoid(-blank) + labels.log_softmax(-1)], -1)

    def loss(self, encoded: Encoded, targets: Targets) -> Tensor:
        frames = self.project(encoded.frames)[:, :, None]  # [B, T, 1, size]
        histories = self.predictor(targets.labels)[:, None]  # [B, 1, U + 1, size]
        blank, label = pick_arcs(self.log_probs(frames, histories), targets.labels).unbind(3)
        label = self.options.timed(label, encoded, targets, self.setup.frame_ms)
        return -topologies.transducer(blank, label, encoded.lengths, targets.counts)

    def search(self, options: SearchOptions) -> Search:
        steps = Steps(most_labels=self.setup.frame_ms // 4)
        return StepSearch(options, self, self.project, Plain(several=True), steps)

    # These three make the family its own scorer.

    def start(self, view: View) -> State:
        return self.predictor.start(len(view.streams))

    def score(self, state: State, view: View) -> tuple[Tensor, State]:
        return self.log_probs(view.frames[:, 0], state[0]), state

    def feed(self, state: State, symbols: Tensor) -> State:
        return self.predictor.feed(state, symbols)
