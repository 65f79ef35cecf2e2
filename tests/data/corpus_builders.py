"""Small corpora of noise, for tests of how corpora are read."""

import io

import av
import numpy as np
import pandas as pd
import soundfile

from harness.data.options import DataOptions
from harness.data.prepare import prepare_corpus

CLIP_SAMPLES = 1600
SENTENCES = [
    f"{a} the {b}" for a in ("open", "shut", "test") for b in ("door", "fan", "box", "gate")
]
SPLITS = ["train"] * 8 + ["dev"] * 2 + ["test"] * 2


def generate_noise(seed, sample_count=CLIP_SAMPLES):
    return np.random.default_rng(seed).integers(-8000, 8000, sample_count).astype(np.int16)


def encode_audio(samples, sample_rate=16_000, container="WAV", subtype=None):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, sample_rate, subtype, format=container)
    return buffer.getvalue()


def encode_with_ffmpeg(samples, container, codec, sample_rate=16_000, **options):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=sample_rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate = sample_rate
        frame.pts = 0
        output.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_clips(directory, first_seed=0):
    """Write twelve clips of 0.1 s, and return a table of them."""
    names = [f"c{index}.wav" for index in range(len(SENTENCES))]
    for seed, name in enumerate(names, start=first_seed):
        write_file(directory / name, encode_audio(generate_noise(seed)))
    return pd.DataFrame({"file_name": names, "text": SENTENCES})


def write_table(table, directory, name="metadata.csv", **options):
    write_file(directory / name, table.to_csv(index=False, **options))


def write_parquet(table, directory, name="data.parquet", audio_directory=None):
    """Write `table` with its audio embedded."""
    audio = [
        {"bytes": ((audio_directory or directory) / file_name).read_bytes(), "path": file_name}
        for file_name in table["file_name"]
    ]
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    table.drop(columns="file_name").assign(audio=audio).to_parquet(directory / name, index=False)


def count_clips(corpus):
    return {name: split["utterances"] for name, split in corpus.info["splits"].items()}


def list_skipped_clips(corpus, split="train"):
    return {clip["id"]: clip["reason"] for clip in corpus.info["splits"][split]["skipped_clips"]}


def load_corpus(source, **options):
    """Prepare `source` in a cache beside it."""
    cache_directory = (source if source.is_dir() else source.parent).parent / "cache"
    return prepare_corpus(DataOptions(source=str(source), **options), cache_directory)
