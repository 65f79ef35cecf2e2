"""The input and output of the `transcribe` command."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.api import read_audio
from harness.data.audio import SAMPLE_RATE, Samples, convert_pcm_to_float
from harness.errors import InputError
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.metrics.latency import EmissionTimeTracker
from harness.recognizer.model import Recognizer
from harness.recognizer.streaming import count_chunk_samples, iterate_chunks
from harness.recognizer.transcriber import Hypothesis

STANDARD_INPUT = Path("-")
AUDIO_FILE_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"NIST_1A")
BYTES_PER_SAMPLE = 2
MAX_OFFLINE_SECONDS = 600
MAX_PARTIAL_CHARACTERS = 120
UNTIMED_CHUNK_MS = 10_000  # for plain text, which does not depend on the chunk size
INPUT_ERROR_STATUS = 2


@dataclass(frozen=True)
class OutputOptions:
    """The command's flags.

    Attributes:
        chunk_ms: The audio fed at a time.
        show_partials: Print the transcript whenever it changes.
        as_json: Print a JSON line for each file, with word times.
    """

    chunk_ms: int
    show_partials: bool
    as_json: bool


def transcribe_files(model: Recognizer, paths: list[Path], options: OutputOptions) -> int:
    """Print each transcript and return the exit status. A bad file does not stop the rest."""
    transcriber = RecognizerTranscriber(model, detailed=options.as_json)
    exit_status = 0
    for path in paths:
        try:
            hypothesis, emitted_s = _transcribe_file(transcriber, path, options)
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            exit_status = INPUT_ERROR_STATUS
            continue
        if options.as_json:
            print(_format_json(path, hypothesis, emitted_s), flush=True)
        else:
            print(f"{path}\t{hypothesis.text}" if len(paths) > 1 else hypothesis.text, flush=True)
    return exit_status


def _format_json(path: Path, hypothesis: Hypothesis, emitted_s: list[float]) -> str:
    words = [
        {
            "word": word.word,
            "start_s": word.start_s,
            "end_s": word.end_s,
            "confidence": word.confidence,
            "emitted_s": seconds,
        }
        for word, seconds in zip(hypothesis.words, emitted_s, strict=True)
    ]
    return json.dumps(
        {
            "audio": str(path),
            "text": hypothesis.text,
            "words": words,
            "n_best": [entry._asdict() for entry in hypothesis.n_best if np.isfinite(entry.score)],
        }
    )


def _transcribe_file(
    transcriber: RecognizerTranscriber, path: Path, options: OutputOptions
) -> tuple[Hypothesis, list[float]]:
    """Return the final hypothesis and the emission time of each word."""
    stream = transcriber.create_stream()
    tracker = EmissionTimeTracker()
    fed_samples = 0

    def record_partial(text: str) -> None:
        seconds = fed_samples / SAMPLE_RATE
        if options.show_partials and text != tracker.text:
            line = f"{seconds:7.2f} s  {text[-MAX_PARTIAL_CHARACTERS:]}"
            print(line, file=sys.stderr if options.as_json else sys.stdout, flush=True)
        tracker.update(seconds, text)

    if path == STANDARD_INPUT:
        chunks = _read_standard_input(options.chunk_ms)
    else:
        chunks = _read_file(path, transcriber.streaming, options)
    for chunk in chunks:
        fed_samples += len(chunk)
        _validate_duration(path, fed_samples, transcriber.streaming)
        record_partial(stream.push(chunk).text)
    hypothesis = stream.finish()
    record_partial(hypothesis.text)
    return hypothesis, tracker.emitted_s


def _validate_duration(path: Path, sample_count: int, streaming: bool) -> None:
    if not streaming and sample_count > MAX_OFFLINE_SECONDS * SAMPLE_RATE:
        raise InputError(
            f"{path} is longer than {MAX_OFFLINE_SECONDS} s, the limit for a model that does not "
            "stream. Split the audio, or use a streaming family."
        )


def _read_file(path: Path, streaming: bool, options: OutputOptions) -> Iterator[Samples]:
    waveform = read_audio(path)
    _validate_duration(path, len(waveform), streaming)
    is_timed = streaming and (options.show_partials or options.as_json)
    for _, (chunk,) in iterate_chunks(
        [waveform], options.chunk_ms if is_timed else UNTIMED_CHUNK_MS
    ):
        yield chunk


def _read_standard_input(chunk_ms: int) -> Iterator[Samples]:
    byte_count = BYTES_PER_SAMPLE * count_chunk_samples(chunk_ms)
    data = sys.stdin.buffer.read(byte_count)
    if data.startswith(AUDIO_FILE_SIGNATURES):
        raise InputError(
            "Standard input takes raw 16 kHz 16-bit mono samples. Give a file by name."
        )
    while data:
        yield convert_pcm_to_float(np.frombuffer(data, "<i2", len(data) // BYTES_PER_SAMPLE))
        data = sys.stdin.buffer.read(byte_count)
