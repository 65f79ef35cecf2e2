"""Which examples make each batch. Batch n depends on the seed and on n alone, so every family gets
the same data in the same order, and a resumed run continues exactly."""

import itertools
import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from harness.data.augment import AugmentOptions
from harness.data.examples import ExampleSpec, TrainingUtterances

POOL_BATCHES = 32  # examples are sorted by length within pools of this many batches


class RandomStream(IntEnum):
    """Part of a generator's seed, which keeps these uses of randomness independent."""

    ORDER = 0
    PLAN = 1
    AUGMENTATION = 2


class PlannedExample(NamedTuple):
    spec: ExampleSpec
    frame_count: int  # after tempo perturbation


class BatchPlan(NamedTuple):
    step: int
    examples: list[PlannedExample]


class BatchSampler:
    """An endless sequence of length-bucketed batches.

    Args:
        utterances: The training set. An epoch uses each utterance once.
        options: Splicing and tempo perturbation decide lengths, so they are drawn here.
        seed: The trial's seed.
        batch_size: Utterances in a batch.
        batch_seconds: If given, the mean audio in a batch, in place of `batch_size`. The batches
            of a pool then have about equal durations.
    """

    def __init__(
        self,
        utterances: TrainingUtterances,
        options: AugmentOptions,
        seed: int,
        batch_size: int,
        batch_seconds: float | None = None,
    ) -> None:
        self.utterances = utterances
        self.seed = seed
        self._options = options
        self._balances_duration = batch_seconds is not None
        self._mean_batch_size: float = batch_size
        self.batches_per_epoch = math.ceil(len(utterances) / batch_size)
        if batch_seconds is not None:
            total_seconds = utterances.frame_counts.sum() * utterances.frame_ms / 1000
            self.batches_per_epoch = min(math.ceil(total_seconds / batch_seconds), len(utterances))
            self._mean_batch_size = len(utterances) / self.batches_per_epoch

    def iterate_plans(self, first_step: int) -> Iterator[BatchPlan]:
        """Yield the plans of `first_step` and all later steps."""
        pool: list[list[PlannedExample]] = []
        for step in itertools.count(first_step):
            epoch, batch_index = divmod(step, self.batches_per_epoch)
            pool_index, index_in_pool = divmod(batch_index, POOL_BATCHES)
            if not pool or index_in_pool == 0:
                pool = self._plan_pool(epoch, pool_index)
            yield BatchPlan(step, pool[index_in_pool])

    def _plan_pool(self, epoch: int, pool_index: int) -> list[list[PlannedExample]]:
        order_rng = np.random.default_rng([self.seed, RandomStream.ORDER, epoch])
        rng = np.random.default_rng([self.seed, RandomStream.PLAN, epoch, pool_index])
        first_batch = pool_index * POOL_BATCHES
        batch_count = min(POOL_BATCHES, self.batches_per_epoch - first_batch)
        start = round(first_batch * self._mean_batch_size)
        end = round((first_batch + batch_count) * self._mean_batch_size)
        indices = order_rng.permutation(len(self.utterances))[start:end]
        examples = [self._plan_example(index, rng) for index in indices]
        examples.sort(key=lambda example: example.frame_count)
        boundaries = self._find_boundaries(examples, batch_count)
        return [
            examples[boundaries[index] : boundaries[index + 1]]
            for index in rng.permutation(batch_count)
        ]

    def _plan_example(self, index: int, rng: np.random.Generator) -> PlannedExample:
        if rng.random() < self._options.splice:
            spec = self.utterances.splice_utterance(index, rng, self._options.splice_repeats)
        else:
            spec = self.utterances.get_utterance(index)
        if self._options.trim_end and rng.random() < self._options.trim_end:
            spec = spec.trim_end()
        stretch = 1 + self._options.tempo * rng.uniform(-1, 1)
        return PlannedExample(spec, max(1, round(spec.frame_count * stretch)))

    def _find_boundaries(self, examples: list[PlannedExample], batch_count: int) -> list[int]:
        """Return the `batch_count` + 1 indices that cut sorted `examples` into nonempty batches."""
        batch_indices = np.arange(batch_count + 1)
        if not self._balances_duration:
            return list(batch_indices * int(self._mean_batch_size))
        counts = np.array([example.frame_count for example in examples])
        midpoints = counts.cumsum() - counts / 2
        boundaries = np.searchsorted(midpoints, batch_indices * counts.sum() / batch_count)
        surplus = np.maximum.accumulate(boundaries - batch_indices)
        return list(np.minimum(surplus, len(examples) - batch_count) + batch_indices)
