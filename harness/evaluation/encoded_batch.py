"""Run the encoder once over whole utterances, then any number of searches over its frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.arrays import UNKNOWN_LENGTH, IntArray
from harness.recognizer.audio_stream import AudioEncoderStream, EncodedChunk
from harness.recognizer.cached_features import load_cached_features
from harness.recognizer.model import Recognizer
from harness.recognizer.session import TextDecoder, encode_chunks
from harness.recognizer.streaming import Partial, PartialLog, iterate_chunks
from harness.recognizer.transcriber import AudioBatch

FRAMES_PER_PUSH = 128  # bounds the [streams, frames, tokens] tensor that a search prepares


@dataclass(frozen=True)
class EncodedBatch:
    """The encoder's output for an `AudioBatch`.

    Attributes:
        frames: [streams, T, width], on the model's device.
        lengths: [streams] encoder frames.
        sample_counts: [streams] samples of audio.
    """

    frames: Tensor
    lengths: IntArray
    sample_counts: IntArray

    def select_streams(self, stream_indices: Sequence[int]) -> "EncodedBatch":
        """Return these streams, which may repeat."""
        indices = list(stream_indices)
        lengths = self.lengths[indices]
        frames = self.frames[indices, : lengths.max()]
        return EncodedBatch(frames, lengths, self.sample_counts[indices])


def _create_audio_stream(model: Recognizer, batch: AudioBatch) -> AudioEncoderStream:
    cached = None
    if batch.corpus is not None:
        cached = load_cached_features(model, batch.corpus, batch.utterance_indices)
    return model.create_audio_stream(len(batch.waveforms), cached)


@torch.inference_mode()
def encode_batch(model: Recognizer, batch: AudioBatch) -> EncodedBatch:
    """Run the encoder of `model` over the whole of each utterance."""
    audio_stream = _create_audio_stream(model, batch)
    chunks = [*encode_chunks(audio_stream, batch.waveforms), audio_stream.finish()]
    frames = torch.cat([chunk.frames for chunk in chunks if chunk.frames is not None], 1)
    sample_counts = np.array([len(waveform) for waveform in batch.waveforms])
    return EncodedBatch(frames, chunks[-1].lengths, sample_counts)


@torch.inference_mode()
def decode_frames(decoder: TextDecoder, encoded: EncodedBatch, start_frame: int = 0) -> list[str]:
    """Push the frames from `start_frame` on, end the streams, and return the final transcripts."""
    frame_count = encoded.frames.shape[1]
    for start in range(start_frame, frame_count, FRAMES_PER_PUSH):
        frames = encoded.frames[:, start : start + FRAMES_PER_PUSH]
        decoder.push(EncodedChunk(frames, encoded.lengths))
    decoder.push(EncodedChunk(None, encoded.lengths), final=True)
    return decoder.get_texts()


class FrameSchedule:
    """How many encoder frames a live stream has produced after each chunk of audio.

    The counts depend on the encoder's look-ahead and chunking, not on the audio. They are recorded
    from one live stream, so they hold for any encoder.
    """

    def __init__(self, model: Recognizer, chunk_ms: int) -> None:
        self._model = model
        self._chunk_ms = chunk_ms
        self._entries: list[tuple[int, int]] = []  # (samples fed, frames produced)

    @torch.inference_mode()
    def extend_to_batch(self, batch: AudioBatch) -> None:
        """Record the counts up to the end of the longest utterance of `batch`, if not known."""
        longest = batch.select_utterances([int(np.argmax(list(map(len, batch.waveforms))))])
        if self._entries and len(longest.waveforms[0]) <= self._entries[-1][0]:
            return
        audio_stream = _create_audio_stream(self._model, longest)
        self._entries = []
        frame_count = 0
        for fed_samples, chunks in iterate_chunks(longest.waveforms, self._chunk_ms):
            for encoded in encode_chunks(audio_stream, chunks):
                frame_count += 0 if encoded.frames is None else encoded.frames.shape[1]
            self._entries.append((fed_samples, frame_count))

    def iterate_releases(self, sample_count: int) -> Iterator[tuple[int, slice]]:
        """Yield (samples fed, new frames) for the chunks that end before `sample_count`."""
        start = 0
        for fed_samples, end in self._entries:
            if fed_samples >= sample_count:
                return
            if end > start:
                yield fed_samples, slice(start, end)
                start = end


@torch.inference_mode()
def replay_frames(
    decoder: TextDecoder, encoded: EncodedBatch, schedule: FrameSchedule
) -> list[list[Partial]]:
    """Give `decoder` each frame when a live stream would, and return each stream's partials."""
    log = PartialLog(encoded.sample_counts)
    max_samples = int(encoded.sample_counts.max())
    next_frame = 0
    for fed_samples, new_frames in schedule.iterate_releases(max_samples):
        lengths = np.where(encoded.sample_counts < fed_samples, encoded.lengths, UNKNOWN_LENGTH)
        decoder.push(EncodedChunk(encoded.frames[:, new_frames], lengths))
        log.record_texts(fed_samples, decoder.get_texts())
        next_frame = new_frames.stop
    log.record_texts(max_samples, decode_frames(decoder, encoded, next_frame))
    return log.partials
