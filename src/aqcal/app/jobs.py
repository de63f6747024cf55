"""Work in other processes, which wait with the libraries loaded and can be stopped at once."""

import gc
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from threading import Lock, Semaphore, Thread
from typing import Any, TypeAlias

from aqcal.app.state import Outcome
from aqcal.app.words import as_control, for_the_page
from aqcal.errors import InputError, spelling_options
from aqcal.parallel import tune_own_process
from aqcal.progress import listening

Call: TypeAlias = Callable[[], Outcome]

_LONG_JOB = 20.0
"""Seconds after which a job's process is replaced, so that its memory goes back to the system."""


def outcome_of(call: Call) -> Outcome:
    """What a call gives, or the account of its failure. Options are named by their controls."""
    with spelling_options(as_control):
        try:
            return call()
        except InputError as error:
            remedies = [remedy._replace(answers=list(map(str, remedy.answers))) for remedy in error.remedies]
            cause = for_the_page(error.cause)
            return Outcome(cause.partition(" Use “")[0] if error.doubt else cause, remedies)  # the question says how
        except Exception:  # a fault of aqcal's own
            traceback.print_exc()
            return Outcome("aqcal met an error that it did not expect. Nothing was lost. The terminal has the details.")


def _work(pipe: Connection, modules: Sequence[str]) -> None:
    """Load the libraries, then do each job that arrives, and send its progress and its outcome."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then stops this process
    tune_own_process()
    for module in modules:
        if not pipe.poll():  # a job that waits loads what it needs itself
            resolve_name(module)
    gc.freeze()
    sending = Lock()

    def send(message: Any) -> None:
        with sending:
            pipe.send(message)

    with suppress(EOFError, ConnectionError):
        while True:
            folder, scratch, call = pipe.recv()
            tempfile.tempdir = str(scratch)
            with chdir(folder), listening(lambda *step: send(step)):
                outcome = outcome_of(call)
            send(outcome)
            gc.collect()


class Worker:
    """A process that does one job at a time."""

    def __init__(self, modules: Sequence[str]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, modules), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        self.process.kill()
        self.process.join()


class Runner:
    """Lends workers, `most` at a time. One always waits with `modules` loaded. Their scratch files go in `scratch`."""

    def __init__(self, scratch: Path, modules: Sequence[str], most: int) -> None:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self.scratch, self.turns = scratch, Semaphore(most)
        self._modules, self._lock, self._is_closed = modules, Lock(), False
        self._idle, self._busy = [Worker(modules)], set[Worker]()

    def take(self) -> Worker:
        """A worker for one job."""
        with self._lock:
            if self._is_closed:
                raise EOFError
            self._idle = [worker for worker in self._idle if worker.process.is_alive()]
            self._busy.add(worker := self._idle.pop() if self._idle else Worker(self._modules))
            return worker

    def give_back(self, worker: Worker, *, is_fit: bool) -> None:
        """Keep a worker for the next job, or replace it."""
        with self._lock:
            self._busy.discard(worker)
            if self._idle or self._is_closed or not is_fit:
                worker.stop()
            if not self._idle and not self._is_closed:
                self._idle.append(worker if is_fit else Worker(self._modules))

    def close(self) -> None:
        """End every process."""
        with self._lock:
            self._is_closed = True
            for worker in (*self._idle, *self._busy):
                worker.stop()


class Job:
    """A call under way in `folder`. `outcome` is set once it has ended, unless it was cancelled."""

    def __init__(
        self, runner: Runner, folder: Path, call: Call, when_ended: Callable[[Outcome], None] = lambda _: None
    ) -> None:
        self.progress: tuple[str, int, int | None] = ("Reading", 0, None)
        self.outcome: Outcome | None = None
        self._worker: Worker | None = None
        self._is_cancelled, self._lock = False, Lock()
        self._follower = Thread(target=self._follow, args=(runner, folder, call, when_ended), daemon=True)
        self._follower.start()

    def _follow(self, runner: Runner, folder: Path, call: Call, when_ended: Callable[[Outcome], None]) -> None:
        outcome, is_fit = Outcome("The work stopped early, perhaps for lack of memory. Try fewer files."), False
        with runner.turns:
            with suppress(EOFError, OSError):
                with self._lock:
                    if self._is_cancelled:
                        return
                    self._worker = worker = runner.take()
                began = time.monotonic()
                worker.pipe.send((folder, runner.scratch, call))
                while not isinstance(message := worker.pipe.recv(), Outcome):
                    self.progress = message
                outcome, is_fit = message, time.monotonic() - began < _LONG_JOB
            with self._lock:
                used, self._worker = self._worker, None
            if used:
                runner.give_back(used, is_fit=is_fit and not self._is_cancelled)
        if not self._is_cancelled:
            when_ended(outcome)
            self.outcome = outcome

    def cancel(self) -> None:
        """Stop the work, if it is still under way."""
        with self._lock:
            self._is_cancelled = True
            if self._worker:
                self._worker.stop()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the job has ended, after waiting at most so long for it."""
        self._follower.join(seconds)
        return not self._follower.is_alive()
