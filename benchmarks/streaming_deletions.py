"""Repeated words and last words that each streaming family loses, on FSDD's digit strings.

python -m benchmarks.streaming_deletions WORKDIR [--device cuda] [KEY=VALUE ...]

It trains the `families` study of the `fsdd` experiment for the streaming families, and pools the
seeds. The test split has few repeats of its own, so more are spliced from its recordings.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import jiwer
import numpy as np
import pandas as pd
import torch

import harness
from harness.aligner.word_times import load_word_times
from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.corpus import Corpus
from harness.experiment.config.loader import load_experiment
from harness.experiment.config.sweep import expand_sweep
from harness.experiment.planning.planner import Planner
from harness.recognizer.model import Recognizer

FAMILIES = ("ctc", "rna", "rnnt", "neural_transducer", "mocha", "hmm", "tdt")
BATCH_SIZE = 50


class Clip(NamedTuple):
    """Audio, its words, and the groups of word indices that each count as one case."""

    waveform: Samples
    words: list[str]
    cases: Sequence[tuple[int, ...]]


def build_clips(corpus: Corpus, split: str) -> dict[str, list[Clip]]:
    """Return the clips of each measure, made from the utterances of `split`."""
    clips = defaultdict(list)
    recordings = defaultdict(list)  # of each speaker and word, cut midway between words
    word_times = load_word_times(corpus)
    for row in corpus.get_split(split).itertuples():
        waveform = corpus.read_waveform(row.Index)
        words = row.text.split()
        starts, ends = ((times * SAMPLE_RATE).astype(int) for times in word_times.loc[row.Index])
        repeats = [(index, index + 1) for index, (a, b) in enumerate(pairwise(words)) if a == b]
        clips["repeats"].append(Clip(waveform, words, repeats))
        segments = np.split(waveform, (ends[:-1] + starts[1:]) // 2)
        for index, word in enumerate(words):
            clips["last words"].append(
                Clip(waveform[: ends[index]], words[: index + 1], [(index,)])
            )
            recordings[row.speaker, word].append(segments[index])
    rng = np.random.default_rng(0)
    for (speaker, word), takes in recordings.items():
        other_words = [other for name, other in recordings if name == speaker and other != word]
        for pair in pairwise([*takes, takes[0]]):
            first_word = str(rng.choice(other_words))
            waveform = np.concatenate([recordings[speaker, first_word][0], *pair])
            clips["spliced repeats"].append(Clip(waveform, [first_word, word, word], [(1, 2)]))
    return clips


def count_errors(model: Recognizer, clips: list[Clip]) -> Counter[str]:
    """Count the `cases`, those in which a word is `deleted`, and those `wrong` in any way."""
    counts = Counter[str]()
    clips = sorted((clip for clip in clips if clip.cases), key=lambda clip: len(clip.waveform))
    for start in range(0, len(clips), BATCH_SIZE):
        batch = clips[start : start + BATCH_SIZE]
        hypotheses = model.transcribe([clip.waveform for clip in batch])
        alignments = jiwer.process_words([" ".join(clip.words) for clip in batch], hypotheses)
        for clip, chunks in zip(batch, alignments.alignments, strict=True):
            edits = [
                chunk.type
                for chunk in chunks
                for _ in range(chunk.ref_start_idx, chunk.ref_end_idx)
            ]
            for case in clip.cases:
                case_edits = {edits[index] for index in case}
                # The alignment may attribute a deletion to any of several equal adjacent words.
                first = case[0]
                while first and clip.words[first - 1] == clip.words[first]:
                    first -= 1
                is_deleted = "delete" in edits[first : case[-1] + 1]
                is_wrong = is_deleted or case_edits != {"equal"}
                counts.update(cases=1, deleted=int(is_deleted), wrong=int(is_wrong))
    return counts


def format_counts(counts: Counter[str]) -> str:
    deleted, wrong = (counts[name] / counts["cases"] for name in ("deleted", "wrong"))
    return f"{deleted:.1%} ({wrong:.1%}) of {counts['cases']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_intermixed_args()
    settings = [f"family=[{','.join(FAMILIES)}]", *arguments.settings]
    results = harness.run(
        "fsdd",
        settings,
        study="families",
        name="streaming-deletions",
        jobs=arguments.jobs,
        device=arguments.device,
        workdir=arguments.workdir,
    ).results
    point = expand_sweep(load_experiment("fsdd", settings))[0]
    corpus = Planner(arguments.workdir).get_corpus(point.settings)
    torch.set_num_threads(1)
    for split in ("dev", "test"):
        clips = build_clips(corpus, split)
        totals = defaultdict[str, dict[str, Counter[str]]](lambda: defaultdict(Counter))
        for row in results.itertuples():
            model = harness.load_recognizer(row.model)
            for measure, measure_clips in clips.items():
                totals[measure][row.family] += count_errors(model, measure_clips)
        print(f"\n{split}: deleted (deleted or substituted) of all cases")
        print(pd.DataFrame(totals).map(format_counts).to_string())


if __name__ == "__main__":
    main()
