"""Decode utterances' audio in parallel, and append it to the corpus's audio file."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from harness.data.audio import (
    PCM_SCALE,
    SAMPLE_RATE,
    AudioDecodeError,
    Samples,
    convert_float_to_pcm,
    resample_audio,
)
from harness.data.audio_file import AudioBlock, decode_blocks
from harness.data.ingest.audio_paths import AudioPathResolver
from harness.data.ingest.rows import has_inline_audio
from harness.data.ingest.utterance import RawUtterance, StoredAudio, StreamedCell
from harness.data.parallel import log_progress, map_in_threads
from harness.data.segments import extract_segments
from harness.data.sources.source import Table
from harness.data.text import split_units
from harness.errors import InputError

MAX_SILENCE_RANGE = 8 / PCM_SCALE  # peak to peak, which covers dither
MIN_WORD_SAMPLES = SAMPLE_RATE // 100  # one feature frame
NARROWBAND_CUTOFF_HZ = 4500
MAX_NARROWBAND_POWER_FRACTION = 1e-6
SPECTRUM_SIZE = 512
SPECTRUM_FRAME_COUNT = 32


class Recording(NamedTuple):
    """A file or an audio cell, and the utterances that are segments of it."""

    audio: Any
    utterances: list[RawUtterance]


class AudioWriter:
    """Sets each utterance's `stored_audio` or `skip_reason`."""

    def __init__(self, file: BinaryIO, resolver: AudioPathResolver, max_seconds: float) -> None:
        self._file = file
        self._resolver = resolver
        self._max_seconds = max_seconds
        self._lock = threading.Lock()

    def store_utterances(self, utterances: list[RawUtterance], description: str) -> None:
        """Store the audio of `utterances`, decoding each file once. `description` is logged."""
        recordings = map(_validate_segments, self._group_by_recording(utterances))
        stored = chain.from_iterable(map_in_threads(self._store_recording, recordings))
        for _ in log_progress(stored, description, len(utterances)):
            pass

    def _group_by_recording(self, utterances: list[RawUtterance]) -> Iterator[Recording]:
        by_file = defaultdict(list)
        by_table = defaultdict(list)
        for utterance in utterances:
            if isinstance(utterance.audio, StreamedCell):
                by_table[utterance.table, utterance.audio.column].append(utterance)
            elif isinstance(utterance.audio, Path):
                by_file[utterance.audio].append(utterance)
            else:
                yield Recording(utterance.audio, [utterance])
        for (table, column), rows in by_table.items():
            # The segments of one embedded file are usually consecutive rows.
            for _, group in groupby(_stream_cells(table, column, rows), _get_encoded_bytes):
                utterance, cell = next(group)
                if has_inline_audio(cell):
                    yield Recording(cell, [utterance, *(row for row, _ in group)])
                    continue
                try:
                    by_file[self._resolver.resolve_path(utterance.path, table)].append(utterance)
                except AudioDecodeError as error:
                    utterance.skip_reason = str(error)
        yield from (Recording(file, rows) for file, rows in by_file.items())

    def _store_recording(self, recording: Recording) -> list[RawUtterance]:
        segments = [utterance.segment for utterance in recording.utterances]
        with closing(_decode_recording(recording)) as blocks:
            for index, result in extract_segments(blocks, segments, self._max_seconds):
                utterance = recording.utterances[index]
                if isinstance(result, AudioDecodeError):
                    utterance.skip_reason = str(result)
                else:
                    self._store_samples(utterance, result.samples[:, 0], result.sample_rate)
        return recording.utterances

    def _store_samples(self, utterance: RawUtterance, samples: Samples, sample_rate: int) -> None:
        if utterance.text and np.ptp(samples) <= MAX_SILENCE_RANGE:
            utterance.skip_reason = "its audio is silent"
            return
        samples = resample_audio(samples, sample_rate)
        if len(samples) < MIN_WORD_SAMPLES * max(len(split_units(utterance.text)), 1):
            milliseconds = 1000 * len(samples) / SAMPLE_RATE
            utterance.skip_reason = f"it lasts {milliseconds:.0f} ms, less than 10 ms for each word"
            return
        pcm = convert_float_to_pcm(samples).tobytes()
        with self._lock:
            offset = self._file.tell() // 2
            self._file.write(pcm)
        is_narrowband = sample_rate <= 2 * NARROWBAND_CUTOFF_HZ or _is_narrowband(samples)
        audio_hash = hashlib.sha256(pcm).hexdigest()
        utterance.stored_audio = StoredAudio(offset, len(samples), audio_hash, is_narrowband)


def _stream_cells(
    table: Table, column: str, utterances: Iterable[RawUtterance]
) -> Iterator[tuple[RawUtterance, Any]]:
    assert table.embedded_audio
    by_row_index = {
        row.audio.row_index: row for row in utterances if isinstance(row.audio, StreamedCell)
    }
    for row_index, cell in enumerate(table.embedded_audio.stream_column(column)):
        if row_index in by_row_index:
            yield by_row_index[row_index], cell


def _get_encoded_bytes(item: tuple[RawUtterance, Any]) -> object:
    """Return the cell's encoded audio, or else the utterance, which equals no other."""
    utterance, cell = item
    encoded = cell.get("bytes") if isinstance(cell, dict) else cell
    return encoded if isinstance(encoded, bytes) else utterance


def _validate_segments(recording: Recording) -> Recording:
    """Refuse rows that have different transcripts for the same part of one file."""
    first_rows: dict[object, RawUtterance] = {}
    for row in recording.utterances:
        key = row.segment if row.has_both_bounds else row.segment.channel
        first_row = first_rows.setdefault((row.file, key), row)
        if row.file and first_row.text != row.text:
            tables = " and ".join(dict.fromkeys([first_row.table.name, row.table.name]))
            raise InputError(
                f"{tables}: two rows have the audio {row.path} but different transcripts, "
                f"'{first_row.text[:60]}' and '{row.text[:60]}'. Remove one. If they are segments "
                "of it, add the columns start and end in seconds, or name them with "
                "data.start_column and data.end_column."
            )
    return recording


def _decode_recording(recording: Recording) -> Generator[AudioBlock]:
    audio = recording.audio
    cell = audio if isinstance(audio, dict) else {"array": audio}
    encoded = audio if isinstance(audio, Path | bytes) else cell.get("bytes")
    if isinstance(encoded, Path | bytes):
        yield from decode_blocks(encoded)
        return
    sample_rate = cell.get("sampling_rate") or cell.get("sample_rate")
    yield _convert_array(cell["array"], sample_rate or recording.utterances[0].sample_rate)


def _convert_array(array: Any, sample_rate: Any) -> AudioBlock:
    """Convert decoded samples: [frames], [frames, channels] or [channels, frames]."""
    try:
        values = np.asarray(array)
        samples = values.astype(np.float32)
        rate = round(float(sample_rate or 0))
    except (TypeError, ValueError):
        raise AudioDecodeError("its audio cell is not an array of numbers") from None
    if rate < 1000:
        raise AudioDecodeError("its array of samples has no valid sampling_rate")
    if samples.ndim not in (1, 2) or not samples.size:
        raise AudioDecodeError("it has no samples")
    if values.dtype.kind == "i":
        samples /= PCM_SCALE
    samples = samples.reshape(len(samples), -1)
    return AudioBlock(samples.T if len(samples) < samples.shape[1] else samples, rate)


def _is_narrowband(samples: Samples) -> bool:
    """Whether a few evenly spaced frames have next to no power above the telephone band."""
    if len(samples) < SPECTRUM_SIZE:
        return False
    starts = np.linspace(0, len(samples) - SPECTRUM_SIZE, SPECTRUM_FRAME_COUNT).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(samples, SPECTRUM_SIZE)[starts]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(SPECTRUM_SIZE))[:, 2:])).sum(axis=0)
    cutoff_bin = NARROWBAND_CUTOFF_HZ * SPECTRUM_SIZE // SAMPLE_RATE
    return bool(power[cutoff_bin:].sum() < MAX_NARROWBAND_POWER_FRACTION * power.sum())
