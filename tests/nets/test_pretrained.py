"""Pretrained front ends, on tiny random models, against transformers' own forward pass."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from harness.conformance.encoder import EncoderConformance
from harness.conformance.synthetic import create_tiny_model
from harness.data.front_end import FrontEndStream
from harness.errors import InputError
from harness.nets.pretrained.front_end import PretrainedFrontEnd
from harness.nets.pretrained.loading import load_network
from harness.recognizer.model_file import load_model, save_model
from harness.training.initialization import load_pretrained_layers
from tests.pretrained_models import WAV2VEC2_VARIANTS, save_wav2vec2, save_whisper

HALF_PRECISION = {"atol": 4e-3, "rtol": 2e-3}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")
    saved = {name: save_wav2vec2(root / name, name) for name in WAV2VEC2_VARIANTS}
    return saved | {"whisper": save_whisper(root / "whisper")}


def create_front_end(directory, chunk_ms=None, look_ahead_ms=0):
    return PretrainedFrontEnd(load_network(str(directory)).spec, 2, chunk_ms, look_ahead_ms)


def create_noise(sample_count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.2, sample_count).astype(np.float32)


def stream_frames(front_end, waveforms, chunk_samples, cached_features=None):
    statistics = torch.stack([torch.zeros(32), torch.ones(32)])
    stream = FrontEndStream(front_end, statistics, len(waveforms), 0, cached_features)
    starts = range(0, max(map(len, waveforms)), chunk_samples)
    outputs = [stream.push([each[i : i + chunk_samples] for each in waveforms]) for i in starts]
    return [*outputs, stream.finish()]


def test_whisper_with_full_context_equals_transformers(directories):
    waveform = create_noise(480_000)
    inputs = transformers.WhisperFeatureExtractor()(waveform, sampling_rate=16_000).input_features
    encoder = transformers.WhisperModel.from_pretrained(directories["whisper"]).encoder
    expected = encoder(torch.tensor(np.array(inputs))).last_hidden_state[0]
    (frames,) = create_front_end(directories["whisper"]).compute_utterances([waveform])
    torch.testing.assert_close(frames, expected, **HALF_PRECISION)


@pytest.mark.parametrize("name", WAV2VEC2_VARIANTS)
def test_wav2vec2_with_full_context_equals_transformers(name, directories):
    waveform = create_noise(16_000)
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(directories[name])
    inputs = extractor(np.pad(waveform, (0, 80)), sampling_rate=16_000, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(directories[name])(inputs.input_values)[0][0]
    (frames,) = create_front_end(directories[name]).compute_utterances([waveform])
    torch.testing.assert_close(frames, expected, **HALF_PRECISION)


def test_chunks_without_look_ahead_equal_a_block_causal_mask(directories):
    network = load_network(str(directories["whisper"]))
    waveform = create_noise(5 * 2560)
    front_end = create_front_end(directories["whisper"], 160)
    stem_outputs = []
    hook = network.stem.register_forward_hook(lambda *arguments: stem_outputs.append(arguments[2]))
    (frames,) = front_end.compute_utterances([waveform])
    hook.remove()
    chunk_indices = torch.arange(40) // 8
    mask = torch.where(chunk_indices <= chunk_indices[:, None], 0.0, -torch.inf)[None, None]
    encoder = transformers.WhisperModel.from_pretrained(directories["whisper"]).encoder
    hidden = torch.cat(stem_outputs, 1)
    for layer in encoder.layers:
        hidden = layer(hidden, mask)
    torch.testing.assert_close(frames, encoder.layer_norm(hidden)[0], **HALF_PRECISION)


@pytest.mark.parametrize("name", ["whisper", "base"])
@pytest.mark.parametrize("context", [(None, 0), (320, 0), (160, 200)])
def test_live_batched_and_replayed_frames_agree(name, context, directories):
    front_end = create_front_end(directories[name], *context)
    waveforms = [create_noise(count, count) for count in (30_001, 9000, 100)]
    alone = [front_end.compute_utterances([waveform])[0] for waveform in waveforms]
    live = stream_frames(front_end, waveforms, 1237)
    replayed = stream_frames(front_end, waveforms, 1237, [frames.numpy() for frames in alone])
    assert [output is None for output in live] == [output is None for output in replayed]
    for outputs in (live, replayed):
        streamed = torch.cat([output for output in outputs if output is not None], 1)
        for row, expected in zip(streamed, alone, strict=True):
            torch.testing.assert_close(row[: len(expected)], expected, **HALF_PRECISION)
            assert not row[len(expected) :].any()


@pytest.mark.parametrize("name", ["whisper", "base"])
def test_a_chunk_depends_on_audio_up_to_its_look_ahead(name, directories):
    front_end = create_front_end(directories[name], 320, 160)
    original = create_noise(32_000)
    boundary = 16 * (2 * 320 + 160)
    outputs = [front_end.compute_utterances([original])[0][:32]]
    for start in (boundary, boundary - 320):
        altered = np.concatenate([original[:start], 3 * create_noise(32_000 - start, 1)])
        outputs.append(front_end.compute_utterances([altered])[0][:32])
    assert outputs[0].equal(outputs[1]) and not outputs[0][16:].equal(outputs[2][16:])


@pytest.mark.parametrize("chunk_ms", [None, 2560])
def test_audio_over_thirty_seconds_is_encoded(chunk_ms, directories):
    front_end = create_front_end(directories["whisper"], chunk_ms, 320)
    (frames,) = front_end.compute_utterances([create_noise(16_000 * 65)])
    assert frames.shape == (3250, 32) and frames.abs().sum(1).min() > 0


def test_fine_tuned_layers_start_as_the_frozen_ones(directories):
    settings = {"pretrained": str(directories["whisper"]), "trained_layers": 1}
    model = create_tiny_model("ctc", {}, settings)
    load_pretrained_layers(model)
    waveform = create_noise(16_000)
    (lower,) = model.front_end.compute_utterances([waveform])
    upper, _ = model.encoder.layers[0](lower[None], torch.ones(1, 50, dtype=torch.bool), None)
    (expected,) = create_front_end(directories["whisper"]).compute_utterances([waveform])
    final_norm = load_network(settings["pretrained"]).stem.final_norm
    torch.testing.assert_close(final_norm(upper[0]), expected, atol=1e-2, rtol=1e-2)
    frozen = create_tiny_model("ctc", {}, settings | {"trained_layers": 0})
    assert model.count_parameters() > frozen.count_parameters()
    assert model.spec.count_frozen_parameters() < frozen.spec.count_frozen_parameters()


def test_a_chunked_model_with_fine_tuned_layers_conforms(directories):
    checks = EncoderConformance()
    checks.encoder = "conformer"
    checks.settings = {"pretrained": str(directories["whisper"]), "trained_layers": 1}
    checks.settings |= {"chunk_ms": 160, "look_ahead_ms": 80}
    checks.test_stream_equals_forward()
    checks.test_ctc_learns_a_tiny_set_and_reloads()
    assert checks.create_model().look_ahead_ms == 80 + 60


def test_a_model_refuses_a_pretrained_encoder_that_has_changed(directories, tmp_path):
    directory = shutil.copytree(directories["whisper"], tmp_path / "whisper")
    save_model(create_tiny_model("ctc", {}, {"pretrained": str(directory)}), tmp_path / "model")
    save_whisper(directory, seed=1)
    with pytest.raises(InputError, match="has changed"):
        load_model(tmp_path / "model").transcribe([create_noise(8000)])


def test_unsupported_models_and_depths_are_refused(directories, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    with pytest.raises(InputError, match="is a bert model"):
        load_network(str(tmp_path / "bert"))
    with pytest.raises(InputError, match="safetensors"):
        ignored = shutil.ignore_patterns("*.safetensors")
        load_network(str(shutil.copytree(directories["base"], tmp_path / "bare", ignore=ignored)))
    with pytest.raises(InputError, match="has 2 layers"):
        create_tiny_model("ctc", {}, {"pretrained": str(directories["base"]), "trained_layers": 3})
