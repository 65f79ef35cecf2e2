"""Training examples as ranges of cached frames with their words: whole utterances, or splices."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from harness.arrays import DoubleArray
from harness.data.feature_cache import FeatureCache
from harness.data.text import split_units
from harness.data.tokens import Tokenizer

SEGMENTS_PER_SPLICE = (1, 5)
WORDS_PER_SEGMENT = (1, 2)
EDGE_MS = 80  # silence that stays with the first and the last word of an utterance


@dataclass(frozen=True)
class ExampleSpec:
    """An example before its frames are read.

    Attributes:
        ranges: The [start, end) frames in the cache that are concatenated.
        words: Its transcript.
        word_frames: [words, 2] start and end of each word, in frames from the example's start.
    """

    ranges: list[tuple[int, int]]
    words: list[str]
    word_frames: DoubleArray

    @property
    def frame_count(self) -> int:
        return sum(end - start for start, end in self.ranges)

    def trim_end(self) -> "ExampleSpec":
        """Return this example without the frames after its last word."""
        remaining = max(1, math.ceil(self.word_frames[-1, 1]))
        ranges = []
        for start, end in self.ranges:
            ranges.append((start, min(end, start + remaining)))
            remaining -= ranges[-1][1] - start
        return ExampleSpec(ranges, self.words, self.word_frames)

    def encode_labels(self, tokens: Tokenizer) -> tuple[list[int], list[float], list[float]]:
        """Return token ids, start frames and end frames. Tokens divide a word by their lengths."""
        labels = []
        starts = []
        ends = []
        encoded_words = tokens.encode_units(self.words)
        for token_ids, (start, end) in zip(encoded_words, self.word_frames.tolist(), strict=True):
            lengths = [len(tokens.pieces[token_id]) for token_id in token_ids]
            frames_per_character = (end - start) / sum(lengths)
            labels += token_ids
            for length in lengths:
                starts.append(start)
                start += frames_per_character * length
                ends.append(start)
        return labels, starts, ends


class TrainingUtterances:
    """The source of `ExampleSpec`s.

    Args:
        utterances: The training rows of `Corpus.index`.
        word_times: `word_starts` and `word_ends` in seconds, for every row of the corpus.
        cache: The frames that the examples refer to.
    """

    def __init__(
        self, utterances: pd.DataFrame, word_times: pd.DataFrame, cache: FeatureCache
    ) -> None:
        rows = utterances.index.to_numpy()
        self.texts = utterances["text"].tolist()
        self.frame_ms = cache.front_end.frame_ms
        self.frame_counts = np.diff(cache.offsets)[rows]
        self._offsets = cache.offsets[rows].tolist()
        self._word_starts = word_times["word_starts"].to_numpy()[rows]
        self._word_ends = word_times["word_ends"].to_numpy()[rows]
        has_speaker = utterances["speaker"] != ""
        speakers = utterances["speaker"].where(has_speaker, utterances["audio_hash"])
        self._speakers = speakers.tolist()
        self._indices_by_speaker = speakers.groupby(speakers).indices

    def __len__(self) -> int:
        return len(self.texts)

    def get_utterance(self, index: int) -> ExampleSpec:
        start = self._offsets[index]
        frame_count = int(self.frame_counts[index])
        seconds = np.column_stack([self._word_starts[index], self._word_ends[index]])
        word_frames = (seconds * (1000 / self.frame_ms)).clip(0, frame_count)
        words = split_units(self.texts[index])
        return ExampleSpec([(start, start + frame_count)], words, word_frames)

    def splice_utterance(
        self, index: int, rng: np.random.Generator, repeat_probability: float = 0.0
    ) -> ExampleSpec:
        """Replace the speech of utterance `index` by random word segments of the same speaker.

        With `repeat_probability`, a segment starts with the word that ended the previous one.
        """
        base = self.get_utterance(index)
        same_speaker_indices = self._indices_by_speaker[self._speakers[index]]
        base_start, base_end = base.ranges[0]
        base_cuts = self._find_cut_points(base)
        length = base_cuts[0]
        ranges = [(base_start, base_start + length)]
        words: list[str] = []
        word_frames = []
        segment_count = _draw_integer(rng, SEGMENTS_PER_SPLICE)
        for choice in rng.integers(len(same_speaker_indices), size=segment_count):
            source = self.get_utterance(same_speaker_indices[choice])
            word_count = _draw_integer(rng, WORDS_PER_SEGMENT)
            first_word = int(rng.integers(max(1, len(source.words) - word_count + 1)))
            if words and repeat_probability and rng.random() < repeat_probability:
                occurrences = self._word_occurrences[self._speakers[index], words[-1]]
                source_index, first_word = occurrences[rng.integers(len(occurrences))]
                source = self.get_utterance(source_index)
            end_word = min(first_word + word_count, len(source.words))
            cuts = self._find_cut_points(source)
            offset = source.ranges[0][0]
            ranges.append((offset + cuts[first_word], offset + cuts[end_word]))
            words += source.words[first_word:end_word]
            word_frames.append(source.word_frames[first_word:end_word] - cuts[first_word] + length)
            length += cuts[end_word] - cuts[first_word]
        ranges.append((base_start + base_cuts[-1], base_end))
        spliced = ExampleSpec(ranges, words, np.concatenate(word_frames))
        return spliced if spliced.frame_count else base

    @cached_property
    def _word_occurrences(self) -> dict[tuple[str, str], list[tuple[int, int]]]:
        """The (utterance index, word index) pairs of each speaker and word."""
        occurrences = defaultdict(list)
        for index, (speaker, text) in enumerate(zip(self._speakers, self.texts, strict=True)):
            for word_index, word in enumerate(split_units(text)):
                occurrences[speaker, word].append((index, word_index))
        return occurrences

    def _find_cut_points(self, example: ExampleSpec) -> list[int]:
        """Return the frame at which to cut before each word, and after the last."""
        starts, ends = example.word_frames.T.tolist()
        edge_frames = EDGE_MS // self.frame_ms
        middles = [(end + start) / 2 for end, start in zip(ends[:-1], starts[1:], strict=True)]
        first = max(starts[0] - edge_frames, 0)
        last = min(ends[-1] + edge_frames, example.frame_count)
        return sorted(map(round, [first, *middles, last]))


def _draw_integer(rng: np.random.Generator, bounds: tuple[int, int]) -> int:
    return int(rng.integers(bounds[0], bounds[1] + 1))
