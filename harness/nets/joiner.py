"""A transducer's joint network, from a frame and a label history to the next symbol."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from harness.data.tokens import BLANK_ID, PAD_ID
from harness.lattice.nodes import LatticeNodes, NodeScorer, gather_arc_log_probs
from harness.nets.predictor import Predictor, PredictorState
from harness.search.memory import View

BLANK_BIAS = 4.0  # most arcs are blanks, and starting there saves many training steps


def create_output_layer(size: int, vocabulary: int) -> nn.Linear:
    """Return a linear layer from `size` to `vocabulary` logits that initially favors the blank."""
    layer = nn.Linear(size, vocabulary)
    nn.init.constant_(layer.bias[BLANK_ID], BLANK_BIAS)
    return layer


class Joiner(nn.Module):
    """Callers project with `frames` and `histories` once, and `forward` joins the projections."""

    def __init__(self, frame_size: int, history_size: int, size: int, vocabulary: int) -> None:
        super().__init__()
        self.frames = nn.Linear(frame_size, size)
        self.histories = nn.Linear(history_size, size, bias=False)
        self.output = create_output_layer(size, vocabulary)

    def forward(self, frames: Tensor, histories: Tensor) -> Tensor:
        """Return [..., V] logits for the projected [..., size] `frames` and `histories`."""
        return self.output(self.compute_hidden(frames, histories))

    def compute_hidden(self, frames: Tensor, histories: Tensor) -> Tensor:
        return functional.silu(frames + histories)

    def gather_node_labels(self, nodes: LatticeNodes, labels: Tensor) -> Tensor:
        """Return the token ids that `score_nodes` needs for `nodes`, from [B, U] `labels`."""
        return nodes.gather_next_labels(labels)

    def score_nodes(self, frames: Tensor, histories: Tensor, next_labels: Tensor) -> Tensor:
        """Return the [M, K] arc scores of M nodes: here the blank's and the next label's."""
        return gather_arc_log_probs(self(frames, histories), next_labels)

    def compute_arcs(
        self,
        encoded: Tensor,
        histories: Tensor,
        labels: Tensor,
        nodes: LatticeNodes,
        keep_logits: bool = False,
    ) -> tuple[Tensor, ...]:
        """Return each column of `score_nodes` at `nodes`, as a [B, T, U + 1] tensor.

        Args:
            encoded: [B, T, frame_size] encoder frames.
            histories: [B, U + 1, history_size] predictor outputs.
            labels: [B, U] token ids.
            nodes: The nodes to score.
            keep_logits: Store the logits for the backward pass, which is faster than recomputing
                them when there are few nodes.
        """
        frames = self.frames(encoded).flatten(0, 1)
        histories = self.histories(histories).flatten(0, 1)
        node_labels = self.gather_node_labels(nodes, labels)
        if keep_logits:
            frames = frames.index_select(0, nodes.step_rows)
            histories = histories.index_select(0, nodes.history_rows)
            return nodes.scatter_arcs(self.score_nodes(frames, histories, node_labels))
        projections = self.frames, self.histories
        heads = nn.ModuleList(child for child in self.children() if child not in projections)
        scorer = NodeScorer(
            self.score_nodes,
            heads.parameters(),
            sum(self.output.weight.shape),
            nodes.step_rows,
            nodes.history_rows,
            node_labels,
        )
        return nodes.scatter_arcs(scorer.compute_arcs(frames, histories))


class JoinerState(NamedTuple):
    projected_history: Tensor
    predictor: PredictorState


class JoinerScorer:
    """The scorer of `predictor` and `joiner`, for frames prepared by `joiner.frames`."""

    def __init__(self, predictor: Predictor, joiner: Joiner) -> None:
        self.predictor = predictor
        self.joiner = joiner

    def start(self, view: View) -> JoinerState:
        return self._project_history(self.predictor.start(len(view.streams)))

    def score(self, state: JoinerState, view: View) -> tuple[Tensor, JoinerState]:
        return self.joiner(view.frames[:, 0], state.projected_history).log_softmax(1), state

    def feed(self, state: JoinerState, symbols: Tensor) -> JoinerState:
        return self._project_history(self.predictor.feed(state.predictor, symbols))

    def _project_history(self, state: PredictorState) -> JoinerState:
        return JoinerState(self.joiner.histories(state.output), state)


def pick_arcs(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the log-probabilities of the blank and of the next label, [B, T, U + 1, 2].

    `logits` is [B, T, U + 1, V], and `labels` [B, U].
    """
    next_labels = functional.pad(labels, (0, 1), value=PAD_ID)
    return gather_arc_log_probs(logits, next_labels[:, None].expand(logits.shape[:3]))
