import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn

from harness.conformance.encoder import EncoderConformance
from harness.conformance.synthetic import create_tiny_model
from harness.nets import self_attention
from harness.nets.encoder import Encoder, EncoderOptions
from harness.nets.encoders import KINDS

METHODS = ("stack", "conv", "pyramid", "pooling")
UNCHUNKED_SETTINGS = [
    *({"kind": kind} for kind in KINDS),
    *({"kind": kind, "self_attention": "full"} for kind in ("transformer", "conformer")),
    *({"downsampling_method": m, "downsampling": d} for m in METHODS for d in (1, 3, 6, 16)),
    {
        "kind": "transformer",
        "downsampling_method": "pyramid",
        "look_back_ms": 0,
        "look_ahead_ms": 0,
    },
    {"kind": "lstm", "downsampling_method": "pooling", "look_ahead_ms": 330},
]
CHUNKED_SETTINGS = [
    {"kind": "transformer", "chunk_ms": 160},
    {"kind": "conformer", "chunk_ms": 320, "look_back_ms": 200},
    {"kind": "transformer", "chunk_ms": 120, "downsampling_method": "pyramid"},
    {"kind": "conformer", "chunk_ms": 80, "random_chunks_ms": [80, 240, None]},
    {"kind": "conformer", "chunk_ms": None, "random_chunks_ms": [80, None]},
]


def create_checks(settings):
    checks = EncoderConformance()
    checks.encoder = "conv"
    checks.settings = {"width": 16, "hidden": 12, "layers": 3, "look_ahead_ms": 120} | settings
    return checks


def build_encoder(settings):
    return create_checks(settings).create_model().encoder


def find_visible_frames(encoder, output_index, frame_count=160):
    features = torch.randn(1, frame_count, 40, requires_grad=True)
    (encoder(features, np.array([frame_count]))[0, output_index] * torch.randn(16)).sum().backward()
    return features.grad[0].abs().sum(1).nonzero()[:, 0]


@pytest.mark.parametrize("settings", UNCHUNKED_SETTINGS + CHUNKED_SETTINGS, ids=str)
def test_built_in_encoders_conform(settings):
    checks = create_checks(settings)
    checks.test_every_parameter_gets_a_finite_gradient()
    checks.test_padding_changes_no_frame()
    checks.test_stream_equals_forward()
    checks.test_stream_releases_frames_after_the_declared_look_ahead()


@pytest.mark.parametrize("settings", UNCHUNKED_SETTINGS, ids=str)
def test_declared_look_ahead_equals_the_receptive_field(settings):
    encoder = build_encoder(settings)
    visible_ms = 10 * (find_visible_frames(encoder, 3).max().item() + 1 - 4 * encoder.stride)
    if settings.get("kind") == "blstm" or settings.get("self_attention") == "full":
        assert encoder.look_ahead_ms is None and visible_ms > 600
    else:
        assert visible_ms == encoder.look_ahead_ms == encoder.setup.shared.look_ahead_ms


@pytest.mark.parametrize("output_index", [8, 11, 15])
def test_chunked_attention_sees_to_the_end_of_its_chunk_at_any_depth(output_index):
    encoder = build_encoder({"kind": "conformer", "chunk_ms": 320})
    assert find_visible_frames(encoder, output_index).max().item() == 63


@pytest.mark.parametrize("settings", [{"kind": "transformer"}, *CHUNKED_SETTINGS[:2]], ids=str)
def test_blockwise_attention_equals_dense_attention(settings, monkeypatch):
    encoder = build_encoder(settings)
    features = torch.randn(2, 1201, 40)
    lengths = np.array([1201, 700])
    features[1, 700:] = 0
    blockwise = encoder(features, lengths)
    monkeypatch.setattr(self_attention, "MIN_BLOCK_FRAMES", 10_000)
    torch.testing.assert_close(blockwise, encoder(features, lengths), atol=1e-4, rtol=1e-4)


def test_dynamic_chunk_training_draws_every_size_and_decodes_with_one():
    encoder = build_encoder(CHUNKED_SETTINGS[3]).train()
    last_frames = {find_visible_frames(encoder, 0).max().item() for _ in range(20)}
    assert last_frames == {7, 23, 159}
    assert find_visible_frames(encoder.eval(), 0).max().item() == 7


@pytest.mark.parametrize("method", METHODS)
def test_output_length_at_every_stride(method):
    for stride in range(1, 17):
        checks = create_checks({"downsampling": stride, "downsampling_method": method})
        checks.test_output_has_the_declared_shape()


def test_forward_hooks_run_on_every_layer():
    encoder = build_encoder({"kind": "conformer"})
    called = []
    for layer in encoder.layers:
        layer.register_forward_hook(lambda module, *_: called.append(module))
    encoder(torch.zeros(1, 20, 40), np.array([20]))
    assert called == list(encoder.layers)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chunk_ms": 640}, "a conv encoder has none"),
        ({"kind": "conformer", "chunk_ms": 100}, "multiple of the encoder frame"),
        ({"kind": "conformer", "chunk_ms": 640, "self_attention": "full"}, "contradict"),
        ({"kind": "conformer", "chunk_ms": 640, "random_chunks_ms": [320]}, "not in random"),
        ({"pretrained": "owner/name", "downsampling": 3}, "must be even"),
        ({"kind": "mamba"}, "module:Class"),
    ],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        EncoderOptions(**settings)


class TestExampleEncoder(EncoderConformance):
    encoder = "examples.gru_encoder:GRUEncoder"


class WaveformEncoder(Encoder):
    """Offline, on the waveform, with a frozen matrix."""

    input_kind = "waveform"

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.filters = nn.Linear(setup.input_size, 256, bias=False).requires_grad_(False)
        self.gru = nn.GRU(256, setup.hidden, batch_first=True)
        self.output = nn.Linear(setup.hidden, setup.width)

    def forward(self, features, lengths):
        padded = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % self.stride))
        energies = self.filters(padded).square().unflatten(1, (-1, self.stride)).mean(2)
        return self.output(self.gru(torch.log1p(100 * energies))[0])


class TestWaveformEncoder(EncoderConformance):
    encoder = f"{__name__}:WaveformEncoder"


class LookAheadLiar(WaveformEncoder):
    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.look_ahead_ms = 0


def test_conformance_detects_a_false_look_ahead():
    with pytest.raises(AssertionError, match="released 0 ms"):
        checks = create_checks({"kind": f"{__name__}:LookAheadLiar"})
        checks.test_stream_releases_frames_after_the_declared_look_ahead()


def test_frozen_parameters_are_not_counted():
    model = create_tiny_model("ctc", {}, {"kind": TestWaveformEncoder.encoder})
    assert sum(p.numel() for p in model.parameters()) - model.count_parameters() == 160 * 256
