"""Data-parallel training of one trial by several processes on one machine."""

import logging
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from harness.data.batches import Batch
from harness.training.loop import Trainer
from harness.training.step import backpropagate_loss, split_batch

logger = logging.getLogger(__name__)

COLLECTIVE_TIMEOUT = timedelta(days=1)  # the other ranks wait while rank 0 decodes dev


class DistributedTrainer(Trainer):
    """Every rank loads the same batch and computes the gradient of every n-th example of it.

    Rank 0 alone decodes dev and writes checkpoints, and its clock is the budget's.
    """

    _parallel_model: DistributedDataParallel | None = None

    def _accumulate_gradients(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        if self._parallel_model is None:
            self._parallel_model = DistributedDataParallel(self.model)
        rank = distributed.get_rank()
        rank_count = distributed.get_world_size()
        # Seeding each step gives every rank its own dropout masks, with no state to checkpoint.
        seeds = np.random.SeedSequence([self.sampler.seed, self.state.spent.steps, rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        rows = np.arange(len(batch.lengths))[rank::rank_count]
        divisor = int(batch.label_counts.sum()) / rank_count  # DDP averages over the ranks
        if not len(rows):  # the rank must still take part in the reduction
            rows = np.array([0])
            divisor = np.inf
        *leading, last = split_batch(self.model, batch.select_rows(rows))
        totals: dict[str, Tensor] = {}
        for micro_batch in (*leading, last):
            with nullcontext() if micro_batch is last else self._parallel_model.no_sync():
                terms = self._parallel_model(micro_batch, progress, self.dtype)
                backpropagate_loss(terms, divisor, totals)
        stacked = torch.stack(list(totals.values())) / rank_count
        distributed.all_reduce(stacked)
        return dict(zip(totals, stacked, strict=True))

    def step(self) -> None:
        super().step()
        if self.budget.seconds is not None:  # all ranks must stop after the same step
            spent = self.state.spent
            seconds = torch.tensor(spent.seconds, dtype=torch.float64, device=self.model.device)
            distributed.broadcast(seconds, 0)
            spent.seconds = float(seconds)

    def _check_dev(self) -> None:
        if distributed.get_rank() == 0:
            super()._check_dev()

    def _save_checkpoint(self, path: Path) -> None:
        if distributed.get_rank() == 0:
            super()._save_checkpoint(path)


@contextmanager
def start_ranks(
    rank_count: int, device: torch.device, train_replica: Callable[[torch.device], object]
) -> Iterator[None]:
    """Make this process rank 0 of a new process group, for the duration of the context.

    Args:
        rank_count: The size of the group. With 1, no group is made.
        device: The device of rank 0. On GPUs, the other ranks take the following indices.
        train_replica: What each other rank runs, given its device. It must be picklable.
    """
    if rank_count == 1:
        yield
        return
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory:
        store = Path(directory, "store")
        arguments = (rank_count, device, store, torch.get_num_threads(), train_replica)
        processes: list[BaseProcess] = [
            context.Process(target=_run_rank, args=(rank, *arguments))
            for rank in range(1, rank_count)
        ]
        is_stopping = threading.Event()
        try:
            for process in processes:
                process.start()
            threading.Thread(
                target=_exit_on_failure, args=(processes, is_stopping), daemon=True
            ).start()
            _join_group(0, rank_count, device, store)
            yield
            distributed.barrier()
            distributed.destroy_process_group()
        finally:
            is_stopping.set()
            for process in processes:
                process.kill()
                process.join()


def _join_group(rank: int, rank_count: int, device: torch.device, store: Path) -> torch.device:
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + rank)
        torch.cuda.set_device(device)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # the ranks are on one machine
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store.as_uri(), COLLECTIVE_TIMEOUT, rank_count, rank)
    return device


def _run_rank(
    rank: int,
    rank_count: int,
    device: torch.device,
    store: Path,
    thread_count: int,
    train_replica: Callable[[torch.device], object],
) -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)
    train_replica(_join_group(rank, rank_count, device, store))
    distributed.barrier()
    distributed.destroy_process_group()


def _exit_on_failure(processes: list[BaseProcess], is_stopping: threading.Event) -> None:
    """Rank 0 would otherwise wait for a dead rank until the collective times out."""
    wait([process.sentinel for process in processes])
    if not is_stopping.wait(timeout=10):  # rank 0 may be raising the same error, or finishing
        logger.error("A training process has died.")
        os._exit(1)


def exit_with_parent() -> None:
    """Block until the parent process has ended, then end this one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
