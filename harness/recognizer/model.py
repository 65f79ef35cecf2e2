"""A whole model: front end, encoder and family."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from harness.arrays import IntArray
from harness.data.audio import Samples, validate_waveforms
from harness.data.batches import Batch
from harness.data.front_end import FrontEndStream
from harness.data.text import Normalizer
from harness.data.tokens import BLANK_ID, Tokenizer
from harness.errors import InputError
from harness.families import Encoded, Setup, Targets, find_family
from harness.families.base import LossTerms
from harness.lm.serialization import SerializedLM
from harness.recognizer.audio_stream import AudioEncoderStream
from harness.recognizer.options import DecodeOptions
from harness.recognizer.session import Session
from harness.recognizer.spec import ModelSpec
from harness.search.base import SearchOptions
from harness.search.scorer import BiasScorer, Scorer

# Encoder frame counts are rounded up to a multiple of this, because each new shape selects kernels.
FRAME_MULTIPLE = {"cpu": 4, "cuda": 32}


class Recognizer(nn.Module):
    """Computes losses in training, and opens sessions for decoding.

    Attributes:
        statistics: [2, feature_size] mean and standard deviation of the training features.
        decode: The options that sessions use by default.
        normalizer: What its training transcripts were normalized with.
        training_audio_ids: `compute_audio_ids` of every clip that it was trained on. None for a
            model of format version 1.
    """

    statistics: Tensor

    def __init__(self, spec: ModelSpec, tokens: Tokenizer) -> None:
        super().__init__()
        self.spec = spec
        self.tokens = tokens
        self.decode = DecodeOptions()
        self.normalizer = Normalizer()
        self.training_audio_ids: IntArray | None = None
        self.lm: SerializedLM | None = None
        self._lm_scorers: list[Scorer] = []  # a list keeps the scorer out of the state dict
        self.front_end = spec.create_front_end(spec.encoder.chunk_ms)
        self.register_buffer("statistics", torch.ones(2, self.front_end.feature_size))
        self.encoder = spec.create_encoder(self.front_end)
        family_class = find_family(spec.family)
        setup = Setup(self.encoder.width, self.frame_ms, tokens)
        self.family = family_class(family_class.Options(**spec.options), setup)

    @property
    def device(self) -> torch.device:
        return self.statistics.device

    @property
    def frame_ms(self) -> int:
        """The time between two encoder frames."""
        return self.front_end.frame_ms * self.encoder.stride

    @property
    def streaming(self) -> bool:
        return self.look_ahead_ms is not None

    @property
    def look_ahead_ms(self) -> int | None:
        """The mean right context of an encoder frame, or None if the model does not stream."""
        encoder_ms = self.encoder.look_ahead_ms
        if encoder_ms is None or not self.family.streams or self.front_end.step_samples is None:
            return None
        chunk_ms = self.spec.encoder.chunk_ms or self.frame_ms
        front_end_ms = self.spec.encoder.look_ahead_ms if self.spec.pretrained else 0
        chunk_wait_ms = (chunk_ms - self.frame_ms) // 2
        return front_end_ms + chunk_wait_ms + encoder_ms + self.family.look_ahead_ms

    @property
    def tail_frames(self) -> int:
        return self.spec.features.tail_ms // self.front_end.frame_ms

    def count_parameters(self) -> int:
        """Return the number of trainable parameters, which is what the budget counts."""
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    def count_encoder_frames(self, feature_counts: IntArray) -> IntArray:
        return self.encoder.compute_output_lengths(feature_counts + self.tail_frames)

    def forward(
        self, batch: Batch, progress: float = 1.0, dtype: torch.dtype = torch.float32
    ) -> LossTerms:
        """Compute the loss.

        Args:
            batch: B examples.
            progress: The fraction of the budget that has been used.
            dtype: The precision of matrix products, where the encoder and family allow it.

        Returns:
            Named [B] terms, whose sum is each example's loss.
        """
        is_mixed = dtype != torch.float32
        with torch.autocast(self.device.type, torch.bfloat16, is_mixed):
            encoded = self.encode_batch(batch)
        is_mixed = is_mixed and self.family.mixed_precision
        with torch.autocast(self.device.type, torch.bfloat16, is_mixed):
            loss = self.family.loss(encoded, self.create_targets(batch, progress))
        terms = loss if isinstance(loss, dict) else {"total": loss}
        for term in terms.values():
            if term.shape != batch.lengths.shape:
                raise InputError(
                    f"The loss of {self.spec.family} has the shape {list(term.shape)}. "
                    f"Give one loss for each utterance: [{len(batch.lengths)}]."
                )
        return terms

    def encode_batch(self, batch: Batch) -> Encoded:
        lengths = batch.lengths + self.tail_frames
        multiple = FRAME_MULTIPLE.get(self.device.type, 1) * self.encoder.stride
        padding = -(-lengths.max() // multiple) * multiple - batch.features.shape[1]
        features = batch.features.to(self.device, non_blocking=True)
        frames = self.encoder(nn.functional.pad(features, (0, 0, 0, int(padding))), lengths)
        return Encoded(frames.float(), self.encoder.compute_output_lengths(lengths))

    def create_targets(self, batch: Batch, progress: float) -> Targets:
        stride = self.encoder.stride
        return Targets(
            batch.labels, batch.starts // stride, batch.ends // stride, self.device, progress
        )

    def encode_waveform(
        self, waveform: Samples, cached_features: Sequence[np.ndarray] | None = None
    ) -> Encoded:
        """Return the [1, T, width] encoder frames of one whole waveform."""
        stream = self.create_audio_stream(1, cached_features)
        chunks = [stream.push([waveform]), stream.finish()]
        frames = torch.cat([chunk.frames for chunk in chunks if chunk.frames is not None], 1)
        return Encoded(frames, chunks[-1].lengths)

    def create_audio_stream(
        self, stream_count: int, cached_features: Sequence[np.ndarray] | None = None
    ) -> AudioEncoderStream:
        """Return a stream from audio to encoder frames. See `FrontEndStream` for the arguments."""
        front_end_stream = FrontEndStream(
            self.front_end, self.statistics, stream_count, self.tail_frames, cached_features
        )
        return AudioEncoderStream(front_end_stream, self.encoder)

    def set_lm(self, lm: SerializedLM) -> None:
        """Attach `lm`, once the model is on its device."""
        self.lm = lm
        self._lm_scorers = [lm.create_scorer(self.tokens, self.device)]

    def create_search_options(self, stream_count: int, decode: DecodeOptions) -> SearchOptions:
        """Return the beam that `decode` asks for, with the language model for shallow fusion."""
        options = SearchOptions(stream_count, decode.beam, length_exponent=decode.length_exponent)
        if decode.lm == "none":
            return options
        if self.lm is None or self.lm.description["kind"] != decode.lm:
            raise InputError(
                f"This model has no {decode.lm} language model. Add one with harness run and "
                f"decode.lm={decode.lm}."
            )
        if decode.lm_weight:
            options = options.add_scorer(decode.lm_weight, self._lm_scorers[0])
        if decode.lm_bonus:
            is_label = torch.arange(len(self.tokens)) != BLANK_ID
            options = options.add_scorer(decode.lm_bonus, BiasScorer(is_label.float()))
        return options

    def session(
        self,
        streams: int = 1,
        decode: DecodeOptions | None = None,
        guide: Scorer | None = None,
        cached_features: Sequence[np.ndarray] | None = None,
    ) -> Session:
        """Start decoding a batch of 16 kHz streams.

        Args:
            streams: The batch size.
            decode: Options in place of `self.decode`.
            guide: A scorer whose scores are added to the model's.
            cached_features: The front end's output for each stream, if already computed.
        """
        options = self.create_search_options(streams, decode or self.decode)
        search = self.family.search(options.add_scorer(1.0, guide) if guide else options)
        return Session(self.create_audio_stream(streams, cached_features), search, self.tokens)

    def transcribe(
        self, waveforms: Sequence[Samples], decode: DecodeOptions | None = None
    ) -> list[str]:
        """Return the transcript of each whole 16 kHz waveform."""
        if not len(waveforms):
            return []
        waveforms = validate_waveforms(waveforms)
        session = self.session(len(waveforms), decode)
        session.push(waveforms)
        return session.finish()


def compute_audio_ids(audio_hashes: Sequence[str]) -> IntArray:
    """Shorten values of a corpus's `audio_hash` column to 60-bit integers."""
    return np.array([int(audio_hash[:15], 16) for audio_hash in audio_hashes], np.int64)
