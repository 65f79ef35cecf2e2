"""Searches over planted scores, for which the correct result is known."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from harness.arrays import UNKNOWN_LENGTH
from harness.conformance.synthetic import create_tiny_model, synthesize_utterances
from harness.data.audio import SAMPLE_RATE
from harness.data.tokens import BLANK_ID, END_ID
from harness.search.base import SearchOptions
from harness.search.ctc_prefix import CtcPrefixScorer
from harness.search.label_synchronous import LabelSearch
from harness.search.memory import EncoderFrameBuffer, View
from harness.search.moves import Collapsing, Plain
from harness.search.scorer import BiasScorer, FrameScorer, select_state_rows
from harness.search.step_synchronous import Steps, StepSearch


def decode_frames(search, probabilities):
    """Push one frame at a time, and return the best labels and their probability."""
    for frame in torch.tensor(probabilities).log():
        search.push(frame[None, None], np.array([UNKNOWN_LENGTH]), final=False)
    search.push(None, np.array([len(probabilities)]), final=True)
    nodes, scores = search.get_best()
    return search.beam.prefixes.read_sequence(nodes[0]), np.exp(scores[0])


def create_frame_search(moves, beam):
    return StepSearch(SearchOptions(1, beam), FrameScorer(), torch.clone, moves)


def test_merged_prefix_beats_the_best_single_path():
    frames = [[0.6, 0.4]] * 2
    assert decode_frames(create_frame_search(Collapsing(), 1), frames) == ([], pytest.approx(0.36))
    assert decode_frames(create_frame_search(Collapsing(), 4), frames) == ([1], pytest.approx(0.64))


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize(
    ("moves", "symbols", "expected"),
    [
        (Collapsing(), [1, BLANK_ID, 1], [1, 1]),
        (Collapsing(), [1, 1], [1]),
        (Plain(several=False), [1, 1], [1, 1]),
    ],
)
def test_only_ctc_merges_repeats_without_a_blank(beam, moves, symbols, expected):
    frames = [[0.01, 0.99] if symbol else [0.99, 0.01] for symbol in symbols]
    assert decode_frames(create_frame_search(moves, beam), frames)[0] == expected


@pytest.mark.parametrize(("frames_per_step", "expected_frames"), [(1, [0, 4]), (2, [1, 4])])
def test_result_has_label_frames_and_model_probabilities(frames_per_step, expected_frames):
    blank = [0.98, 0.01, 0.01]
    options = SearchOptions(1).add_scorer(1.0, BiasScorer(torch.tensor([0.0, 0.5, 0.5])))
    search = StepSearch(options, FrameScorer(), torch.clone, Collapsing(), Steps(frames_per_step))
    decode_frames(search, [[0.1, 0.1, 0.8], blank, blank, blank, [0.3, 0.6, 0.1]])
    ((result,),) = search.get_nbest(3)
    assert (result.labels, result.frames) == ([2, 1], expected_frames)
    np.testing.assert_allclose(np.exp(result.label_log_probs), [0.8, 0.6], rtol=1e-5)


@pytest.mark.parametrize(("context_size", "expected_count"), [(0, 1), (1, 3), (2, 7), (None, 4)])
def test_viterbi_merging_keeps_one_path_for_each_context(context_size, expected_count):
    options = SearchOptions(1, 32, merging="viterbi", context_size=context_size)
    search = StepSearch(options, FrameScorer(), torch.clone, Plain(several=False))
    frames = [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3], [0.1, 0.2, 0.7]]
    assert decode_frames(search, frames) == ([1, 2], pytest.approx(0.5 * 0.6 * 0.7))
    assert len(search.get_nbest(32)[0]) == expected_count


class Pair(NamedTuple):
    first: object
    second: object


def test_selecting_rows_keeps_the_structure_of_a_state():
    values = torch.arange(3)
    state = select_state_rows(Pair(None, (values, Pair(-values, None))), np.array([2, 0]))
    assert state.first is None
    assert type(state.second) is tuple
    assert state.second[0].tolist() == [2, 0]
    assert state.second[1].first.tolist() == [-2, 0]


def test_view_returns_the_named_tuple_that_was_appended():
    frames = Pair(torch.randn(2, 5, 3), torch.randn(2, 5, 1))
    memory = EncoderFrameBuffer(2)
    memory.append(frames, np.array([5, 5]), final=True)
    view = View(memory, np.array([1]), 2, 2)
    assert torch.equal(view.frames.first, frames.first[1:, 2:4])
    assert torch.equal(view.frames.second, frames.second[1:, 2:4])


class EarlyEndScorer:
    """Ends at once with probability 0.1, or else emits thirty labels at 0.9 each."""

    def start(self, view):
        return (torch.zeros(len(view.streams)),)

    def score(self, state, view):
        label_counts = state[0][:, None]
        later = torch.where(
            label_counts < 30, torch.tensor([1e-4, 0.9, 0.0999]), torch.tensor([1.0, 0, 0])
        )
        return torch.where(label_counts == 0, torch.tensor([0.1, 0.9, 0.0]), later).log(), state

    def feed(self, state, symbols):
        return (state[0] + 1,)


@pytest.mark.parametrize(("exponent", "length"), [(0.0, 0), (0.5, 30), (1.0, 30)])
def test_length_normalization_prevents_an_early_end(exponent, length):
    options = SearchOptions(1, 4, length_exponent=exponent)
    search = LabelSearch(options, EarlyEndScorer(), torch.clone, 40)
    assert decode_frames(search, [[1.0]])[0] == [1] * length


@pytest.mark.parametrize(
    ("family", "layer"),
    [
        ("rnnt", "joiner.output"),
        ("tdt", "joiner.output"),
        ("neural_transducer", "decoder.output"),
        ("las", "speller.output"),
        ("mocha", "speller.output"),
    ],
)
def test_endless_decoder_is_capped_and_counted(family, layer):
    options = {"stop_rule": "cumulative"} if family == "mocha" else {}
    model = create_tiny_model(family, options, {}).eval()
    model.family.get_submodule(layer).bias.data[BLANK_ID] = -15
    if family == "tdt":
        model.family.joiner.durations.bias.data[0] = 15
    waveform = synthesize_utterances()[0].waveform
    session = model.session()
    session.push([waveform])
    assert 0 < len(session.finish()[0].split()) <= 300 * (len(waveform) / SAMPLE_RATE + 0.3)
    assert session.search.cap_hits[0] > 0


def test_label_cap_is_proportional_to_the_frame_duration():
    caps = [
        create_tiny_model("rnnt", {}, {"downsampling": factor}).session().search.steps.most_labels
        for factor in (4, 16)
    ]
    assert caps[1] == 4 * caps[0]


def test_ctc_prefix_scores_sum_to_one_and_end_at_the_ctc_likelihood():
    torch.manual_seed(0)
    log_probs = (3 * torch.randn(2, 12, 4)).log_softmax(2)
    memory = EncoderFrameBuffer(2)
    memory.append(log_probs, np.array([12, 7]), final=True)
    view = View(memory, np.arange(2), 0, 12)
    scorer = CtcPrefixScorer(lambda frames: frames)
    state = scorer.start(view)
    labels = [1, 1, 3, 2]
    total = 0
    for label in [*labels, END_ID]:
        scores, state = scorer.score(state, view)
        np.testing.assert_allclose(scores.exp().sum(1), 1, atol=1e-5)
        total = total + scores[:, label]
        state = scorer.feed(state, torch.tensor([label] * 2))
    arguments = log_probs.transpose(0, 1), torch.tensor([labels] * 2), [12, 7], [4, 4]
    torch.testing.assert_close(
        -total.float(), torch.nn.functional.ctc_loss(*arguments, reduction="none")
    )


@pytest.mark.parametrize("family", ["ctc", "neural_transducer", "mocha", "tdt"])
def test_long_stream_evicts_consumed_frames(family):
    session = create_tiny_model(family, {}, {}).eval().session()
    for _ in range(20):
        session.push([np.zeros(SAMPLE_RATE, np.float32)])
    memory = session.search.memory
    assert memory.size > 400
    assert sum(chunk.shape[1] for chunk in memory._chunks) < 10
