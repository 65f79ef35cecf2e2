"""The one decoding path: chunks of waveform in, partial transcripts out."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from harness.data.audio import SAMPLE_RATE, Samples, validate_waveforms
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.recognizer.audio_stream import AudioEncoderStream, EncodedChunk
from harness.search.base import Search
from harness.search.prefixes import LABEL

MAX_CHUNK_SAMPLES = 10 * SAMPLE_RATE  # longer chunks are split, which bounds the encoder's memory


def encode_chunks(
    audio_stream: AudioEncoderStream, chunks: Sequence[Samples]
) -> Iterator[EncodedChunk]:
    """Push one chunk of any length for each stream, and yield the encoder's outputs."""
    for start in range(0, max(map(len, chunks)), MAX_CHUNK_SAMPLES):
        yield audio_stream.push([chunk[start : start + MAX_CHUNK_SAMPLES] for chunk in chunks])


class TextDecoder:
    """Runs a search over encoder frames and keeps the text of each stream's best hypothesis."""

    def __init__(self, search: Search, tokens: Tokenizer) -> None:
        self.search = search
        self._pieces = tokens.pieces
        self._nodes = np.zeros(search.options.streams, np.int64)
        self._joined_pieces = [""] * len(self._nodes)
        self._texts = [""] * len(self._nodes)

    def push(self, chunk: EncodedChunk, final: bool = False) -> None:
        """Advance the search over `chunk`. With `final`, every stream ends after it."""
        self.search.push(chunk.frames, chunk.lengths, final)

    def get_texts(self) -> list[str]:
        """Return each stream's transcript. The cost depends only on the suffix that changed."""
        nodes = self.search.get_best()[0]
        prefixes = self.search.beam.prefixes
        for stream_index in np.flatnonzero(nodes != self._nodes).tolist():
            removed, added = (
                "".join([self._pieces[prefixes.table[node, LABEL]] for node in suffix])
                for suffix in prefixes.compute_difference(
                    self._nodes[stream_index], nodes[stream_index]
                )
            )
            text = self._joined_pieces[stream_index]
            text = text[: len(text) - len(removed)] + added
            self._joined_pieces[stream_index] = text
            self._texts[stream_index] = " ".join(text.split()) if "  " in text else text.strip()
        self._nodes = nodes
        return list(self._texts)


class Session:
    """Transcribes a batch of streams. Chunk sizes change when words appear, never which.

    All streams get chunks of one length. A stream that gets a shorter chunk has ended.
    """

    def __init__(self, audio_stream: AudioEncoderStream, search: Search, tokens: Tokenizer) -> None:
        self.search = search
        self._audio_stream = audio_stream
        self._decoder = TextDecoder(search, tokens)
        self._finished = False

    @torch.inference_mode()
    def push(self, pieces: Sequence[Samples]) -> list[str]:
        """Feed each stream its next chunk.

        Args:
            pieces: One chunk of 16 kHz samples for each stream.

        Returns:
            Each stream's transcript so far.
        """
        if self._finished:
            raise InputError("This session has finished. Start another with session().")
        chunks = validate_waveforms(pieces)
        stream_count = self.search.options.streams
        if len(chunks) != stream_count:
            raise InputError(
                f"push got {len(chunks)} chunks; expected one for each of the session's "
                f"{stream_count} streams."
            )
        for encoded in encode_chunks(self._audio_stream, chunks):
            self._decoder.push(encoded)
        return self._decoder.get_texts()

    @torch.inference_mode()
    def finish(self) -> list[str]:
        """End every stream and return the final transcripts."""
        if not self._finished:
            self._decoder.push(self._audio_stream.finish(), final=True)
            self._finished = True
        return self._decoder.get_texts()
