"""`family: imported`: another toolkit's hypotheses as a `Transcriber`."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from harness.baselines.options import ImportedOptions
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.data.text import split_units
from harness.errors import InputError
from harness.metrics.transcripts import Transcript, match_transcripts, read_transcripts
from harness.recognizer.streaming import Partial
from harness.recognizer.transcriber import AudioBatch, Hypothesis, TimedWord, Transcriber

logger = logging.getLogger(__name__)

MIN_COVERAGE = 0.5  # with fewer of a test set's ids, the file was made for other data
END_TOLERANCE_S = 0.05


class ImportedTranscriber(Transcriber):
    """Looks up each utterance's hypothesis. One that the file lacks is empty.

    Args:
        options: Names the file.
        corpus: Its ids are matched, and its normalizer is applied.

    Attributes:
        missing_counts: For each split that the file covers, its utterances with no hypothesis.

    Raises:
        InputError: The file is unreadable, or does not fit the test sets.
    """

    def __init__(self, options: ImportedOptions, corpus: Corpus) -> None:
        if options.hypotheses is None:
            raise InputError("family: imported needs imported.hypotheses, a file of transcripts.")
        self._path = Path(options.hypotheses)
        transcripts = read_transcripts(self._path)
        matched, self._unmatched_ids = _match_utterances(transcripts, corpus)
        self._hypotheses = {
            index: _create_hypothesis(transcript.normalize(corpus.normalizer))
            for index, transcript in matched.items()
        }
        self.missing_counts = self._count_missing(corpus)
        durations_s = corpus.index["samples"] / SAMPLE_RATE
        self.streaming = any(
            hypothesis.partials[0][0] < durations_s[index] - END_TOLERANCE_S
            for index, hypothesis in self._hypotheses.items()
            if hypothesis.partials
        )

    def transcribe(self, batch: AudioBatch) -> list[Hypothesis]:
        if batch.corpus is None:
            raise InputError("Imported hypotheses exist only for the corpus's unaltered audio.")
        return [self._hypotheses.get(index, Hypothesis("")) for index in batch.utterance_indices]

    def transcribe_with_partials(self, batch: AudioBatch) -> list[Hypothesis]:
        return self.transcribe(batch)

    def log_coverage(self, corpus: Corpus) -> None:
        """Name every utterance set and file entry that is not scored as the user might expect."""
        name = self._path.name
        if self._unmatched_ids:
            logger.warning(
                f"{name}: {len(self._unmatched_ids)} ids match no utterance of the corpus, such as "
                f"{self._unmatched_ids[0]}."
            )
        for split in corpus.test_sets:
            if split not in self.missing_counts:
                logger.warning(f"{name} has no hypotheses for {split}, which is left out.")
        for split, count in self.missing_counts.items():
            if count:
                logger.warning(
                    f"{name} lacks {count} utterances of {split}. They count as deleted."
                )

    def _count_missing(self, corpus: Corpus) -> dict[str, int]:
        missing_counts = {}
        for split in ["dev", *corpus.test_sets]:
            rows = corpus.get_split(split)
            missing_ids = rows["id"][~rows.index.isin(list(self._hypotheses))]
            matched_count = len(rows) - len(missing_ids)
            if matched_count and matched_count >= MIN_COVERAGE * len(rows):
                missing_counts[split] = len(missing_ids)
            elif matched_count and split != "dev":
                raise InputError(
                    f"{self._path} has hypotheses for only {matched_count} of the {len(rows)} "
                    f"utterances of {split}. It lacks {missing_ids.iloc[0]}, for example."
                )
        if corpus.test_sets and not missing_counts.keys() & set(corpus.test_sets):
            found = f"has ids such as {self._unmatched_ids[0]}, and " if self._unmatched_ids else ""
            raise InputError(
                f"{self._path} {found}has no hypothesis for a test utterance. Expected ids such as "
                f"{corpus.get_split(corpus.test_sets[0])['id'].iloc[0]}."
            )
        return missing_counts


def _match_utterances(
    transcripts: dict[str, Transcript], corpus: Corpus
) -> tuple[dict[int, Transcript], list[str]]:
    """Return the transcripts by row of `corpus.index`, and the file's ids that match none.

    An id that several splits share is written `split/id`. Alone, it means the test utterance, if
    only one test set has it.
    """
    rows = corpus.index
    is_shared = rows["id"].duplicated(keep=False)
    qualified_ids = rows["id"].mask(is_shared, rows["split"] + "/" + rows["id"])
    found, unmatched_ids = match_transcripts(transcripts, qualified_ids)
    matched = {
        int(i): found[key] for i, key in zip(rows.index, qualified_ids, strict=True) if key in found
    }
    test_ids = rows["id"][rows["split"].isin(corpus.test_sets)]
    id_counts = Counter(test_ids)
    candidates = {
        key: int(index)
        for index, key in zip(test_ids.index, test_ids, strict=True)
        if is_shared[index] and id_counts[key] == 1 and index not in matched
    }
    remaining = {key: transcripts[key] for key in unmatched_ids}
    found, unmatched_ids = match_transcripts(remaining, candidates)
    return matched | {candidates[key]: value for key, value in found.items()}, unmatched_ids


def _create_hypothesis(transcript: Transcript) -> Hypothesis:
    units = split_units(transcript.text)
    spans_s = transcript.word_spans_s or []
    words = [TimedWord(unit, *span_s) for unit, span_s in zip(units, spans_s, strict=False)]
    partials = None
    if transcript.emitted_s:
        partials = _create_partials(transcript.text, transcript.emitted_s)
    return Hypothesis(transcript.text, words=words, partials=partials)


def _create_partials(text: str, emitted_s: list[float]) -> list[Partial]:
    """A word counts as emitted once all the words before it are, as for every other system."""
    texts_by_time = {}
    end = 0
    times_s = np.maximum.accumulate(emitted_s).tolist()
    for unit, seconds in zip(split_units(text), times_s, strict=True):
        end = text.index(unit, end) + len(unit)
        texts_by_time[seconds] = text[:end]
    return list(texts_by_time.items())
