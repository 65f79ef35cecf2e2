"""A trained `Recognizer` as a `Transcriber`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from harness.data.audio import Samples, validate_waveforms
from harness.evaluation.encoded_batch import (
    EncodedBatch,
    FrameSchedule,
    decode_frames,
    encode_batch,
    replay_frames,
)
from harness.evaluation.word_timing import LevelMeter, compute_timed_words, find_monotonic_path
from harness.families import Encoded
from harness.families.two_pass import RescoringSearch
from harness.recognizer.model import Recognizer
from harness.recognizer.options import DecodeOptions
from harness.recognizer.session import TextDecoder
from harness.recognizer.transcriber import (
    AudioBatch,
    Hypothesis,
    LiveTranscriber,
    ScoredText,
    TimedWord,
)
from harness.search.base import Search, SearchResult
from harness.search.scorer import Scorer

MAX_HYPOTHESIS_SECONDS = 3000  # streams × beam × duration, which bounds attention's memory
STREAMING_BEAM_DISCOUNT = 4  # a streaming search holds a few frames per hypothesis, not all


def compute_max_batch_seconds(model: Recognizer, beam: int) -> float:
    """Return the most padded audio that `model` may decode at once with this `beam`."""
    load = math.ceil(beam / STREAMING_BEAM_DISCOUNT) if model.family.streams else beam
    return MAX_HYPOTHESIS_SECONDS / load


class RecognizerTranscriber(LiveTranscriber):
    """Decodes with a model of this harness.

    Args:
        model: In evaluation mode, on any device.
        decode: By default `model.decode`.
        detailed: Whether final hypotheses also get `words` and `n_best`, which scoring does not
            need.
    """

    def __init__(
        self, model: Recognizer, decode: DecodeOptions | None = None, detailed: bool = False
    ) -> None:
        self.model = model
        self.decode = decode or model.decode
        self.detailed = detailed
        self.streaming = model.streaming
        self.chunk_ms = self.decode.chunk_ms
        self.device = model.device
        self.max_batch_seconds = compute_max_batch_seconds(model, self.decode.beam)
        self._schedule = FrameSchedule(model, self.chunk_ms)

    def get_scored_text(self, reference: str) -> str:
        return self.model.family.get_scored_text(reference)

    def create_stream(self) -> "RecognizerStream":
        return RecognizerStream(self)

    def transcribe(self, batch: AudioBatch) -> list[Hypothesis]:
        return self.transcribe_encoded(batch, encode_batch(self.model, batch))

    def transcribe_with_partials(self, batch: AudioBatch) -> list[Hypothesis]:
        return self.replay_encoded(batch, encode_batch(self.model, batch))

    def transcribe_encoded(self, batch: AudioBatch, encoded: EncodedBatch) -> list[Hypothesis]:
        """As `transcribe`, given the output of `encode_batch` for `batch`."""
        decoder = self._create_decoder(encoded)
        decode_frames(decoder, encoded)
        return self._read_batch(decoder.search, batch)

    def replay_encoded(
        self, batch: AudioBatch, encoded: EncodedBatch, scorer: Scorer | None = None
    ) -> list[Hypothesis]:
        """As `transcribe_with_partials`, given the output of `encode_batch` for `batch`.

        `scorer` is added to the search with weight 1.
        """
        if self.streaming:  # otherwise the empty schedule releases every frame at the end
            self._schedule.extend_to_batch(batch)
        decoder = self._create_decoder(encoded, scorer)
        partials = replay_frames(decoder, encoded, self._schedule)
        pairs = zip(self._read_batch(decoder.search, batch), partials, strict=True)
        return [replace(hypothesis, partials=log) for hypothesis, log in pairs]

    @torch.inference_mode()
    def read_hypotheses(self, search: Search, audio: Sequence["RetainedAudio"]) -> list[Hypothesis]:
        """Return each stream's hypothesis from a finished `search`. `detailed` needs `audio`."""
        tokens = self.model.tokens
        hypotheses = []
        first_pass_nodes = (
            search.get_first_pass_best()[0] if isinstance(search, RescoringSearch) else None
        )
        n_best_size = self.decode.beam if self.detailed else 1
        for stream, results in enumerate(search.get_nbest(n_best_size)):
            best = results[0]
            hypothesis = Hypothesis(
                tokens.decode(best.labels),
                best.score,
                labels=best.labels,
                cap_hits=int(search.cap_hits[stream]),
            )
            if first_pass_nodes is not None:
                labels = search.beam.prefixes.read_sequence(first_pass_nodes[stream])
                hypothesis = replace(hypothesis, first_pass_text=tokens.decode(labels))
            if self.detailed:
                n_best = [ScoredText(tokens.decode(entry.labels), entry.score) for entry in results]
                words = self._time_words(best, audio[stream])
                hypothesis = replace(hypothesis, words=words, n_best=n_best)
            hypotheses.append(hypothesis)
        return hypotheses

    def _create_decoder(self, encoded: EncodedBatch, scorer: Scorer | None = None) -> TextDecoder:
        options = self.model.create_search_options(len(encoded.lengths), self.decode)
        if scorer is not None:
            options = options.add_scorer(1.0, scorer)
        return TextDecoder(self.model.family.search(options), self.model.tokens)

    def _read_batch(self, search: Search, batch: AudioBatch) -> list[Hypothesis]:
        audio = []
        for waveform in batch.waveforms if self.detailed else []:
            audio.append(RetainedAudio(self.model))
            audio[-1].push(waveform)
        return self.read_hypotheses(search, audio)

    def _time_words(self, result: SearchResult, audio: "RetainedAudio") -> list[TimedWord]:
        model = self.model
        if result.labels and audio.chunks:
            encoded = encode_batch(model, AudioBatch([np.concatenate(audio.chunks)]))
            _, weights = model.family.compute_alignment_matrix(
                Encoded(encoded.frames, encoded.lengths), result.labels, result.frames
            )
            result = result._replace(frames=find_monotonic_path(weights.float().cpu().numpy()))
        return compute_timed_words(result, model.tokens.pieces, model.frame_ms, audio.meter)


class RetainedAudio:
    """What word timing needs of one stream's audio.

    Attributes:
        meter: Its levels.
        chunks: Its samples, only for a family that does not stream. That emits every label at the
            last frame, so its labels are timed by its attention weights.
    """

    def __init__(self, model: Recognizer) -> None:
        self.meter = LevelMeter()
        self.chunks: list[Samples] = []
        self._keeps_samples = not model.family.streams

    def push(self, chunk: Samples) -> None:
        """Consume the next samples."""
        (samples,) = validate_waveforms([chunk])
        self.meter.push(samples)
        if self._keeps_samples:
            self.chunks.append(samples.copy())


class RecognizerStream:
    """A `HypothesisStream` over a session of one stream."""

    def __init__(self, transcriber: RecognizerTranscriber) -> None:
        self._transcriber = transcriber
        self._session = transcriber.model.session(1, transcriber.decode)
        self._audio = RetainedAudio(transcriber.model)

    def push(self, chunk: Samples) -> Hypothesis:
        """Consume the next 16 kHz samples and return the hypothesis so far."""
        if self._transcriber.detailed:
            self._audio.push(chunk)
        return Hypothesis(self._session.push([chunk])[0])

    def finish(self) -> Hypothesis:
        """End the stream and return the final hypothesis."""
        self._session.finish()
        return self._transcriber.read_hypotheses(self._session.search, [self._audio])[0]
