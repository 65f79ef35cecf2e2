"""From batch plans to padded, augmented batches, behind a `DataLoader`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.data.augment import AugmentOptions, apply_masks, augment_log_mels
from harness.data.condition_augment import ConditionAugmenter
from harness.data.feature_cache import FeatureCache
from harness.data.features import LogMel
from harness.data.sampler import BatchPlan, BatchSampler, PlannedExample, RandomStream
from harness.data.tokens import PAD_ID, Tokenizer


@dataclass(frozen=True)
class TrainingExample:
    """Standardized [frames, size] features, token ids, and each token's start and end frame."""

    features: FloatArray
    labels: list[int]
    starts: DoubleArray
    ends: DoubleArray


class Batch(NamedTuple):
    """Padded examples. All but the features stay on the host, so that planning needs no sync.

    Attributes:
        features: [B, T, size], zero beyond `lengths`.
        lengths: [B] feature frames.
        labels: [B, U] token ids, padded with `PAD_ID`.
        starts: [B, U] feature frames at which the labels start.
        ends: [B, U] feature frames at which they end.
    """

    features: Tensor
    lengths: IntArray
    labels: IntArray
    starts: IntArray
    ends: IntArray

    @property
    def label_counts(self) -> IntArray:
        return np.asarray((self.labels != PAD_ID).sum(1))

    def select_rows(self, rows: IntArray) -> "Batch":
        """Return the examples at the ascending indices `rows`, without needless padding."""
        if len(rows) == len(self.lengths):
            return self
        frame_count = self.lengths[rows].max()
        label_count = self.label_counts[rows].max()
        return Batch(
            self.features[rows, :frame_count],
            self.lengths[rows],
            *(table[rows, :label_count] for table in (self.labels, self.starts, self.ends)),
        )


def collate_examples(examples: Sequence[TrainingExample]) -> Batch:
    lengths = np.array([len(example.features) for example in examples])
    features = np.zeros((len(examples), lengths.max(), examples[0].features.shape[1]), np.float32)
    label_count = max(len(example.labels) for example in examples)
    labels, starts, ends = np.full((3, len(examples), label_count), PAD_ID, np.int64)
    for row, (example, length) in enumerate(zip(examples, lengths, strict=True)):
        count = len(example.labels)
        features[row, :length] = example.features
        labels[row, :count] = example.labels
        starts[row, :count] = np.minimum(example.starts, length - 1)
        ends[row, :count] = np.minimum(example.ends, length - 1)
    return Batch(torch.from_numpy(features), lengths, labels, starts, ends)


class BatchDataset(Dataset[list[TrainingExample]]):
    """Reads and augments the examples of a `BatchPlan`.

    Args:
        cache: The front end's frames.
        utterance_indices: The training rows of the corpus, from which babble is mixed.
        statistics: [2, size] mean and standard deviation that standardize them.
        tokens: Encodes the transcripts.
        options: The augmentation.
        seed: The trial's seed.
    """

    def __init__(
        self,
        cache: FeatureCache,
        utterance_indices: Sequence[int],
        statistics: FloatArray,
        tokens: Tokenizer,
        options: AugmentOptions,
        seed: int,
    ) -> None:
        self.cache = cache
        self._statistics = statistics
        self._tokens = tokens
        self._options = options
        self._seed = seed
        self._augmenter = None
        if isinstance(cache.front_end, LogMel):
            self._augmenter = ConditionAugmenter(options, cache, utterance_indices)

    def __getitem__(self, plan: BatchPlan) -> list[TrainingExample]:
        rng = np.random.default_rng([self._seed, RandomStream.AUGMENTATION, plan.step])
        return [self._load_example(example, rng) for example in plan.examples]

    def _load_example(self, example: PlannedExample, rng: np.random.Generator) -> TrainingExample:
        spec, frame_count = example
        stretch = frame_count / spec.frame_count
        rows = np.concatenate([np.arange(*frame_range) for frame_range in spec.ranges])
        resampled_rows = rows[((np.arange(frame_count) + 0.5) / stretch).astype(np.int64)]
        # torch converts from float16 much faster than NumPy.
        features = torch.from_numpy(self.cache.frames[resampled_rows]).float().numpy()
        if self._augmenter is not None:
            features = self._augmenter.distort_log_mels(features, rng)
            features = augment_log_mels(features, self._statistics, self._options, rng)
        else:
            features -= self._statistics[0]
            features /= self._statistics[1]
            apply_masks(features, self._options, rng, self.cache.front_end.frame_ms)
        labels, starts, ends = spec.encode_labels(self._tokens)
        return TrainingExample(
            features, labels, np.array(starts) * stretch, np.array(ends) * stretch
        )


def load_batches(
    dataset: BatchDataset,
    sampler: BatchSampler,
    first_step: int = 0,
    worker_count: int = 0,
    pin_memory: bool = False,
) -> Iterator[Batch]:
    """Return the batches from `first_step` on, prefetched by `worker_count` processes."""
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=sampler.iterate_plans(first_step),
        num_workers=worker_count,
        collate_fn=collate_examples,
        pin_memory=pin_memory,
        multiprocessing_context="fork" if worker_count else None,
        generator=torch.Generator(),  # the loader must not draw from the model's generator
    )
    return iter(loader)
