"""Synthesize the built-in `commands` corpus with espeak-ng and flite.

Run `python tools/make_commands.py harness/data/builtin/commands`. Each word is synthesized
alone, trimmed and concatenated, so its start and end are exact. As a result, there is no
coarticulation between words.
"""

import io
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr
from commands_grammar import sample_sentence
from numpy.typing import NDArray
from scipy.signal import lfilter

Samples = NDArray[np.float64]

SAMPLE_RATE = 16_000
UTTERANCE_COUNTS = {"train": 1000, "dev": 130, "test": 480}
SNR_DB_RANGE = (8.0, 30.0)
OPUS_COMPRESSION = 0.96  # about 16 kbit/s
ACCENTS = ("en-us", "en-gb", "en-us-nyc", "en-gb-x-rp", "en-us", "en-gb-scotland", "en-029")
# Numbered siblings of one variant sound alike, so they are always in the same split.
ESPEAK_VARIANTS = {
    "train": """m1 m2 m3 m5 m7 m8 f1 f3 f5 klatt klatt2 klatt3 klatt4 adam Alex Alicia Andy Annie
        aunty benjamin boris david Denis ed Gene Gene2 Henrique iven iven2 iven3 Jacky kaukovalta
        linda Marco max michel Mike Nguyen paul quincy steph steph2 zac grandpa croak""",
    "dev": "m6 f4 caleb Diogo john marcelo belinda",
    "test": """m4 f2 Andrea antonio edward gustave Hugo Lee Mario Michael miguel pablo pedro rob
        robert anika norbert sandro shelby travis victor grandma""",
}
FLITE_VOICES = {"train": "awb slt kal16", "dev": "", "test": "rms"}
FLITE_TRAINING_WEIGHT = 3  # flite has few voices, so each gets more utterances


@dataclass(frozen=True)
class Voice:
    engine: str
    name: str
    accent: str = ""

    def synthesize_word(self, word: str, speed: float, pitch: float) -> Samples:
        """Return one word without its silence. `speed` and `pitch` are near 1."""
        with tempfile.NamedTemporaryFile(suffix=".wav") as wav:
            if self.engine == "espeak":
                command = ["espeak-ng", "-v", f"{self.accent}+{self.name}", "-w", wav.name, word]
                command += ["-s", str(round(215 * speed)), "-p", str(round(50 * pitch**2))]
            else:
                command = ["flite", "-voice", self.name, "-t", word, "-o", wav.name]
                command += ["--setf", f"duration_stretch={0.72 / speed}"]
                command += ["--setf", f"f0_shift={pitch}"]
            subprocess.run(command, check=True)
            samples, sample_rate = soundfile.read(wav.name)
        return trim_silence(soxr.resample(samples, sample_rate, SAMPLE_RATE))


def trim_silence(samples: Samples) -> Samples:
    envelope = np.convolve(samples**2, np.ones(80), mode="same")
    speech_indices = np.flatnonzero(envelope > envelope.max() * 10**-3.2)
    return samples[speech_indices[0] : speech_indices[-1] + 1]


def list_voices(split: str) -> list[Voice]:
    names = ESPEAK_VARIANTS[split].split()
    espeak = [Voice("espeak", name, ACCENTS[i % len(ACCENTS)]) for i, name in enumerate(names)]
    flite = [Voice("flite", name) for name in FLITE_VOICES[split].split()]
    return espeak + flite * (FLITE_TRAINING_WEIGHT if split == "train" else 1)


def synthesize_utterance(
    words: list[str], voice: Voice, rng: np.random.Generator
) -> tuple[Samples, list[float], list[float]]:
    """Return the clean utterance, and each word's start and end in seconds."""
    speed = rng.uniform(0.8, 1.25)
    pitch = rng.uniform(0.8, 1.25)
    pieces = [np.zeros(int(rng.uniform(0.08, 0.25) * SAMPLE_RATE))]
    starts: list[float] = []
    ends: list[float] = []
    for word in words:
        if starts and rng.random() < 0.3:
            pieces.append(np.zeros(int(rng.uniform(0.02, 0.2) * SAMPLE_RATE)))
        starts.append(sum(map(len, pieces)) / SAMPLE_RATE)
        word_samples = voice.synthesize_word(
            word, speed * rng.uniform(0.9, 1.1), pitch * rng.uniform(0.92, 1.08)
        )
        pieces.append(word_samples * rng.uniform(0.6, 1.0))
        ends.append(sum(map(len, pieces)) / SAMPLE_RATE)
    pieces.append(np.zeros(int(rng.uniform(0.1, 0.35) * SAMPLE_RATE)))
    return np.concatenate(pieces), starts, ends


def add_channel_and_noise(clean: Samples, rng: np.random.Generator) -> Samples:
    """Add a random channel tilt, colored noise and gain."""
    speech = lfilter([1.0, rng.uniform(-0.7, 0.7)], [1.0], clean)
    noise = lfilter([1.0], [1.0, -rng.uniform(0.0, 0.95)], rng.standard_normal(len(speech)))
    noisy = speech + noise * speech.std() / noise.std() * 10 ** (-rng.uniform(*SNR_DB_RANGE) / 20)
    return np.asarray(noisy / np.abs(noisy).max() * rng.uniform(0.15, 0.9))


def encode_opus(samples: Samples) -> bytes:
    encoded = io.BytesIO()
    soundfile.write(
        encoded,
        samples,
        SAMPLE_RATE,
        format="OGG",
        subtype="OPUS",
        compression_level=OPUS_COMPRESSION,
    )
    return encoded.getvalue()


def create_split(
    split: str, used_sentences: set[str], rng: np.random.Generator
) -> list[dict[str, Any]]:
    voices = list_voices(split)
    rows = []
    for index in range(UTTERANCE_COUNTS[split]):
        while (text := sample_sentence(rng)) in used_sentences:
            pass
        used_sentences.add(text)
        voice = voices[index % len(voices)]
        clean, starts, ends = synthesize_utterance(text.split(), voice, rng)
        utterance_id = f"{split}-{index:04d}"
        rows.append(
            {
                "id": utterance_id,
                "audio": {
                    "bytes": encode_opus(add_channel_and_noise(clean, rng)),
                    "path": f"{utterance_id}.opus",
                },
                "text": text,
                "speaker": f"{voice.engine}-{voice.name}",
                "word_starts": starts,
                "word_ends": ends,
            }
        )
    return rows


def main(output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    used_sentences: set[str] = set()
    for split in UTTERANCE_COUNTS:
        table = pa.Table.from_pylist(create_split(split, used_sentences, rng))
        pq.write_table(table, output_directory / f"{split}.parquet", compression="zstd")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
