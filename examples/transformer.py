"""A family that goes label by label: a Transformer decoder over the whole utterance."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.families import Aid, Encoded, Family, FamilyOptions, Setup, Targets
from harness.families.base import cross_entropy
from harness.search.base import Search, SearchOptions
from harness.search.label_synchronous import LabelSearch
from harness.search.memory import View
from harness.search.scorer import State


class TransformerOptions(FamilyOptions):
    AIDS: ClassVar = {"smoothing": Aid("label smoothing", 0.0)}
    DECODING = ("labels_per_frame",)

    smoothing: float = Field(0.1, ge=0, lt=1)
    labels_per_frame: float = Field(1.0, gt=0)


def placed(sequence: Tensor) -> Tensor:
    """[B, N, C] vectors, with their positions added."""
    _, length, size = sequence.shape
    rates = 100.0 ** torch.linspace(0, -1, size // 2, device=sequence.device)
    angles = torch.arange(length, device=sequence.device)[:, None] * rates
    return sequence + torch.cat([angles.sin(), angles.cos()], 1)


class Transformer(Family):
    Options = TransformerOptions
    streams = False
    ranks_by_length = True

    def __init__(self, options: TransformerOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        width = setup.width
        self.embed = nn.Embedding(setup.vocabulary, width)
        self.layer = nn.TransformerDecoderLayer(
            width, 4, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, setup.vocabulary))

    def log_probs(self, history: Tensor, frames: Tensor, present: Tensor) -> Tensor:
        """[B, N, V], after each of the [B, N] symbols."""
        steps = torch.arange(history.shape[1], device=history.device)
        hidden = self.layer(
            placed(self.embed(history)),
            placed(frames),
            tgt_mask=steps > steps[:, None],
            memory_key_padding_mask=~present,
        )
        return self.output(hidden).log_softmax(2)

    def loss(self, encoded: Encoded, targets: Targets) -> Tensor:
        # Token 0 both starts a transcript and ends it, so there is one step more than labels.
        history, expected = pad(targets.labels, (1, 0)), pad(targets.labels, (0, 1))
        log_probs = self.log_probs(history, encoded.frames, encoded.present)
        return cross_entropy(log_probs, expected, targets.counts + 1, self.options.smoothing)

    def search(self, options: SearchOptions) -> Search:
        return LabelSearch(options, self, nn.Identity(), self.options.labels_per_frame)

    # As its own scorer, its state is the symbols so far.

    def start(self, view: View) -> State:
        return (view.frames.new_zeros(len(view.streams), 1, dtype=torch.long),)

    def score(self, state: State, view: View) -> tuple[Tensor, State]:
        return self.log_probs(state[0], view.frames, view.present)[:, -1], state

    def feed(self, state: State, symbols: Tensor) -> State:
        return (torch.cat([state[0], symbols[:, None]], 1),)
