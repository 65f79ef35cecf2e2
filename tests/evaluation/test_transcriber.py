import itertools

import numpy as np
import pytest

from harness.conformance.synthetic import create_tiny_model, synthesize_utterances
from harness.data.audio import SAMPLE_RATE
from harness.evaluation.error_rates import count_utterance_errors
from harness.evaluation.options import EvaluationOptions
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.evaluation.split_evaluation import evaluate_split
from harness.evaluation.word_timing import LevelMeter, compute_timed_words, find_monotonic_path
from harness.metrics.edits import count_edits
from harness.recognizer.options import DecodeOptions
from harness.recognizer.streaming import collect_partials
from harness.recognizer.transcriber import AudioBatch, LiveTranscriber
from harness.search.base import SearchResult

TRAINED = ("ctc", "mocha", "hybrid")


def create_waveforms():
    """Lengths at, just after and well between chunk boundaries."""
    first, second, third = (utterance.waveform for utterance in synthesize_utterances()[:3])
    return [first[:6400], second, third[:2561], first[:100]]


@pytest.mark.parametrize(
    ("family", "encoder", "chunk_ms"),
    [
        *(
            (family, {}, 40)
            for family in ("rna", "rnnt", "tdt", "neural_transducer", "two_pass", *TRAINED)
        ),
        ("ctc", {"kind": "conformer", "look_ahead_ms": 130}, 25),
        ("ctc", {"kind": "lstm", "downsampling": 6, "downsampling_method": "pyramid"}, 160),
        ("ctc", {"kind": "blstm"}, 40),
        ("ctc", {"kind": "transformer", "chunk_ms": 160}, 40),
    ],
)
def test_replayed_frames_give_the_partials_of_a_live_session(
    family, encoder, chunk_ms, get_trained_model
):
    if family in TRAINED and not encoder:
        model = get_trained_model(family)
    else:
        model = create_tiny_model(family, {}, encoder).eval()
        for parameter in model.family.parameters():  # so that the untrained model emits labels
            parameter.data = parameter.data * 3 * (parameter.ndim > 1)
    decode = DecodeOptions(chunk_ms=chunk_ms)
    transcriber = RecognizerTranscriber(model, decode)
    waveforms = create_waveforms()
    expected = collect_partials(model.session(len(waveforms), decode), waveforms, chunk_ms)
    assert any(expected)
    for positions in ([2, 3], [0, 1, 2, 3], [0]):  # the schedule is extended, then reused
        batch = AudioBatch(waveforms).select_utterances(positions)
        hypotheses = transcriber.transcribe_with_partials(batch)
        assert [each.partials for each in hypotheses] == [expected[i] for i in positions]
    texts = [each.text for each in transcriber.transcribe(AudioBatch(waveforms))]
    assert texts == [log[-1][1] if log else "" for log in expected]


def test_stream_interface_gives_the_same_hypotheses(get_trained_model):
    transcriber = RecognizerTranscriber(get_trained_model("ctc"))
    batch = AudioBatch(create_waveforms())
    streamed = LiveTranscriber.transcribe_with_partials(transcriber, batch)
    for live, replayed in zip(streamed, transcriber.transcribe_with_partials(batch), strict=True):
        assert (live.text, live.partials) == (replayed.text, replayed.partials)
        assert live.score == pytest.approx(replayed.score, abs=1e-3)


@pytest.mark.parametrize("family", ["ctc", "hybrid"])
def test_detailed_hypotheses_have_word_spans_and_an_n_best_list(family, get_trained_model):
    utterances = synthesize_utterances()
    transcriber = RecognizerTranscriber(get_trained_model(family), detailed=True)
    hypotheses = transcriber.transcribe(AudioBatch([each.waveform for each in utterances]))
    for utterance, hypothesis in zip(utterances, hypotheses, strict=True):
        assert [word.word for word in hypothesis.words] == utterance.text.split()
        assert hypothesis.n_best[0] == (utterance.text, hypothesis.score)
        scores = [entry.score for entry in hypothesis.n_best]
        assert scores == sorted(scores, reverse=True)
        assert all(0 < word.confidence <= 1 for word in hypothesis.words)
    true_spans = np.concatenate([np.c_[each.starts, each.ends] for each in utterances])
    spans = [(word.start_s, word.end_s) for each in hypotheses for word in each.words]
    assert np.median(np.abs(spans - true_spans / SAMPLE_RATE)) < 0.05


@pytest.mark.parametrize("sample_count", [0, 200, 1600, 16_000])
def test_word_spans_are_ordered_and_inside_the_audio(sample_count):
    rng = np.random.default_rng(0)
    meter = LevelMeter()
    meter.push((rng.normal(size=sample_count) * rng.random(sample_count)).astype(np.float32))
    result = SearchResult([1, 2, 3, 1, 4], 0.0, [1, 1, 1, 1, 30], np.log([1, 0.5, 0.2, 0.9, 1]))
    words = compute_timed_words(result, ["", " a", "b", " ", "日本"], 40, meter)
    assert [word.word for word in words] == ["ab", "a", "日", "本"]
    assert [word.confidence for word in words] == pytest.approx([0.5, 0.9, 1, 1])
    edges = [0, *(edge for word in words for edge in word[1:3]), sample_count / SAMPLE_RATE]
    assert edges == sorted(edges)
    assert sample_count < 1600 or all(word.start_s < word.end_s for word in words)


def test_monotonic_path_equals_enumeration():
    for weights in np.random.default_rng(0).random((20, 3, 5), np.float32):
        paths = itertools.combinations_with_replacement(range(5), 3)
        expected = max(paths, key=lambda path: weights[range(3), path].sum())
        assert find_monotonic_path(weights) == list(expected)


def test_error_counts_follow_the_order_of_the_rows(get_trained_model, corpus):
    model = get_trained_model("ctc")
    rows = corpus.get_split("dev").assign(text="do re")
    counts = count_utterance_errors(RecognizerTranscriber(model), corpus, rows)
    texts = model.transcribe([corpus.read_waveform(index) for index in rows.index])
    assert counts.equals(count_edits(list(rows["text"]), texts).set_index(rows.index))


def test_first_pass_metrics_are_those_of_the_model_without_rescoring(corpus):
    metrics = []
    for rescoring_weight in (0, 50):
        model = create_tiny_model("two_pass", {"rescoring_weight": rescoring_weight}, {}).eval()
        for parameter in model.family.parameters():
            parameter.data = parameter.data * (parameter.ndim > 1)
        options = EvaluationOptions(timed_seconds=0.1)
        (evaluation,) = evaluate_split(RecognizerTranscriber(model), corpus, "dev", options)
        metrics.append(evaluation.metrics)
    plain, rescored = metrics
    assert rescored["wer"] != plain["wer"]
    for name in ("wer", "delay_p50_ms", "delay_p90_ms"):
        assert rescored[f"first_pass_{name}"] == plain[name]
