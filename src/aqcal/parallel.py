"""Independent pieces of work, spread over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from threading import local
from typing import TypeVar

from aqcal.progress import track

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_thread = local()


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(work: Callable[[Item], Answer], items: Iterable[Item], label: str = "") -> Iterator[Answer]:
    """Yield ``work(item)`` for every item, in order, using every core.

    Items are drawn only a little ahead of the answers, so a long stream stays small in memory. Work that
    calls `each` again runs that part on its own thread, so the cores are never oversubscribed. With a label,
    progress is reported.
    """
    total = len(items) if isinstance(items, Sized) else None
    alone = total == 1 or cores() == 1 or getattr(_thread, "is_worker", False)
    answers = map(work, items) if alone else _on_threads(work, items)
    return track(answers, label, total) if label else answers


def _on_threads(work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    pool = ThreadPoolExecutor(cores(), initializer=setattr, initargs=(_thread, "is_worker", True))
    pending: deque[Future[Answer]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > 2 * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
