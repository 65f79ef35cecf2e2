"""Incremental encoding of audio: the front end, then the encoder."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from harness.arrays import IntArray
from harness.data.audio import Samples
from harness.data.front_end import FrontEndStream
from harness.nets.encoder import Encoder


class EncodedChunk(NamedTuple):
    """The encoder frames that a chunk of audio completes.

    Attributes:
        frames: [streams, T, width], or None if no frame is complete.
        lengths: [streams] total encoder frames. At least `UNKNOWN_LENGTH` / stride for a stream
            that has not ended.
    """

    frames: Tensor | None
    lengths: IntArray


class AudioEncoderStream:
    """Maps chunks of a batch of waveforms to encoder frames."""

    def __init__(self, front_end: FrontEndStream, encoder: Encoder) -> None:
        self._front_end = front_end
        self._encoder = encoder
        self._encoder_stream = encoder.create_stream()

    def push(self, chunks: Sequence[Samples]) -> EncodedChunk:
        """Encode the next chunk of each stream. A stream ends with its first shorter chunk."""
        return self._encode_features(self._front_end.push(chunks), final=False)

    def finish(self) -> EncodedChunk:
        """End every stream and return the remaining frames."""
        return self._encode_features(self._front_end.finish(), final=True)

    def _encode_features(self, features: Tensor | None, final: bool) -> EncodedChunk:
        lengths = self._front_end.lengths
        frames = None if features is None else self._encoder_stream.push(features, lengths, final)
        return EncodedChunk(frames, self._encoder.compute_output_lengths(lengths))
