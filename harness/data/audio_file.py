"""Decode an audio file to its real end with PyAV, and detect truncated files."""

import io
import re
import struct
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from harness.arrays import FloatArray
from harness.errors import InputError

# FFmpeg also has demuxers for playlists, which would open other files and URLs.
ALLOWED_DEMUXERS = "wav,w64,flac,mp3,ogg,nistsphere,aiff,mov,matroska,aac,amr,caf,au,asf,wv"
DEMUXERS_WITH_EXACT_DURATION = ("flac", "nistsphere", "aiff", "mov")
TRUNCATION_TOLERANCE_SECONDS = 0.15
TRUNCATION_TOLERANCE_BYTES = 1600
# A program that writes a WAV file to a pipe declares at least this many bytes of data.
MIN_PLACEHOLDER_SIZE = 10**9
# A frame header and side information, the tag, flags that both counts follow, and the counts.
XING_HEADER_PATTERN = re.compile(
    rb"\xff.{12,37}(?:Xing|Info)\0{3}[\x03\x07\x0b\x0f].{4}(?P<size>.{4})", re.DOTALL
)


class AudioDecodeError(InputError):
    """A clip that cannot be used. The message is the reason alone, without the clip's name."""


class AudioBlock(NamedTuple):
    """Consecutive float32 `samples` of shape [frames, channels], with full scale at 1."""

    samples: FloatArray
    sample_rate: int


def decode_blocks(source: Path | bytes) -> Generator[AudioBlock]:
    """Yield the first audio stream of a file, or of its bytes, in order.

    Raises:
        AudioDecodeError: If the file is missing, unreadable, damaged or truncated.
    """
    if isinstance(source, Path) and not source.is_file():
        raise AudioDecodeError(
            f"{source} is a directory" if source.is_dir() else f"no file {source}"
        )
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            yield from _decode_file(file)
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, PermissionError) and not isinstance(error, av.FFmpegError):
            raise AudioDecodeError("permission to read the file is denied") from None
        raise AudioDecodeError(
            "it is damaged, or not readable as WAV, FLAC, MP3, Ogg, M4A, WebM, AIFF or SPHERE"
        ) from None


def _decode_file(file: BinaryIO) -> Generator[AudioBlock]:
    header = file.read(1024)
    if header.startswith(b"NIST_1A") and b"shorten" in header:
        raise AudioDecodeError("it is shorten-compressed SPHERE; convert it with sph2pipe")
    _validate_mp3_size(file, header)
    # Probing PCM packets for a compressed stream would take most of a WAV file's decoding time.
    options = {"format_whitelist": ALLOWED_DEMUXERS, "max_probe_packets": "1"}
    if header.startswith(b"RIFF") and _is_wav_size_understated(file):
        options["ignore_length"] = "1"
    file.seek(0)
    with av.open(file, "r", container_options=options) as container:
        if not container.streams.audio:
            raise AudioDecodeError("it has no audio stream")
        stream = container.streams.audio[0]
        if stream.codec_context is None:
            raise AudioDecodeError("its audio codec is not supported")
        stream.codec_context.thread_count = 1  # files are decoded in parallel instead
        demuxer = container.format.name.partition(",")[0]
        decoded_seconds = 0.0
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                if demuxer != "mp3":
                    raise
                continue  # tags between or after MP3 frames arrive as packets
            for frame in frames:
                decoded_seconds += frame.samples / frame.sample_rate
                yield AudioBlock(_convert_frame(frame), frame.sample_rate)
        if demuxer in DEMUXERS_WITH_EXACT_DURATION and stream.duration and stream.time_base:
            declared_seconds = float(stream.duration * stream.time_base)
            if declared_seconds > decoded_seconds + TRUNCATION_TOLERANCE_SECONDS:
                raise AudioDecodeError(
                    f"the file is truncated: it has {decoded_seconds:.1f} s of the "
                    f"{declared_seconds:.1f} s that its header declares"
                )


def _convert_frame(frame: av.AudioFrame) -> FloatArray:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples = values.astype(np.float32, order="C")
    if values.dtype.kind == "u":
        samples -= 128
    if values.dtype.kind != "f":
        samples *= np.float32(2.0 ** (1 - 8 * values.itemsize))
    return samples


def _validate_mp3_size(file: BinaryIO, header: bytes) -> None:
    """Refuse an MP3 file that is shorter than its Xing header declares, if it has one."""
    tag_size = 0
    if header.startswith(b"ID3"):
        tag_size = 10 + sum(byte << 7 * index for index, byte in enumerate(header[9:5:-1]))
    file.seek(tag_size)
    if match := XING_HEADER_PATTERN.match(file.read(64)):
        size = int.from_bytes(match["size"], "big")
        _validate_size(size, file.seek(0, io.SEEK_END))


def _validate_size(declared_size: int, available_size: int) -> None:
    if available_size + TRUNCATION_TOLERANCE_BYTES < declared_size < MIN_PLACEHOLDER_SIZE:
        raise AudioDecodeError(
            f"the file is truncated: it has {available_size:,} of the {declared_size:,} bytes "
            "that its header declares"
        )


def _is_wav_size_understated(file: BinaryIO) -> bool:
    """Whether samples continue after the declared data chunk, as after a recorder's crash.

    Raises:
        AudioDecodeError: If the file ends before its data chunk does.
    """
    file_size = file.seek(0, io.SEEK_END)
    file.seek(12)
    while len(chunk_header := file.read(8)) == 8:
        chunk_id, size = struct.unpack("<4sI", chunk_header)
        chunk_end = file.tell() + size
        file.seek(chunk_end + size % 2)
        if chunk_id == b"data":
            trailing_size = file_size - chunk_end
            _validate_size(size, size + trailing_size)
            return trailing_size > TRUNCATION_TOLERANCE_BYTES and not _is_metadata(
                file.read(8), trailing_size
            )
    return False


def _is_metadata(header: bytes, available_size: int) -> bool:
    """Whether these 8 bytes start an ID3 tag, or a RIFF chunk that fits in `available_size`."""
    is_chunk = re.fullmatch(rb"[\w ]{4}", header[:4]) is not None
    return header.startswith(b"ID3") or (
        is_chunk and int.from_bytes(header[4:], "little") <= available_size
    )
