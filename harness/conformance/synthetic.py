"""Synthetic speech in which each word is a tone, and a tiny model that learns it in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.batches import Batch, TrainingExample, collate_examples
from harness.data.tokens import Tokenizer, TokenOptions
from harness.families.base import sum_loss_terms
from harness.nets.encoder import EncoderOptions
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec
from harness.training.optimizer import ScheduledOptimizer
from harness.training.options import TrainingOptions
from harness.training.sizing import resolve_pretrained
from harness.training.step import accumulate_gradients

TONES_HZ = {"do": 400, "re": 900, "mi": 1800, "fa": 3500}
SENTENCES = ("do re", "mi mi fa", "fa", "re do mi fa", "do fa re", "mi do", "re re", "fa mi do")


@dataclass(frozen=True)
class SyntheticUtterance:
    """A transcript, its waveform, and the sample index at which each word starts and ends."""

    text: str
    waveform: Samples
    starts: list[int]
    ends: list[int]


def synthesize_utterance(
    text: str, rng: np.random.Generator, trailing_silence: bool = True
) -> SyntheticUtterance:
    """Render `text`, whose words are keys of `TONES_HZ`, with durations and noise from `rng`.

    Without `trailing_silence`, the waveform ends on the last word's last sample.
    """
    segments = []
    starts = []
    ends = []
    for word in text.split():
        segments.append(np.zeros(rng.integers(1300, 2400)))
        starts.append(sum(map(len, segments)))
        seconds = np.arange(rng.integers(2400, 3600)) / SAMPLE_RATE
        segments.append(0.3 * np.sin(2 * np.pi * TONES_HZ[word] * seconds))
        ends.append(sum(map(len, segments)))
    clean = np.concatenate([*segments, np.zeros(rng.integers(800, 3000) * trailing_silence)])
    waveform = (clean + rng.normal(0, 0.003, len(clean))).astype(np.float32)
    return SyntheticUtterance(text, waveform, starts, ends)


def synthesize_utterances() -> list[SyntheticUtterance]:
    """Render `SENTENCES`. Every second one has no trailing silence."""
    rng = np.random.default_rng(0)
    return [synthesize_utterance(text, rng, index % 2 == 0) for index, text in enumerate(SENTENCES)]


def synthesize_ambiguous_waveforms() -> list[Samples]:
    """Return three noisy waveforms unlike those of training, a clean one and a truncated one."""
    rng = np.random.default_rng(1)
    waveforms = [utterance.waveform for utterance in synthesize_utterances()]
    joined = [np.concatenate([waveforms[index], waveforms[index + 3][::-1]]) for index in range(3)]
    noisy = [clean + rng.normal(0, 0.02, len(clean)).astype(np.float32) for clean in joined]
    return [*noisy, waveforms[1], waveforms[2][:2561]]


def create_tiny_model(family: str, options: dict[str, Any], encoder: dict[str, Any]) -> Recognizer:
    """Return a seeded, untrained model of `family` with its `options` and `encoder` options."""
    torch.manual_seed(0)
    encoder_options = EncoderOptions(
        **{"width": 32, "hidden": 48, "layers": 2, "look_ahead_ms": 80} | encoder
    )
    tokens = Tokenizer.train(TokenOptions(kind="word"), SENTENCES)
    spec = ModelSpec(family=family, options=options, encoder=encoder_options)
    model = Recognizer(resolve_pretrained(spec), tokens)
    waveforms = [utterance.waveform for utterance in synthesize_utterances()]
    frames = torch.cat(model.front_end.compute_utterances(waveforms))
    model.statistics.copy_(torch.stack([frames.mean(0), frames.std(0)]))
    return model


def create_training_batch(model: Recognizer, utterances: Sequence[SyntheticUtterance]) -> Batch:
    """Return `utterances` as a batch for `model`, without augmentation."""
    front_end = model.front_end
    mean, deviation = model.statistics
    examples = [
        TrainingExample(
            ((front_end.compute_utterances([utterance.waveform])[0] - mean) / deviation).numpy(),
            model.tokens.encode(utterance.text),
            np.array(utterance.starts) / front_end.frame_samples,
            np.array(utterance.ends) / front_end.frame_samples,
        )
        for utterance in utterances
    ]
    return collate_examples(examples)


def compute_losses(model: Recognizer, batch: Batch, progress: float = 1.0) -> torch.Tensor:
    """Return the [B] total loss of each example of `batch`."""
    return sum_loss_terms(model(batch, progress))


def overfit_model(model: Recognizer, steps: int) -> Recognizer:
    """Train `model` on `SENTENCES` for `steps` steps, and return it in evaluation mode."""
    batch = create_training_batch(model, synthesize_utterances())
    optimizer = ScheduledOptimizer(model, TrainingOptions(learning_rate=0.02), torch.float32)
    model.train()
    for step in range(steps):
        accumulate_gradients(model, batch, step / steps, torch.float32)
        optimizer.step(step / steps)
    return model.eval()
