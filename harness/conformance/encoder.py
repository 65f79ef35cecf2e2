"""The checks that every encoder must pass. Subclass them in a pytest file:

class TestMine(EncoderConformance):
    encoder = "my_lab.encoders:Mamba"
"""

import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from harness.arrays import UNKNOWN_LENGTH, IntArray
from harness.conformance.synthetic import (
    SENTENCES,
    create_tiny_model,
    overfit_model,
    synthesize_utterances,
)
from harness.nets.encoder import Encoder
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import MODEL_FILE, load_model, save_model
from harness.training.sizing import TOLERANCE, count_parameters, size_model

TOLERANCES: dict[str, Any] = {"atol": 1e-4, "rtol": 1e-4}


class EncoderConformance:
    """Attributes for a subclass to set.

    Attributes:
        encoder: A value of `encoder.kind`.
        options: The encoder's own options.
        settings: Other fields of the `encoder` section.
        training_steps: Steps in which a tiny CTC model must learn eight utterances.
    """

    encoder: ClassVar[str]
    options: ClassVar[dict[str, Any]] = {}
    settings: ClassVar[dict[str, Any]] = {}
    training_steps: ClassVar[int] = 120

    def create_model(self) -> Recognizer:
        section = {"kind": self.encoder, "options": self.options} | self.settings
        return create_tiny_model("ctc", {}, section).eval()

    def test_every_parameter_gets_a_finite_gradient(self) -> None:
        encoder = self.create_model().encoder.train()
        frames = encoder(*_create_features(encoder, [97, 50]))
        (frames * torch.randn_like(frames)).sum().backward()
        for name, parameter in encoder.named_parameters():
            if parameter.requires_grad:
                assert parameter.grad is not None, f"{name} counts in the budget but is unused"
                assert parameter.grad.isfinite().all(), f"the gradient of {name} is not finite"

    def test_output_has_the_declared_shape(self) -> None:
        encoder = self.create_model().encoder
        for length in range(1, 3 * encoder.stride + 2):
            shape = encoder(*_create_features(encoder, [length])).shape
            expected = (1, -(-length // encoder.stride), encoder.width)
            assert shape == expected, f"{length} frames gave {shape}; expected {expected}"

    def test_padding_changes_no_frame(self) -> None:
        encoder = self.create_model().encoder
        features, lengths = _create_features(encoder, [97, 50, 1])
        batched = encoder(features, lengths)
        assert batched.isfinite().all(), "the output has NaN or infinite values"
        for row, length in enumerate(lengths):
            alone = encoder(features[row : row + 1, :length], lengths[row : row + 1])[0]
            torch.testing.assert_close(batched[row, : len(alone)], alone, **TOLERANCES)

    def test_stream_equals_forward(self) -> None:
        encoder = self.create_model().encoder
        features, lengths = _create_features(encoder, [97])
        for chunk_frames in (1, 7, 97):
            stream = encoder.create_stream()
            *chunks, last_chunk = features.split(chunk_frames, 1)
            outputs = [stream.push(chunk, np.array([UNKNOWN_LENGTH]), False) for chunk in chunks]
            outputs.append(stream.push(last_chunk, lengths, True))
            streamed = torch.cat([output for output in outputs if output is not None], 1)
            torch.testing.assert_close(streamed, encoder(features, lengths), **TOLERANCES)

    def test_stream_releases_frames_after_the_declared_look_ahead(self) -> None:
        encoder = self.create_model().encoder
        setup = encoder.setup
        frame_ms = setup.input_frame_ms * encoder.stride
        input_ms = 4 * (setup.shared.chunk_ms or frame_ms) + (encoder.look_ahead_ms or 0)
        features, _ = _create_features(encoder, [input_ms // setup.input_frame_ms])
        output = encoder.create_stream().push(features, np.array([UNKNOWN_LENGTH]), False)
        released_ms = 0 if output is None else output.shape[1] * frame_ms
        expected_ms = 0 if encoder.look_ahead_ms is None else input_ms - encoder.look_ahead_ms
        assert released_ms == expected_ms, (
            f"{input_ms} ms of input released {released_ms} ms, but look_ahead_ms is "
            f"{encoder.look_ahead_ms}"
        )

    def test_sizing_meets_a_parameter_budget(self) -> None:
        model = self.create_model()
        budget = 2 * model.count_parameters()
        spec = size_model(model.spec, model.tokens, budget)
        assert abs(count_parameters(spec, model.tokens) / budget - 1) <= TOLERANCE

    def test_ctc_learns_a_tiny_set_and_reloads(self) -> None:
        model = overfit_model(self.create_model(), self.training_steps)
        with tempfile.TemporaryDirectory() as directory:
            save_model(model, Path(directory, MODEL_FILE))
            loaded = load_model(Path(directory), trusted_encoder=self.encoder)
        hypotheses = loaded.transcribe([each.waveform for each in synthesize_utterances()])
        assert hypotheses == list(SENTENCES), f"the hypotheses are {hypotheses}"


def _create_features(encoder: Encoder, lengths: list[int]) -> tuple[Tensor, IntArray]:
    is_inside = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    features = torch.randn(*is_inside.shape, encoder.setup.input_size) * is_inside[..., None]
    return features, np.array(lengths)
