"""Independent pieces of work, spread over threads, other processes or a cluster."""

import gc
import math
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import islice
from threading import Thread, local
from typing import Any, TypeVar

from aqcal.errors import InputError, Remedy, current_spelling, spelled, spelling_options
from aqcal.progress import track

Item = TypeVar("Item")
Answer = TypeVar("Answer")

PATIENCE = 15
"""Seconds to wait for a scheduler to answer, and for its first worker."""
WORTH_A_PROCESS = 1.5
"""Seconds of work that repay the start of one more process."""
_MOST_PROCESSES = 15  # each takes over 100 MB, and this one could not keep more of them busy
_TRIAL, _QUICK = 8, 0.02  # items for each core that show a pace, and the seconds under which an item is quick
_LONGEST_IDLE = 300  # seconds; on Windows, this is what ends a process whose parent was killed
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1")

_thread = local()
_client: ContextVar[Any] = ContextVar("client", default=None)
_is_algebra_plain = False


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(
    work: Callable[[Item], Answer],
    items: Iterable[Item],
    label: str = "",
    *,
    total: int | None = None,
    portable: bool = False,
) -> Iterator[Answer]:
    """Yield ``work(item)`` for every item, in order, using every core.

    Items are drawn only a little ahead of the answers, so a long stream stays small in memory. Work that
    calls `each` again runs that part on its own thread, so the cores are never oversubscribed. With a label,
    progress is reported. A stream's `total` says how many items to expect.

    Work is `portable` if it reads no file and changes nothing outside itself. Under `on_cluster`, such work runs on
    the cluster. Otherwise it moves from threads to processes if it proves long: threads that work on short arrays
    mostly wait for one another.
    """
    total = len(items) if isinstance(items, Sized) else total
    if getattr(_thread, "is_worker", False):
        answers: Iterator[Answer] = map(work, items)
    elif portable and _client.get() is not None:
        answers = _on_the_cluster(_client.get(), work, items)
    elif total == 1 or cores() == 1:
        answers = map(work, items)
    else:
        answers = _the_quickest_way(work, iter(items), total, portable) if total else _on_threads(work, items)
    return _with_plain_algebra(track(answers, label, total) if label else answers)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None. While one is in use, another thread draws the next."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@contextmanager
def meanwhile(work: Callable[[Item], Answer], item: Item, seconds: float, label: str) -> Iterator[Callable[[], Answer]]:
    """Start work of about so many seconds in another process, and give a function that waits for its answer.

    If that is too little for a process, or fails there, the function does the work. So it must be safe to repeat.
    """
    with _Processes(min(1, _worthwhile_processes(seconds))) as processes:
        future = processes.submit(work, item)

        def answer() -> Answer:
            if not future.done():
                list(track(map(Future.exception, [future]), label, 1))
            return processes.answer(future, work, item)

        yield answer


def tune_own_process() -> None:
    """In a process that only aqcal uses: start no threads for small matrices, and spend less on managing memory."""
    global _is_algebra_plain
    gc.set_threshold(1_000_000)  # imports and models make many objects, and all stay
    bytes(31 << 20)  # once it has freed so large a block, glibc keeps smaller ones for the next array
    _is_algebra_plain = "numpy" not in sys.modules and os.environ.setdefault("OPENBLAS_NUM_THREADS", "1") == "1"


def _with_plain_algebra(answers: Iterator[Answer]) -> Iterator[Answer]:
    """Hold linear algebra to one thread. Its own threads fight over small matrices, and change the last digits."""
    is_held = _is_algebra_plain or getattr(_thread, "is_worker", False)
    with nullcontext() if is_held else _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield from answers


@cache
def _libraries(has_scipy: bool) -> Any:
    """The loaded libraries that have threads. Finding them is slow, and SciPy brings one more."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send the enclosed portable work to the Dask scheduler at `address`. With none, it stays on this machine."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            f"{spelled('scheduler')} needs Dask. In aqcal's folder, run: pip install '.[cluster]'."
        ) from None
    try:
        client = Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}. Start one with 'dask scheduler' and pass the address "
            "that it prints.",
            Remedy("Or leave out {} to work on this machine.", "scheduler"),
        ) from error
    token = _client.set(client)
    try:
        _require_workers(client)
        yield
    finally:
        _client.reset(token)
        client.close()


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], lead: int) -> Iterator[Any]:
    """The future of each item, with so many more already under way."""
    pending: deque[Any] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > lead:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def _on_threads(work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    pool = ThreadPoolExecutor(cores(), initializer=setattr, initargs=(_thread, "is_worker", True))
    try:
        for future in _in_order(lambda item: pool.submit(copy_context().run, work, item), items, 2 * cores()):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _the_quickest_way(
    work: Callable[[Item], Answer], items: Iterator[Item], total: int, portable: bool
) -> Iterator[Answer]:
    """Start on threads. Long work moves to processes if it can, and many quick items are tried on this thread alone."""
    trial, times, wanted, pace = _TRIAL * cores(), [time.perf_counter()], 0, math.inf

    def until_another_way_may_be_quicker() -> Iterator[Item]:
        while not wanted and pace > _QUICK and (drawn := list(islice(items, 1))):
            yield drawn.pop()

    for done, answer in enumerate(_on_threads(work, until_another_way_may_be_quicker()), 1):
        yield answer
        times.append(time.perf_counter())
        if portable and done >= cores():
            wanted = wanted or _worthwhile_processes((times[-1] - times[0]) * (total / done - 1))
        if done == 2 * trial and total >= 8 * trial:
            pace = (times[-1] - times[trial]) / trial
    if wanted:
        yield from _on_processes(work, items, wanted)
    elif pace <= _QUICK:
        yield from _alone(work, islice(items, trial))
        yield from (_alone if time.perf_counter() - times[-1] < pace * trial else _on_threads)(work, items)


def _alone(work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    return (_done_here(work, item).result() for item in items)


def _worthwhile_processes(seconds: float) -> int:
    """How many processes should help this one with so much work."""
    if seconds < WORTH_A_PROCESS or getattr(_thread, "is_worker", False):
        return 0
    from loky import cpu_count  # it knows a container's quota

    return int(min(cpu_count() - 1, _MOST_PROCESSES, seconds / WORTH_A_PROCESS))


def _on_processes(work: Callable[[Item], Answer], items: Iterable[Item], count: int) -> Iterator[Answer]:
    """While the others start or have enough to do, this process takes the next item itself."""
    pending: deque[tuple[Future[Any], Item | None, bool]] = deque()

    def oldest() -> Answer:
        future, item, is_away = pending.popleft()
        return processes.answer(future, work, item) if is_away else future.result()  # type: ignore[arg-type]

    with _Processes(count) as processes:
        loaded = [processes.submit(bool, work) for _ in range(count)]
        for item in items:
            busy = sum(not future.done() for future, *_ in pending)
            if processes.are_sound and busy < 2 * sum(future.done() for future in loaded):
                pending.append((processes.submit(work, item), item, True))
            else:
                pending.append((_done_here(work, item), None, False))
            while pending and (pending[0][0].done() or len(pending) > 6 * count):
                yield oldest()
        while pending:
            yield oldest()


def _done_here(work: Callable[[Item], Answer], item: Item) -> Future[Answer]:
    future: Future[Answer] = Future()
    was_worker, _thread.is_worker = getattr(_thread, "is_worker", False), True
    try:
        future.set_result(work(item))
    except Exception as error:  # raised in its turn, so that the first item's error is the one that is seen
        future.set_exception(error)
    finally:
        _thread.is_worker = was_worker
    return future


class _Processes:
    """Processes that end with the block. Work that fails there is done again here, where it gives its own error.

    So nothing is lost to a learner that cannot be pickled, a process that is killed, or a system that starts none.
    """

    def __init__(self, count: int) -> None:
        self.are_sound, self._pool = count > 0, None
        if count:
            from loky import ProcessPoolExecutor

            with suppress(OSError, NotImplementedError):
                self._pool = ProcessPoolExecutor(
                    count, timeout=_LONGEST_IDLE, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD
                )

    def __enter__(self) -> "_Processes":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def submit(self, work: Callable[[Item], Any], item: Item) -> Future[bytes | None]:
        if self._pool:
            with suppress(Exception):
                return self._pool.submit(_run_packed, _packed(work, item))
        (refused := Future[bytes | None]()).set_result(None)
        return refused

    def answer(self, future: Future[bytes | None], work: Callable[[Item], Answer], item: Item) -> Answer:
        if future.exception() is None and (packed := future.result()):
            return pickle.loads(packed)
        self.are_sound = False
        return work(item)


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_own_process()
    if os.name == "posix":
        Thread(target=watch, daemon=True).start()


def _packed(work: Callable[[Item], Any], item: Item) -> bytes:
    """A task as bytes, so that Dask does not take the item's tuples, lists and frames for parts of its own graph."""
    import cloudpickle

    return cloudpickle.dumps((work, item, current_spelling()))


def _run_packed(task: bytes) -> bytes:
    import cloudpickle

    _thread.is_worker = True
    work, item, spelling = pickle.loads(task)
    with spelling_options(spelling):
        return cloudpickle.dumps(work(item))


def _on_the_cluster(client: Any, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """Each task carries all that it needs, so the scheduler can run it again if its worker is lost."""
    from distributed import KilledWorker

    def submit(item: Item) -> Any:
        return client.submit(_run_packed, _packed(work, item), pure=False)

    try:
        for future in _in_order(submit, items, 2 * max(1, sum(client.nthreads().values()))):
            yield pickle.loads(_awaited(client, future))
    except KilledWorker as error:
        raise InputError(
            "One device's work stopped several workers in turn. Give each worker more memory (--memory-limit)."
        ) from error


def _awaited(client: Any, future: Any) -> bytes:
    """A task's answer, however long it takes, unless the scheduler or the last worker goes."""
    from distributed.client import FutureCancelledError

    while True:
        try:
            return future.result(timeout=PATIENCE)
        except TimeoutError:
            _require_workers(client)
        except FutureCancelledError as error:
            raise InputError("The Dask scheduler stopped before the work was done. Start it, and run again.") from error


def _require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=PATIENCE)
    except OSError as error:  # a timeout is one too
        raise InputError("The Dask scheduler has no workers. Start some with 'dask worker ADDRESS'.") from error
