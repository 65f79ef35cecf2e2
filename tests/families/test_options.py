"""Each option changes what it claims to change."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch

from harness.conformance.synthetic import (
    SENTENCES,
    compute_losses,
    create_tiny_model,
    create_training_batch,
    overfit_model,
    synthesize_utterances,
)
from harness.data.audio import SAMPLE_RATE
from harness.data.lexicon import read_pronunciations
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.families import Encoded, Targets, find_family
from harness.family_catalog import FAMILIES
from harness.lattice import topologies
from harness.metrics.latency import EmissionTimeTracker
from harness.nets.encoders import KINDS
from harness.recognizer.streaming import collect_partials
from tests.search.support import (
    CPU,
    compute_log_likelihood,
    create_family,
    enumerate_transcripts,
    run_search,
)

OTHER_VALUES = {
    "band": 2,
    "warm_start": 0.0,
    "delay_penalty": 5.0,
    "fast_emit": 0.5,
    "history": "labels",
    "size": 20,
    "direct_path": False,
    "predictor": "lstm",
    "ctc_weight": 0.5,
    "window_ms": 320,
    "positions": False,
    "look_back_ms": 80,
    "look_ahead_ms": 80,
    "alignments": "search",
    "label_smoothing": 0.0,
    "chunk": 1,
    "noise": 0.0,
    "resume_after": False,
    "boundary_weight": 0.0,
    "quantity_weight": 1.0,
    "stable_emit": 0.2,
    "reach_ms": 200,
    "context": "current",
    "teacher_forcing": 0.0,
    "coverage": False,
    "guide_weight": 0.0,
    "attention": "none",
    "word_ms": 80,
    "prior_scale": 0.0,
    "max_labels_per_second": 1.0,
    "restriction_ms": 40,
    "max_duration": 2,
    "sigma": 0.0,
    "decoder": "transformer",
    "layers": 1,
    "initial_gain": 0.125,
    "separate_repeats": False,
    "dropout": 0.0,
    "anchored": False,
}
# The options under which a field has an effect, where the defaults are not such.
BASE_OPTIONS = {
    ("neural_transducer", "max_labels_per_second"): {"window_ms": 640},
    ("hmm", "prior_scale"): {"warm_start": 0.0},
    **{
        ("neural_transducer", field): {"history": "labels"}
        for field in ("warm_start", "delay_penalty", "fast_emit")
    },
    **{
        (family, field): options
        for family in ("las", "hybrid")
        for field, options in [
            ("positions", {"attention": "dot"}),
            ("layers", {"decoder": "transformer"}),
            ("dropout", {"decoder": "transformer"}),
        ]
    },
}
RANKED_FAMILIES = [family for family in FAMILIES if find_family(family).transcribes]
TRAINING_FIELDS = [
    (family, field)
    for family in RANKED_FAMILIES
    for options in [find_family(family).Options]
    for field in options.model_fields
    if field not in (*options.DECODING, "pretraining_steps")
]


def compute_encoder_gradient(family, options):
    model = create_tiny_model(family, options, {}).train()
    batch = create_training_batch(model, synthesize_utterances())
    batch = batch.select_rows(np.flatnonzero(batch.label_counts > 1))
    compute_losses(model, batch, progress=0.25).sum().backward()
    return model.encoder.layers[0].project.weight.grad


@pytest.mark.parametrize(("family", "field"), TRAINING_FIELDS)
def test_every_training_option_reaches_the_gradient(family, field):
    base_options = BASE_OPTIONS.get((family, field), {})
    changed_options = base_options | {field: OTHER_VALUES[field]}
    gradient = compute_encoder_gradient(family, changed_options)
    assert not torch.equal(gradient, compute_encoder_gradient(family, base_options))
    assert torch.equal(gradient, compute_encoder_gradient(family, changed_options))


@cache
def measure_mean_delay(family, **options):
    model = overfit_model(create_tiny_model(family, options, {}), 120)
    utterances = synthesize_utterances()
    waveforms = [utterance.waveform for utterance in utterances]
    logs = collect_partials(model.session(len(waveforms)), waveforms, 10)
    trackers = list(map(EmissionTimeTracker.replay_partials, logs))
    assert [tracker.text for tracker in trackers] == list(SENTENCES)
    return np.mean(
        [
            emission_time - end / SAMPLE_RATE
            for tracker, utterance in zip(trackers, utterances, strict=True)
            for emission_time, end in zip(tracker.emitted_s, utterance.ends, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("family", "options", "is_earlier"),
    [
        ("ctc", {"delay_penalty": 10}, True),
        ("rnnt", {"delay_penalty": 10}, True),
        ("rnnt", {"fast_emit": 0.5}, True),
        ("neural_transducer", {"look_ahead_ms": 160}, False),
        ("neural_transducer", {"window_ms": 480}, False),
    ],
)
def test_latency_options_move_the_measured_delay(family, options, is_earlier):
    change = measure_mean_delay(family, **options) - measure_mean_delay(family)
    assert change < -0.01 if is_earlier else change > 0.01


def test_the_warm_start_penalizes_distant_frames_until_it_ends():
    family = create_family("ctc", 0)
    ends = np.array([[20]])

    def find_unpenalized_frames(progress):
        frames = torch.zeros(1, 40, 8)
        bonus = family.options.compute_label_bonus(
            Encoded(frames, np.array([40])),
            Targets(np.array([[1]]), ends, ends, CPU, progress),
            40,
        )
        return bonus if bonus is None else (bonus[0, :, 0] == 0).nonzero().flatten().tolist()

    assert (
        find_unpenalized_frames(0.1) == list(range(17, 25)) and find_unpenalized_frames(0.3) is None
    )


def run_teacher_forced(**options):
    model = create_tiny_model("las", options, {}).eval()
    encoded = model.encode_batch(create_training_batch(model, synthesize_utterances()[3:4]))
    frames = encoded.frames.detach().requires_grad_()
    return frames, *model.family.decoder.forward_teacher_forced(
        frames, encoded.present, torch.tensor([[1, 2, 3, 0]])
    )


@pytest.mark.parametrize(
    ("context", "first_output_reads_frames"), [("next", False), ("current", True), ("both", True)]
)
def test_las_context_sets_which_outputs_read_the_frames(context, first_output_reads_frames):
    frames, log_probs, _ = run_teacher_forced(context=context)
    reads_frames = [
        torch.autograd.grad(log_probs[0, step, 1], frames, retain_graph=True)[0].any().item()
        for step in (0, 1)
    ]
    assert reads_frames == [first_output_reads_frames, True]


def test_las_attention_kinds_give_different_weights():
    weights = {
        kind: run_teacher_forced(attention=kind, reach_ms=200)[2][0]
        for kind in ("none", "dot", "additive", "location", "windowed")
    }
    assert (weights["none"] == weights["none"][0]).all()
    assert (weights["windowed"] > 0).sum(1).max() <= 8 < (weights["additive"] > 0).sum(1).min()
    assert not any(torch.allclose(a, b) for a, b in itertools.combinations(weights.values(), 2))


def test_a_stateless_predictor_reads_only_the_last_two_labels():
    for kind, is_context_limited in (("stateless", True), ("lstm", False)):
        outputs = create_family("rnnt", 0, predictor=kind).predictor(
            torch.tensor([[1, 1, 2], [2, 1, 2]])
        )
        assert torch.allclose(outputs[0, -1], outputs[1, -1]) == is_context_limited


def test_pretraining_changes_the_predictor_alone():
    before, after = (
        create_tiny_model("rnnt", {"pretraining_steps": steps}, {}) for steps in (None, 20)
    )
    for model in (before, after):
        model.family.pretrain_on_text(lambda: [[1, 2, 3]] * 20)
    changed = {
        name
        for name, value in after.state_dict().items()
        if not torch.equal(value, before.state_dict()[name])
    }
    assert changed and all(name.startswith("family.predictor") for name in changed)


@pytest.mark.parametrize(
    ("weight", "training_options"), [(0.0, {"ctc_weight": 0.0}), (1.0, {"ctc_weight": 1.0})]
)
def test_the_decoding_weight_moves_hybrid_between_its_parts(weight, training_options):
    no_aids = {"label_smoothing": 0, "guide_weight": 0}
    family = create_family("hybrid", 0, decode_ctc_weight=weight, **no_aids)
    frames = torch.randn(1, 4, 8)
    labels, score = run_search(family, frames)
    family.options = family.options.model_copy(update=training_options)
    assert score == pytest.approx(compute_log_likelihood(family, frames, labels), abs=1e-3)


def test_the_hmm_chain_equals_enumeration():
    emissions = torch.randn(1, 5, 5)
    optional = torch.tensor([[True, False, True, False, True]])
    paths = [
        path
        for path in itertools.product(range(5), repeat=5)
        if list(path) == sorted(path) and {1, 3} <= set(path)
    ]
    expected = torch.stack([emissions[0, range(5), path].sum() for path in paths]).logsumexp(0)
    assert topologies.chain(
        emissions, optional, torch.tensor([5]), torch.tensor([5])
    ).item() == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_hmm_search_finds_the_best_path_through_its_lexicon(seed):
    family = create_family("hmm", seed, word_ms=80, word_penalty=0.5)
    frames = 2 * torch.randn(1, 6, 8)
    scores = family.compute_likelihoods(frames)[0].detach()
    best = {}
    for labels in enumerate_transcripts(3):
        columns = [0, *(column for label in labels for column in (2 * label - 1, 2 * label, 0))]
        for path in itertools.combinations_with_replacement(range(len(columns)), 6):
            if all(state in path for state, column in enumerate(columns) if column):
                score = sum(
                    scores[t, columns[state]].item() for t, state in enumerate(path)
                ) - 0.5 * len(labels)
                best[score] = labels
    assert run_search(family, frames, beam=4) == (
        best[max(best)],
        pytest.approx(max(best), abs=1e-3),
    )


def test_phoneme_tokens_follow_the_lexicon(tmp_path):
    (tmp_path / "dic").write_text(";;; note\nGO  G OW\nGO(2) G AH\nNO\tN OW\n")
    lexicon = read_pronunciations(tmp_path / "dic")
    tokens = Tokenizer.from_lexicon(lexicon, ["go no"])
    assert (
        tokens.decode(tokens.encode("no go"))
        == tokens.get_scored_text("no go")
        == "/N/ /OW/ /G/ /OW/"
    )
    with pytest.raises(InputError, match="lacks 1 .* stop"):  # noqa: RUF043
        Tokenizer.from_lexicon(lexicon, ["go stop"])


@pytest.mark.parametrize("family", RANKED_FAMILIES)
def test_every_encoder_trains_and_decodes_in_every_family(family):
    waveform = synthesize_utterances()[3].waveform
    methods = itertools.cycle(["stack", "conv", "pyramid", "pooling"])
    for kind, method in zip(KINDS, methods, strict=False):
        model = overfit_model(
            create_tiny_model(family, {}, {"kind": kind, "downsampling_method": method}), 2
        )
        assert all(parameter.isfinite().all() for parameter in model.parameters())
        log = [(0.0, ""), *collect_partials(model.session(), [waveform], 40)[0]]
        assert log[-1][1] == model.transcribe([waveform])[0]
        assert model.streaming == (kind != "blstm" and family not in ("las", "hybrid"))
