"""The interface between a speech recognition system and its evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from harness.data.audio import Samples
from harness.data.corpus import Corpus
from harness.recognizer.streaming import Partial, PartialLog, iterate_chunks


class TimedWord(NamedTuple):
    """A word, its span in seconds, and its confidence in [0, 1] if the system gives one."""

    word: str
    start_s: float
    end_s: float
    confidence: float | None = None


class ScoredText(NamedTuple):
    """An entry of an n-best list."""

    text: str
    score: float


@dataclass(frozen=True)
class Hypothesis:
    """A system's output for one utterance. Every field but `text` is optional.

    Attributes:
        text: The normalized transcript.
        score: The objective that the search maximized, in nats.
        words: The span and confidence of each word.
        n_best: The alternatives, best first, starting with `text`.
        partials: Every change of the transcript. None if the emission times are unknown.
        labels: The token ids that spell `text`.
        cap_hits: How often a length cap overrode the best hypothesis.
        first_pass_text: The final transcript before rescoring, if the system has a second pass.
    """

    text: str
    score: float | None = None
    words: Sequence[TimedWord] = ()
    n_best: Sequence[ScoredText] = ()
    partials: Sequence[Partial] | None = None
    labels: Sequence[int] = ()
    cap_hits: int = 0
    first_pass_text: str | None = None

    def transform_texts(self, transform: Callable[[str], str]) -> "Hypothesis":
        """Return a copy with `transform` applied to `text`, `first_pass_text` and `partials`."""
        partials = self.partials and [(seconds, transform(text)) for seconds, text in self.partials]
        first_pass_text = self.first_pass_text and transform(self.first_pass_text)
        return replace(
            self, text=transform(self.text), partials=partials, first_pass_text=first_pass_text
        )


@dataclass(frozen=True)
class AudioBatch:
    """Whole utterances to transcribe together.

    Attributes:
        waveforms: 16 kHz samples.
        corpus: Set only if the waveforms are its utterances, unaltered, so that what is stored
            for them (cached features, imported hypotheses) applies.
        utterance_indices: The row of `corpus.index` for each waveform.
    """

    waveforms: Sequence[Samples]
    corpus: Corpus | None = None
    utterance_indices: Sequence[int] = ()

    def select_utterances(self, positions: Sequence[int]) -> "AudioBatch":
        """Return the batch of the utterances at `positions`."""
        indices = [self.utterance_indices[i] for i in positions] if self.corpus else []
        return AudioBatch([self.waveforms[i] for i in positions], self.corpus, indices)


class Transcriber(ABC):
    """A system that can be scored.

    Attributes:
        streaming: Whether words can appear before the audio ends.
        max_batch_seconds: The most padded audio in one `AudioBatch`.
    """

    streaming: bool = False
    max_batch_seconds: float = 3000.0

    @abstractmethod
    def transcribe(self, batch: AudioBatch) -> list[Hypothesis]:
        """Return the final hypothesis of each utterance of `batch`."""

    @abstractmethod
    def transcribe_with_partials(self, batch: AudioBatch) -> list[Hypothesis]:
        """Return the final hypotheses, with the `partials` that a live stream would show."""

    def get_scored_text(self, reference: str) -> str:
        """Return `reference` in the units that this system writes."""
        return reference


class HypothesisStream(Protocol):
    """Transcribes one live stream."""

    def push(self, chunk: Samples) -> Hypothesis:
        """Consume the next 16 kHz samples and return the hypothesis so far."""

    def finish(self) -> Hypothesis:
        """End the stream and return the final hypothesis."""


class LiveTranscriber(Transcriber):
    """A system that runs in this process, so that its compute can be timed.

    Attributes:
        chunk_ms: The audio that a stream is fed at a time.
        device: Where it computes.
    """

    chunk_ms: int
    device: torch.device

    @abstractmethod
    def create_stream(self) -> HypothesisStream:
        """Return a new stream."""

    def transcribe_with_partials(self, batch: AudioBatch) -> list[Hypothesis]:
        """Feed each utterance to its own stream. An override must give the same partials."""
        return [
            stream_waveform(self.create_stream(), waveform, self.chunk_ms)
            for waveform in batch.waveforms
        ]


def stream_waveform(stream: HypothesisStream, waveform: Samples, chunk_ms: int) -> Hypothesis:
    """Feed `waveform` to `stream` in chunks, and return the final hypothesis with its partials."""
    log = PartialLog(np.array([len(waveform)]))
    for fed_samples, (chunk,) in iterate_chunks([waveform], chunk_ms):
        log.record_texts(fed_samples, [stream.push(chunk).text])
    hypothesis = stream.finish()
    log.record_texts(len(waveform), [hypothesis.text])
    return replace(hypothesis, partials=log.partials[0])
