"""The training loop. It keeps the budget's accounts, and can be killed and resumed at any time."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.data.batches import Batch, BatchDataset, load_batches
from harness.data.sampler import BatchSampler
from harness.errors import InputError
from harness.recognizer.model import Recognizer
from harness.training.budget import Budget, BudgetUsage
from harness.training.checkpoint import read_checkpoint, write_checkpoint
from harness.training.optimizer import ScheduledOptimizer
from harness.training.options import TrainingOptions
from harness.training.step import accumulate_gradients, choose_dtype, filter_alignable

logger = logging.getLogger(__name__)

REPORT_INTERVAL_SECONDS = 1.0
DIVERGENCE_CHECK_STEPS = 50
GPU_WORKERS = 2


class DivergenceError(InputError):
    """The loss or its gradient is NaN or infinite."""


class DevResult(NamedTuple):
    """`error` chooses the checkpoint, and `metrics` go into the learning curve."""

    error: float
    metrics: dict[str, float]


@dataclass
class TrainerState:
    """Everything about a run but its tensors. `training.json` stores these fields."""

    spent: BudgetUsage = field(default_factory=BudgetUsage)
    curve: list[dict[str, float]] = field(default_factory=list)
    started: float = field(default_factory=time.time)
    resumes: int = 0
    unaligned_examples: int = 0
    evaluation_seconds: float = 0.0
    best_error: float = math.inf
    chosen_step: int = 0


@dataclass
class RunningMeans:
    """Means of scalars that stay on the device until they are read."""

    totals: dict[str, Tensor] = field(default_factory=dict)
    count: int = 0

    def add_values(self, values: dict[str, Tensor]) -> None:
        self.count += 1
        for name, value in values.items():
            self.totals[name] = value + self.totals.get(name, 0.0)

    def compute_means(self) -> dict[str, float]:
        return {name: float(total) / self.count for name, total in self.totals.items()}


class Trainer:
    """Trains `model` on the batches of `dataset` and `sampler` until `budget` is spent.

    `evaluate_dev` is called `options.dev_checks` times, outside the budget.
    """

    def __init__(
        self,
        model: Recognizer,
        dataset: BatchDataset,
        sampler: BatchSampler,
        budget: Budget,
        options: TrainingOptions,
        evaluate_dev: Callable[[Recognizer], DevResult],
    ) -> None:
        self.model = model
        self.dataset = dataset
        self.sampler = sampler
        self.budget = budget
        self.options = options
        self.dtype = choose_dtype(options.precision, model.device)
        self.optimizer = ScheduledOptimizer(model, options, self.dtype)
        self.state = TrainerState()
        self._evaluate_dev = evaluate_dev
        self._batches: Iterator[Batch] | None = None
        self._best_weights: dict[str, Tensor] = {}
        self._means = RunningMeans()  # since the last dev check
        self._learning_rate = 0.0

    @property
    def progress(self) -> float:
        return self.budget.compute_progress(self.state.spent)

    def run(self, checkpoint_path: Path, report: Callable[["Trainer"], None]) -> TrainerState:
        """Spend the budget, and leave the model with the weights that were best on dev.

        Args:
            checkpoint_path: Where to save, and to resume from.
            report: Called about once a second.
        """
        if checkpoint := read_checkpoint(checkpoint_path):
            self._restore_checkpoint(checkpoint)
            self._save_checkpoint(checkpoint_path)  # counts this resume even if it dies early
        else:
            start_time = time.perf_counter()
            texts = self.sampler.utterances.texts
            self.model.family.pretrain_on_text(lambda: list(map(self.model.tokens.encode, texts)))
            self.state.spent.seconds += time.perf_counter() - start_time
        self.compile_kernels()
        saved_time = time.monotonic()
        reported_time = saved_time
        check_count = self.options.dev_checks
        while self.progress < 1 or not self.state.spent.steps:
            checks_before = int(self.progress * check_count)
            self.step()
            is_check = self.progress == 1 or int(self.progress * check_count) > checks_before
            if is_check:
                self._check_dev()
            # Saving after each check means that a reported curve is never retracted.
            if is_check or time.monotonic() - saved_time >= self.options.checkpoint_seconds:
                self._save_checkpoint(checkpoint_path)
                saved_time = time.monotonic()
            if time.monotonic() - reported_time >= REPORT_INTERVAL_SECONDS:
                report(self)
                reported_time = time.monotonic()
        self._batches = None  # stops the workers
        self.model.load_state_dict(self._best_weights or self.model.state_dict())
        self.model.eval()
        return self.state

    def step(self) -> None:
        """Train on the next batch, and charge it to the budget."""
        start_time = time.perf_counter()
        spent = self.state.spent
        progress = self.progress
        batch = next(self._start_loader() if self._batches is None else self._batches)
        self.state.unaligned_examples += len(batch.lengths)
        if (alignable := filter_alignable(self.model, batch)) is not None:
            self.state.unaligned_examples -= len(alignable.lengths)
            terms = self._accumulate_gradients(alignable, progress)
            values = {f"loss/{name}": term for name, term in terms.items()}
            self._means.add_values(values | {"gradient_norm": self.optimizer.step(progress)})
        self._learning_rate = self.optimizer.compute_learning_rate(progress)
        spent.steps += 1
        spent.epochs = spent.steps / self.sampler.batches_per_epoch
        spent.audio_hours += int(batch.lengths.sum()) * self.model.front_end.frame_ms / 3_600_000
        # Reading the means waits for a GPU, so that its queued work is charged too.
        is_timed = self.budget.seconds is not None or self.progress == 1
        if is_timed or spent.steps % DIVERGENCE_CHECK_STEPS == 0:
            self.compute_training_metrics()
        spent.seconds += time.perf_counter() - start_time

    def compile_kernels(self) -> None:
        """Run two examples outside the budget, and leave no trace in the model."""
        device = self.model.train().device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            batch = next(load_batches(self.dataset, self.sampler, self.state.spent.steps))
            if (alignable := filter_alignable(self.model, batch)) is not None:
                buffers = [buffer.clone() for buffer in self.model.buffers()]
                pair = alignable.select_rows(np.arange(len(alignable.lengths))[:2])
                accumulate_gradients(self.model, pair, self.progress, self.dtype)
                self.model.zero_grad()
                for buffer, original in zip(self.model.buffers(), buffers, strict=True):
                    buffer.copy_(original)

    def compute_training_metrics(self) -> dict[str, float]:
        """Return `loss`, its terms and the gradient norm, as means since the last dev check.

        Raises:
            DivergenceError: If one of them is not finite.
        """
        means = self._means.compute_means()
        if not all(map(math.isfinite, means.values())):
            raise DivergenceError(
                f"The loss became NaN or infinite by step {self.state.spent.steps}. "
                "Lower training.learning_rate."
            )
        loss = sum(value for name, value in means.items() if name.startswith("loss/"))
        return {"loss": loss, "learning_rate": self._learning_rate, **means}

    def _accumulate_gradients(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return accumulate_gradients(self.model, batch, progress, self.dtype)

    def _start_loader(self) -> Iterator[Batch]:
        is_cuda = self.model.device.type == "cuda"
        worker_count = self.options.workers
        worker_count = GPU_WORKERS * is_cuda if worker_count is None else worker_count
        self._batches = load_batches(
            self.dataset, self.sampler, self.state.spent.steps, worker_count, pin_memory=is_cuda
        )
        return self._batches

    def _check_dev(self) -> None:
        training_metrics = self.compute_training_metrics()
        self._means = RunningMeans()
        start_time = time.perf_counter()
        state = self.state
        error, dev_metrics = self._evaluate_dev(self.model.eval())
        self.model.train()
        point = {**asdict(state.spent), **training_metrics, **dev_metrics}
        state.curve.append(point | {"time": time.time()})
        logger.info(", ".join(f"{name} {value:.5g}" for name, value in point.items()))
        if error <= state.best_error:
            state.best_error = error
            state.chosen_step = state.spent.steps
            weights = self.model.state_dict()
            self._best_weights = {name: tensor.clone() for name, tensor in weights.items()}
        state.evaluation_seconds += time.perf_counter() - start_time

    def _save_checkpoint(self, path: Path) -> None:
        self.compute_training_metrics()  # never overwrite a checkpoint with diverged weights
        device = self.model.device
        checkpoint = {
            "state": asdict(self.state),
            "weights": self.model.state_dict(),
            "best_weights": self._best_weights,
            "optimizer": self.optimizer.state_dict(),
            "means": vars(self._means),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }
        write_checkpoint(path, checkpoint)

    def _restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["state"]
        self.state = TrainerState(**stored | {"spent": BudgetUsage(**stored["spent"])})
        self.state.resumes += 1
        logger.info("Resuming at step %d", self.state.spent.steps)
        self.model.load_state_dict(checkpoint["weights"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        self._best_weights = checkpoint["best_weights"]
        self._means = RunningMeans(**checkpoint["means"])
        torch.set_rng_state(checkpoint["random"])
        if self.model.device.type == "cuda" and checkpoint["cuda_random"] is not None:
            torch.cuda.set_rng_state(checkpoint["cuda_random"], self.model.device)
