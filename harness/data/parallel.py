"""An ordered thread-pool map with progress logging, for the stages of corpus preparation."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

PENDING_ITEMS_PER_THREAD = 4
PROGRESS_INTERVAL_SECONDS = 10.0


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed on all available cores.

    `function` must release the GIL for most of its work. `items` is consumed lazily, so memory
    use does not grow with its length. BLAS runs single-threaded until the iterator is exhausted.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    thread_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    pending: deque[Future[Result]] = deque()
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(thread_count) as executor:
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) >= PENDING_ITEMS_PER_THREAD * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)


def log_progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items`, and log `description` with the count out of `total` at regular intervals."""
    last_log_time = time.monotonic()
    for count, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_log_time >= PROGRESS_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info(f"{description}: {count:,} of {total:,} ({count / total:.0%})")
