"""MoChA's decoder as a scorer, for a hard scan and for a search over stop frames."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from harness.data.tokens import BLANK_ID, END_ID
from harness.nets.attention import NormalizedEnergy, compute_masked_softmax, compute_weighted_sum
from harness.nets.attention_decoder import AttentionDecoder, LSTMState
from harness.search.memory import View


class MoChAFrames(NamedTuple):
    """What the decoder reads of each encoder frame."""

    values: Tensor  # [..., width]
    stop_keys: Tensor  # [..., size]
    chunk_keys: Tensor  # [..., size], or [..., 0] for a chunk of one frame


class MoChAState(NamedTuple):
    """The search state of R hypotheses."""

    lstm: LSTMState
    context: Tensor  # [R, width]


@dataclass(frozen=True)
class MoChADecoder:
    """Scores the chunk that ends at a stop. The family owns the modules, and names their tensors.

    Attributes:
        chunk_energy: None for a chunk of one frame.
        chunk: The number of frames in a chunk.
    """

    speller: AttentionDecoder
    stop_energy: NormalizedEnergy
    chunk_energy: NormalizedEnergy | None
    chunk: int

    def prepare_frames(self, frames: Tensor) -> MoChAFrames:
        """Return the values and keys of [S, T, width] encoder `frames`."""
        stop_keys = self.stop_energy.keys(frames)
        chunk_keys = self.chunk_energy.keys(frames) if self.chunk_energy else frames[..., :0]
        return MoChAFrames(frames, stop_keys, chunk_keys)

    def compute_stop_logits(self, state: MoChAState, view: View) -> Tensor:
        """Return the [R, W] logits of stopping at each frame of `view`."""
        return self.stop_energy(state.lstm.query, view.frames.stop_keys)

    def detect_stops(self, state: MoChAState, view: View) -> Tensor:
        """Return the [R, W] frames of `view` whose stop probability is at least one half."""
        return self.compute_stop_logits(state, view) >= 0

    def start(self, view: View) -> MoChAState:
        lstm = self.speller.create_state(len(view.streams))
        return MoChAState(lstm, lstm.query.new_zeros(len(view.streams), self.speller.width))

    def score(self, state: MoChAState, view: View) -> tuple[Tensor, MoChAState]:
        query = state.lstm.query
        weights = view.present.float()
        if self.chunk_energy is not None:
            energies = self.chunk_energy(query, view.frames.chunk_keys)
            weights = weights * compute_masked_softmax(energies, view.present)
        context = compute_weighted_sum(weights, view.frames.values)
        return self.speller.compute_log_probs(query, context), state._replace(context=context)

    def feed(self, state: MoChAState, symbols: Tensor) -> MoChAState:
        return state._replace(lstm=self.speller.advance_state(state.lstm, symbols, state.context))


@dataclass(frozen=True)
class MarginalScorer:
    """`decoder` as a transducer: it passes the view's last frame, or stops and emits a label."""

    decoder: MoChADecoder

    def start(self, view: View) -> MoChAState:
        return self.decoder.start(view)

    def score(self, state: MoChAState, view: View) -> tuple[Tensor, MoChAState]:
        stop_logits = self.decoder.stop_energy(state.lstm.query, view.frames.stop_keys[:, -1:])
        log_probs, state = self.decoder.score(state, view)
        log_probs = log_probs + logsigmoid(stop_logits)
        # The audio ends the transcript, so a stop for the end symbol counts as passing the frame.
        log_pass = logsigmoid(-stop_logits[:, 0])
        log_probs[:, BLANK_ID] = torch.logaddexp(log_pass, log_probs[:, END_ID])
        return log_probs, state

    def feed(self, state: MoChAState, symbols: Tensor) -> MoChAState:
        return self.decoder.feed(state, symbols)
