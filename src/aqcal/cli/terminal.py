"""What the command prints: progress while it works, and a short table when it is done."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from aqcal.progress import listening


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show progress bars, if a person is watching."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def update(label: str, done: int, total: int | None) -> None:
            if label not in tasks:
                tasks[label] = bars.add_task(label, total=total)
            bars.update(tasks[label], completed=done, total=total, visible=done != total)

        with listening(update):
            yield


def show(result: Any, stream: TextIO) -> None:
    """Print a workflow's result."""
    from aqcal.files import while_it_is_read

    encoding = stream.encoding or "utf-8"
    with while_it_is_read(stream):
        print(str(result).encode(encoding, "replace").decode(encoding), file=stream)
