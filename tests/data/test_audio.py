import io

import numpy as np
import pytest
import soundfile

from harness.data.audio import (
    AudioDecodeError,
    convert_float_to_pcm,
    convert_pcm_to_float,
    read_audio,
)
from harness.data.audio_file import AudioBlock
from harness.data.segments import Segment, TimeOffset, extract_segments
from tests.data.corpus_builders import encode_audio, encode_with_ffmpeg, generate_noise


def generate_tone(sample_rate, channel_count=1):
    tone = 0.4 * np.sin(2 * np.pi * 440 * np.arange(sample_rate) / sample_rate)
    return np.tile(tone[:, None], channel_count)


@pytest.mark.parametrize(
    ("container", "subtype", "sample_rate", "channel_count"),
    [
        ("WAV", "PCM_16", 16_000, 1),
        ("WAV", "PCM_U8", 16_000, 1),
        ("WAV", "FLOAT", 44_100, 2),
        ("WAV", "ULAW", 8000, 1),
        ("WAVEX", "PCM_16", 16_000, 10),
        ("RF64", "PCM_16", 16_000, 1),
        ("AIFF", "PCM_16", 16_000, 2),
        ("FLAC", "PCM_24", 96_000, 6),
        ("MP3", None, 22_050, 2),
        ("OGG", "OPUS", 48_000, 2),
        ("OGG", "OPUS", 48_000, 8),
        ("OGG", "VORBIS", 16_000, 1),
        ("NIST", "PCM_16", 8000, 2),
    ],
)
def test_reads_any_format_rate_and_channel_count(container, subtype, sample_rate, channel_count):
    tone = generate_tone(sample_rate, channel_count)
    samples = read_audio(encode_audio(tone, sample_rate, container, subtype))
    padding = 128 if subtype == "VORBIS" else 0  # FFmpeg can keep half of the first block
    assert 16_000 <= len(samples) <= 16_000 + padding and samples.dtype == np.float32
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == 440
    assert samples.std() == pytest.approx(0.4 / 2**0.5, rel=0.15)


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_reads_m4a_and_webm(container, codec):
    samples = read_audio(encode_with_ffmpeg(generate_tone(48_000)[:, 0], container, codec, 48_000))
    assert len(samples) == pytest.approx(16_000, abs=400)
    assert np.abs(np.fft.rfft(samples[:16_000], 16_000)).argmax() == 440


@pytest.mark.parametrize("container", ["WAV", "FLAC", "NIST"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("channel_count", [1, 2, 3])
def test_lossless_audio_equals_libsndfile_bit_for_bit(container, subtype, channel_count):
    noise = np.random.default_rng(0).uniform(-1, 1, (9000, channel_count))
    content = encode_audio(noise, 16_000, container, subtype)
    expected = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].mean(axis=1)
    assert np.array_equal(read_audio(content), expected)


def test_mp3_without_a_length_header_is_decoded_to_its_end():
    # The bit rate of the first frames is far above the average, so an estimate is too short.
    samples = np.r_[generate_noise(0, 16_000) / 32_768, np.zeros(48_000)]
    content = encode_audio(samples, container="MP3")
    second_frame = content.index(content[:2], content.index(b"Xing"))
    assert 64_000 <= len(read_audio(content[second_frame:])) < 66_500


def test_concatenated_mp3_files_are_decoded_to_the_end():
    content = encode_with_ffmpeg(generate_noise(0, 16_000) / 32_768, "mp3", "libmp3lame")
    assert 48_000 <= len(read_audio(content * 3)) < 54_000


@pytest.mark.parametrize("declared_size", [0, 8000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_wav_with_a_wrong_data_size_is_decoded_to_its_end(declared_size):
    pcm = generate_noise(0, 16_000)
    content = encode_audio(pcm)
    content = content[:40] + declared_size.to_bytes(4, "little") + content[44:]
    assert np.array_equal(convert_float_to_pcm(read_audio(content)), pcm)


def test_metadata_after_the_wav_data_is_not_audio():
    title = b"INFOINAM" + (4000).to_bytes(4, "little") + "é".encode("latin-1") * 4000
    content = encode_audio(generate_noise(0)) + b"LIST" + len(title).to_bytes(4, "little") + title
    assert len(read_audio(content)) == 1600


@pytest.mark.parametrize("declared_count", [0, 4000])
def test_flac_with_a_wrong_sample_count_is_decoded_to_its_end(declared_count):
    pcm = generate_noise(0, 16_000)
    content = encode_audio(pcm, container="FLAC")
    content = content[:22] + declared_count.to_bytes(4, "big") + content[26:]
    assert np.array_equal(convert_float_to_pcm(read_audio(content)), pcm)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "NIST", "AIFF"])
def test_a_truncated_file_is_refused(container):
    content = encode_audio(generate_noise(0, 48_000), container=container)
    with pytest.raises(AudioDecodeError, match=r"truncated|damaged"):
        read_audio(content[: len(content) * 6 // 10])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not readable"),
        (b"ffconcat version 1.0\nfile other.wav\n", "not readable"),
        (encode_audio(np.zeros(0)), "no samples"),
        (encode_audio(np.full(99, np.nan), subtype="FLOAT"), "NaN"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n", "shorten"),
    ],
    ids=range(5),
)
def test_bad_audio_is_refused_with_the_reason(content, reason):
    with pytest.raises(AudioDecodeError, match=reason):
        read_audio(content)


def test_channels_that_cancel_are_not_averaged():
    pcm = generate_noise(0)
    samples = read_audio(encode_audio(np.c_[pcm, -pcm]))
    assert np.array_equal(convert_float_to_pcm(samples), pcm)


def test_segments_of_a_long_recording_equal_slices_of_it():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(30_000, 1)).astype(np.float32)
    blocks = (AudioBlock(block, 1000) for block in np.array_split(samples, 37))
    ranges = [(start, start + rng.integers(1, 2000)) for start in rng.integers(28_000, size=40)]
    segments = [Segment(TimeOffset(samples=start), TimeOffset(end / 1000)) for start, end in ranges]
    segments += [Segment(TimeOffset(29.0)), Segment()]
    results = dict(extract_segments(blocks, segments, max_seconds=2))
    for index, (start, end) in enumerate([*ranges, (29_000, 30_000)]):
        assert np.array_equal(results[index].samples, samples[start:end])
    assert "data.max_seconds is 2" in str(results[41])


def test_pcm_conversion_is_exact_and_never_clips():
    pcm = np.array([-32_768, -1, 0, 32_767], np.int16)
    assert (convert_float_to_pcm(convert_pcm_to_float(pcm)) == pcm).all()
    assert convert_float_to_pcm(np.array([-4.0, 1.0], np.float32)).tolist() == [-32_768, 8192]
