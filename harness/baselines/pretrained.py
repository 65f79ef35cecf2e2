"""`family: pretrained`: a Hugging Face model as a `Transcriber`, offline or with LocalAgreement."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from harness.baselines.huggingface import OfflineModel, load_offline_model
from harness.baselines.local_agreement import MAX_BUFFER_SAMPLES, LocalAgreement
from harness.baselines.options import PretrainedOptions
from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.text import Normalizer
from harness.recognizer.streaming import count_chunk_samples
from harness.recognizer.transcriber import (
    AudioBatch,
    Hypothesis,
    HypothesisStream,
    LiveTranscriber,
    stream_waveform,
)


class PretrainedTranscriber(LiveTranscriber):
    """Transcribes with `model`, and normalizes its output as the references are.

    Args:
        model: The loaded model.
        options: Whether and how it streams.
        normalizer: The corpus's.
    """

    def __init__(
        self, model: OfflineModel, options: PretrainedOptions, normalizer: Callable[[str], str]
    ) -> None:
        self.model = model
        self.streaming = options.streaming
        self.chunk_ms = options.update_ms
        self.device = model.network.device
        self._normalizer = normalizer
        self._update_samples = count_chunk_samples(options.update_ms)

    def create_stream(self, prefix_texts: Mapping[int, str] | None = None) -> HypothesisStream:
        """Return a new stream. `prefix_texts` is as for `LocalAgreement`."""
        if not self.streaming:
            return OfflineStream(self)
        policy = LocalAgreement(
            lambda waveform: self.model.transcribe([waveform])[0],
            self._update_samples,
            prefix_texts,
        )
        return LocalAgreementStream(policy, self._normalizer)

    def transcribe(self, batch: AudioBatch) -> list[Hypothesis]:
        return self.transcribe_with_partials(batch)

    def transcribe_with_partials(self, batch: AudioBatch) -> list[Hypothesis]:
        if self.streaming:
            return [self._stream_with_batched_prefixes(waveform) for waveform in batch.waveforms]
        texts = map(self._normalizer, self.model.transcribe(batch.waveforms))
        return [
            Hypothesis(text, partials=[(len(waveform) / SAMPLE_RATE, text)] if text else [])
            for text, waveform in zip(texts, batch.waveforms, strict=True)
        ]

    def _stream_with_batched_prefixes(self, waveform: Samples) -> Hypothesis:
        """Until the buffer is trimmed its contents are known in advance, so they form a batch."""
        end = min(len(waveform), MAX_BUFFER_SAMPLES)
        lengths = [*range(self._update_samples, end, self._update_samples), end]
        texts = self.model.transcribe([waveform[:length] for length in lengths])
        stream = self.create_stream(dict(zip(lengths, texts, strict=True)))
        return stream_waveform(stream, waveform, self.chunk_ms)


class OfflineStream:
    """A `HypothesisStream` that shows nothing until it ends."""

    def __init__(self, transcriber: PretrainedTranscriber) -> None:
        self._transcriber = transcriber
        self._chunks: list[Samples] = [np.zeros(0, np.float32)]

    def push(self, chunk: Samples) -> Hypothesis:
        """Store the next samples."""
        self._chunks.append(chunk.copy())
        return Hypothesis("")

    def finish(self) -> Hypothesis:
        """Transcribe all the samples."""
        return self._transcriber.transcribe(AudioBatch([np.concatenate(self._chunks)]))[0]


class LocalAgreementStream:
    """A `HypothesisStream` of the normalized text that `policy` has committed."""

    def __init__(self, policy: LocalAgreement, normalizer: Callable[[str], str]) -> None:
        self._policy = policy
        self._normalizer = normalizer

    def push(self, chunk: Samples) -> Hypothesis:
        """Consume the next samples and return the committed words."""
        return Hypothesis(self._normalizer(self._policy.push(chunk)))

    def finish(self) -> Hypothesis:
        """End the stream and return all words."""
        return Hypothesis(self._normalizer(self._policy.finish()))


def load_pretrained_transcriber(
    options: PretrainedOptions, normalizer: Normalizer, device: torch.device
) -> PretrainedTranscriber:
    """Load `options.model`. Whisper is told the language that `normalizer` implies, if any."""
    is_english = normalizer.name == "whisper_english"
    language = "en" if is_english else normalizer.primary_language
    return PretrainedTranscriber(load_offline_model(options, language, device), options, normalizer)
