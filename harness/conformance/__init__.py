"""The tests that every family must pass. Subclass them in a pytest file:

class TestMine(FamilyConformance):
    family = "my_lab.cif:CIF"
"""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from harness.conformance.encoder import EncoderConformance
from harness.conformance.synthetic import (
    SENTENCES,
    compute_losses,
    create_tiny_model,
    create_training_batch,
    overfit_model,
    synthesize_ambiguous_waveforms,
    synthesize_utterances,
)
from harness.data.audio import SAMPLE_RATE
from harness.families.base import Encoded, sum_loss_terms
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import MODEL_FILE, load_model, save_model
from harness.recognizer.options import DecodeOptions
from harness.recognizer.streaming import collect_partials

__all__ = ["EncoderConformance", "FamilyConformance"]

SEARCHES = (DecodeOptions(beam=1), DecodeOptions(beam=4))
CHUNK_MS = 40
CHUNK_SAMPLES = CHUNK_MS * SAMPLE_RATE // 1000


class FamilyConformance:
    """Trains a tiny model of one family on synthetic speech, and tests its loss and search.

    Attributes:
        family: A built-in family's name, or `module:Class`.
        options: The family's options.
        encoder: Encoder options that replace those of the tiny model.
        training_steps: Enough steps for the model to memorize eight utterances.
    """

    family: ClassVar[str]
    options: ClassVar[dict[str, Any]] = {}
    encoder: ClassVar[dict[str, Any]] = {}
    training_steps: ClassVar[int] = 120

    @classmethod
    def create_untrained_model(cls) -> Recognizer:
        """Return a new model with seeded initial weights."""
        return create_tiny_model(cls.family, cls.options, cls.encoder)

    @classmethod
    @cache
    def get_trained_model(cls) -> Recognizer:
        """Return the model that all tests of this class share. The first call trains it."""
        return overfit_model(cls.create_untrained_model(), cls.training_steps)

    def test_every_parameter_gets_a_finite_gradient(self) -> None:
        model = self.create_untrained_model().train()
        losses = compute_losses(model, create_training_batch(model, synthesize_utterances()))
        assert losses.isfinite().all(), f"the losses are {losses.tolist()}"
        losses.sum().backward()
        for name, parameter in model.named_parameters():
            assert parameter.grad is not None, f"{name} is charged to the budget but never used"
            assert parameter.grad.isfinite().all(), f"{name} has a gradient that is not finite"

    def test_padding_changes_no_loss(self) -> None:
        model = self.create_untrained_model().eval()
        batch = create_training_batch(model, synthesize_utterances())
        rows = np.arange(len(batch.lengths))[:, None]
        expected = torch.cat([compute_losses(model, batch.select_rows(row)) for row in rows])
        encoded = model.encode_batch(batch)
        noise = 5 * torch.randn_like(encoded.frames)
        frames = torch.where(encoded.present[..., None], encoded.frames, noise)
        losses = model.family.loss(
            Encoded(frames, encoded.host_lengths), model.create_targets(batch, 1.0)
        )
        torch.testing.assert_close(sum_loss_terms(losses), expected, rtol=1e-4, atol=1e-3)

    def test_a_tiny_set_is_memorized_to_its_last_sample(self) -> None:
        waveforms = [utterance.waveform for utterance in synthesize_utterances()]
        for decode in SEARCHES:
            hypotheses = self.get_trained_model().transcribe(waveforms, decode)
            assert hypotheses == list(SENTENCES), f"beam {decode.beam} gave {hypotheses}"

    def test_saving_and_loading_changes_no_transcript(self) -> None:
        model = self.get_trained_model()
        waveforms = synthesize_ambiguous_waveforms()
        with tempfile.TemporaryDirectory() as directory:
            save_model(model, Path(directory, MODEL_FILE))
            loaded = load_model(Path(directory), self.family)
        assert loaded.transcribe(waveforms) == model.transcribe(waveforms)

    def test_chunk_size_changes_no_transcript(self) -> None:
        model = self.get_trained_model()
        waveforms = synthesize_ambiguous_waveforms()
        for decode in SEARCHES:
            expected = model.transcribe(waveforms, decode)
            for sample_count in (160, 1237):
                session = model.session(len(waveforms), decode)
                logs = collect_partials(session, waveforms, sample_count * 1000 / SAMPLE_RATE)
                assert [log[-1][1] if log else "" for log in logs] == expected
        session = model.session()
        for sample in waveforms[-1]:
            session.push([sample[None]])
        assert session.finish() == model.transcribe(waveforms[-1:])

    def test_batching_changes_no_partial(self) -> None:
        model = self.get_trained_model()
        waveforms = synthesize_ambiguous_waveforms()
        for decode in SEARCHES:
            batched = collect_partials(model.session(len(waveforms), decode), waveforms, CHUNK_MS)
            assert batched == [
                collect_partials(model.session(1, decode), [waveform], CHUNK_MS)[0]
                for waveform in waveforms
            ]

    def test_later_audio_changes_no_earlier_output(self) -> None:
        model = self.get_trained_model()
        original = synthesize_utterances()[3].waveform
        first_altered = (len(original) // CHUNK_SAMPLES - 3) * CHUNK_SAMPLES
        altered = original.copy()
        rng = np.random.default_rng(0)
        altered[first_altered:] = rng.normal(0, 0.5, len(original) - first_altered)
        for decode in SEARCHES:
            logs = collect_partials(model.session(2, decode), [original, altered], CHUNK_MS)
            expected, actual = (
                [partial for partial in log if partial[0] <= first_altered / SAMPLE_RATE]
                for log in logs
            )
            assert actual == expected, f"{expected} became {actual}"
            assert bool(expected) == model.streaming, f"set streams = {bool(expected)}"

    def test_very_short_and_silent_clips_are_decoded(self) -> None:
        clips = [np.zeros(sample_count, np.float32) for sample_count in (0, 1, 100, 640, 8000)]
        for model in (self.create_untrained_model().eval(), self.get_trained_model()):
            assert model.transcribe(clips) == [model.transcribe([clip])[0] for clip in clips]
