import copy
import json

import numpy as np
import torch

from harness.conformance.synthetic import create_tiny_model
from harness.data.features import FeatureOptions
from harness.evaluation.diagnosis import (
    classify_error_source,
    compute_oov_rate,
    evaluate_recognizer,
)
from harness.evaluation.options import EvaluationOptions
from harness.recognizer.options import DecodeOptions
from harness.recognizer.transcriber import AudioBatch


def test_a_search_error_is_one_that_a_wider_beam_repairs():
    model = create_tiny_model("ctc", {}, {}).eval()
    model.spec = model.spec.model_copy(update={"features": FeatureOptions(tail_ms=120)})
    model.family.output.weight.data.zero_()
    model.family.output.bias.data = torch.tensor([0.7, 0.3, 1e-6, 1e-6, 1e-6]).log()
    waveforms = [np.zeros(160, np.float32)]  # four frames, each most likely a blank
    assert model.transcribe(waveforms, DecodeOptions(beam=1)) == [""]
    references = ["unspellable", "do", "re"]
    sources = classify_error_source(model, AudioBatch(waveforms * 3), references, [[], [], []])
    assert sources == ["model", "search", "model"]
    assert model.transcribe(waveforms, DecodeOptions(beam=8)) == ["do"]


def test_diagnosis_covers_a_bounded_sample_of_clean_errors(get_trained_model, corpus):
    model = copy.deepcopy(get_trained_model("ctc"))
    model.family.output.bias.data[0] += 100  # every word is deleted
    options = EvaluationOptions(diagnosed_seconds=3, timed_seconds=0.1, conditions=["noise_5db"])
    clean, noisy = evaluate_recognizer(model, corpus, "test", options, {"do"})
    diagnosed = clean.utterances[clean.utterances["blame"] != ""]
    assert clean.metrics["diagnosed_utterances"] == len(diagnosed) < len(clean.utterances)
    assert 3 <= diagnosed["seconds"].sum() < 3 + diagnosed["seconds"].max()
    (picture,) = clean.utterances["picture"].dropna()
    assert json.loads(picture)["frame_ms"] == 40
    assert "search_errors" not in noisy.metrics and noisy.utterances["picture"].isna().all()
    assert 50 < clean.metrics["oov_rate"] < 100 and clean.metrics["unspellable_words"] == 0


def test_oov_rate_counts_running_words():
    assert compute_oov_rate(["a b b", "c"], {"a", "c", "d"}) == 50
