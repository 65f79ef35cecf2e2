"""A recurrent language model of tokens, and its training on text."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.tokens import END_ID, PAD_ID
from harness.nets.predictor import Predictor
from harness.search.memory import View
from harness.search.scorer import State

BATCH_SIZE = 32
LEARNING_RATE = 5e-3
DROPOUT = 0.2
MAX_GRADIENT_NORM = 1.0
EVAL_INTERVAL_STEPS = 50
MAX_EVALS_WITHOUT_IMPROVEMENT = 4
MAX_HELD_OUT_SENTENCES = 500
MAX_SENTENCE_TOKENS = 400
IGNORED_TARGET = -1


class NeuralLMState(NamedTuple):
    log_probs: Tensor  # [R, V] of the next token
    predictor_state: State


class NeuralLM(nn.Module):
    """A transducer's predictor with an output layer. It is also a `Scorer` for shallow fusion."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.output = nn.Linear(predictor.size, predictor.embed.num_embeddings)

    def compute_loss(self, sentences: Sequence[Sequence[int]]) -> Tensor:
        """Return the mean cross-entropy per token, each sentence's end included."""
        rows = [torch.tensor([*sentence[:MAX_SENTENCE_TOKENS], END_ID]) for sentence in sentences]
        targets = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=IGNORED_TARGET)
        targets = targets.to(self.output.weight.device)
        inputs = targets[:, :-1].masked_fill(targets[:, :-1] == IGNORED_TARGET, PAD_ID)
        hidden = functional.dropout(self.predictor(inputs), DROPOUT, self.training)
        logits = self.output(hidden).mT
        return functional.cross_entropy(logits, targets, ignore_index=IGNORED_TARGET)

    def fit(self, sentences: Sequence[Sequence[int]], max_steps: int) -> "NeuralLM":
        """Train on token `sentences` with early stopping on a held-out tenth of them.

        Returns this model, with the weights that had the lowest held-out loss.
        """
        rng = np.random.default_rng(0)
        shuffled = [sentences[index] for index in rng.permutation(len(sentences))]
        held_out_count = max(1, min(len(shuffled) // 10, MAX_HELD_OUT_SENTENCES))
        held_out_sentences = shuffled[:held_out_count]
        train_sentences = shuffled[held_out_count:] or held_out_sentences
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE)
        held_out_losses = []
        best_weights = self.state_dict()
        for step in range(1, max_steps + 1):
            indices = rng.integers(len(train_sentences), size=BATCH_SIZE)
            self.train().compute_loss([train_sentences[index] for index in indices]).backward()
            nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            if step % EVAL_INTERVAL_STEPS == 0 or step == max_steps:
                with torch.no_grad():
                    held_out_losses.append(self.eval().compute_loss(held_out_sentences).item())
                if held_out_losses[-1] == min(held_out_losses):
                    best_weights = copy.deepcopy(self.state_dict())
                elif min(held_out_losses) < min(held_out_losses[-MAX_EVALS_WITHOUT_IMPROVEMENT:]):
                    break
        self.load_state_dict(best_weights)
        return self

    def start(self, view: View) -> NeuralLMState:
        return self._create_state(self.predictor.start(len(view.streams)))

    def score(self, state: NeuralLMState, view: View) -> tuple[Tensor, NeuralLMState]:
        return state.log_probs, state

    def feed(self, state: NeuralLMState, symbols: Tensor) -> NeuralLMState:
        return self._create_state(self.predictor.feed(state.predictor_state, symbols))

    def _create_state(self, predictor_state: State) -> NeuralLMState:
        return NeuralLMState(self.output(predictor_state[0]).log_softmax(1), predictor_state)
