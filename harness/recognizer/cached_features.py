"""The feature caches of a model on a corpus."""

from collections.abc import Sequence

import numpy as np

from harness.data.corpus import Corpus
from harness.data.feature_cache import FeatureCache
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec


def open_training_cache(spec: ModelSpec, corpus: Corpus) -> FeatureCache:
    """Return the frames to train on. Utterances take turns with the training chunk sizes."""
    chunks_ms = spec.encoder.training_chunks_ms if spec.pretrained else [None]
    return FeatureCache(corpus, *map(spec.create_front_end, chunks_ms))


def load_cached_features(
    model: Recognizer, corpus: Corpus, utterance_indices: Sequence[int]
) -> list[np.ndarray] | None:
    """Return `cached_features` for a session on these utterances, computing what is missing.

    The result is None if the model's front end is cheap enough to run again.
    """
    if not model.front_end.is_expensive:
        return None
    cache = FeatureCache(corpus, model.front_end).ensure_built(utterance_indices, model.device)
    return [cache.get_utterance_frames(index) for index in utterance_indices]
