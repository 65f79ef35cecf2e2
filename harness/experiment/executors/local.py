"""Run each job in its own process on this machine, so that a crash fails only that job."""

import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import torch

from harness.errors import InputError
from harness.experiment.executors.worker import run_job
from harness.experiment.planning.trial import Job
from harness.experiment.trial_files import LOG_FILE
from harness.nets.devices import prepare_device
from harness.training.distributed import exit_with_parent


@dataclass
class _Worker:
    job: Job
    device: str
    process: BaseProcess
    error_receiver: Connection


def assign_devices(
    device_type: str, job_count: int | None, thread_count: int, rank_count: int = 1
) -> list[str]:
    """Return a device for each concurrent job. Its other ranks take the following GPUs.

    Args:
        device_type: "cpu" or "cuda".
        job_count: The number of concurrent jobs, or None to use every core or GPU.
        thread_count: The CPU threads of one rank.
        rank_count: The training processes of one job.
    """
    if device_type == "cpu":
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return ["cpu"] * (job_count or max(1, cores // (thread_count * rank_count)))
    prepare_device(torch.device(device_type))
    gpu_count = torch.cuda.device_count()
    if not (group_count := gpu_count // rank_count):
        raise InputError(f"training.ranks is {rank_count}, but torch sees {gpu_count} GPUs.")
    return [f"cuda:{index % group_count * rank_count}" for index in range(job_count or group_count)]


class LocalExecutor:
    """An Executor that runs one job at a time on each of `devices`."""

    is_local = True

    def __init__(self, devices: list[str]) -> None:
        self._free_devices = list(devices)
        self._queue: list[Job] = []
        self._workers: list[_Worker] = []
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["harness.experiment.executors.preload"])

    def submit(self, jobs: list[Job]) -> None:
        self._queue += jobs

    def poll(self, timeout: float) -> list[tuple[Job, str | None]]:
        while self._free_devices and self._queue:
            self._start_worker(self._queue.pop(0), self._free_devices.pop(0))
        sentinels = wait([worker.process.sentinel for worker in self._workers], timeout)
        exited = [worker for worker in self._workers if worker.process.sentinel in sentinels]
        return [self._reap_worker(worker) for worker in exited]

    def close(self) -> None:
        """Kill the workers, which is safe because they write every file atomically."""
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def _start_worker(self, job: Job, device: str) -> None:
        receiver, sender = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_run_worker, args=(job, device, sender))
        with _hide_main_module():
            _start_fork_server()
            process.start()
        sender.close()
        self._workers.append(_Worker(job, device, process, receiver))

    def _reap_worker(self, worker: _Worker) -> tuple[Job, str | None]:
        worker.process.join()
        self._workers.remove(worker)
        self._free_devices.append(worker.device)
        with worker.error_receiver:
            try:
                return worker.job, worker.error_receiver.recv()
            except EOFError:
                return worker.job, _format_exit_code(worker.process.exitcode)


def _start_fork_server() -> None:
    """The server inherits a blocked SIGINT, so that Ctrl-C during its imports prints nothing."""
    resource_tracker.ensure_running()  # first, because it unblocks the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _format_exit_code(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return (
            "Its process was killed, most likely for lack of memory. Lower --jobs or "
            "training.batch_size."
        )
    return f"Its process exited with status {exit_code}. The same command resumes it."


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Otherwise multiprocessing runs the user's script again in every worker."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _run_worker(job: Job, device: str, error_sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the coordinator handles it, and kills workers
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with suppress(OSError):  # `run_job` reports a full disk
        job.directory.mkdir(parents=True, exist_ok=True)
        log = os.open(job.directory / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
    error_sender.send(run_job(job, device))
