"""Word times for a whole corpus, cached in its directory."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from harness.aligner.hmm import Aligner, compute_observations
from harness.arrays import DoubleArray, FloatArray
from harness.data.audio import SAMPLE_RATE
from harness.data.corpus import Corpus
from harness.data.feature_cache import FeatureCache
from harness.data.features import HOP_SAMPLES, WINDOW_SAMPLES, FeatureOptions, LogMel
from harness.data.parallel import log_progress, map_in_threads
from harness.data.text import split_units
from harness.storage import compute_hash, write_atomically

logger = logging.getLogger(__name__)

ALIGNER_REVISION = 2  # raise it when a change of code gives other times for the same corpus
TRAINING_HOURS = 1.5  # one Gaussian per state gains nothing from more
# A frame's window ends with its hop, so the window's center precedes the hop's by this much.
WINDOW_LAG_SAMPLES = (WINDOW_SAMPLES - HOP_SAMPLES) // 2
TIME_COLUMNS = ["word_starts", "word_ends"]


def load_word_times(corpus: Corpus) -> pd.DataFrame:
    """Return `word_starts` and `word_ends` in seconds, with the row labels of `corpus.index`.

    The times are computed and cached on first use, and again if the cache file is damaged. Every
    training utterance has them. They are None for a dev or test utterance without times of its
    own if there is no training split, or if its transcript is too long for forced alignment.
    """
    if get_word_time_source(corpus) != "aligner":
        return corpus.index[TIME_COLUMNS]
    path = get_word_times_path(corpus)
    if (times := _read_cached_times(path)) is not None:
        return times
    with FileLock(corpus.directory / ".word_times.lock"):
        if _read_cached_times(path) is None:
            logger.info("Finding word times by forced alignment")
            times = corpus.index[TIME_COLUMNS].astype(object)
            untimed = times.index[times["word_ends"].isna()]
            times = pd.concat([times.drop(untimed), align_utterances(corpus, untimed)]).sort_index()
            with write_atomically(path) as temporary_path:
                times.reset_index(drop=True).to_parquet(temporary_path)
    return pd.read_parquet(path)


def get_word_times_path(corpus: Corpus) -> Path:
    """Return the cache file, whose name depends on the revisions of the aligner and features."""
    features_name = FeatureCache(corpus, LogMel(FeatureOptions())).directory.name
    key = compute_hash(ALIGNER_REVISION, features_name)[:8]
    return corpus.directory / f"word_times-{key}.parquet"


def _read_cached_times(path: Path) -> pd.DataFrame | None:
    with suppress(OSError, ValueError):  # pyarrow's errors derive from these
        return pd.read_parquet(path)
    return None


def get_word_time_source(corpus: Corpus) -> str:
    """Return "corpus" or "aligner", or "none" if there are no times and no training split."""
    is_untimed = corpus.index["word_ends"].isna()
    if is_untimed.any() and "train" in corpus.info["splits"]:
        return "aligner"
    return "none" if is_untimed.all() else "corpus"


def align_utterances(corpus: Corpus, utterance_indices: pd.Index) -> pd.DataFrame:
    """Train an aligner on the training split alone, and return the times of these utterances."""
    features = FeatureCache(corpus, LogMel(FeatureOptions())).ensure_built()
    transcripts = [split_units(text) for text in corpus.index["text"]]
    is_training = (corpus.index["split"] == "train").to_numpy()

    def load_observations(index: int) -> FloatArray:
        return compute_observations(features.get_utterance_frames(index))

    training_indices = corpus.get_training_subset(TRAINING_HOURS).index
    aligner = Aligner(
        [transcripts[index] for index in training_indices],
        list(map_in_threads(load_observations, training_indices)),
    )

    def align_utterance(index: int) -> list[DoubleArray | None]:
        words = transcripts[index]
        observations = load_observations(index)
        # Training needs times for every utterance. A latency reference must use all states.
        if not is_training[index] and len(observations) < aligner.count_required_frames(words):
            return [None, None]
        return [
            np.maximum(frames * HOP_SAMPLES - WINDOW_LAG_SAMPLES, 0) / SAMPLE_RATE
            for frames in aligner.align_words(words, observations)
        ]

    rows = map_in_threads(align_utterance, utterance_indices)
    times = pd.DataFrame(
        list(log_progress(rows, "Aligning utterances", len(utterance_indices))),
        index=utterance_indices,
        columns=TIME_COLUMNS,
    )
    if unaligned_ids := corpus.index["id"][times.index[times["word_ends"].isna()]].tolist():
        logger.warning(
            f"Forced alignment failed for {len(unaligned_ids)} dev or test clips whose transcripts "
            f"are too long for their audio, such as {', '.join(unaligned_ids[:5])}. They are "
            "scored for errors but not for delay."
        )
    return times
