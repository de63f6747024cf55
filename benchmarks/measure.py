"""Time and peak memory of one job in a process of its own.

Run as a script, it is that process for the Python interfaces: it loads the frames, then times the call alone.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

import psutil

INTERFACES = ("command", "polars", "pandas")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def whole_process(words, folder=None, statuses=(0,), **popen):
    """The cost of a command, and what it printed. Its memory is that of all its processes together."""
    start, totals, ended = time.perf_counter(), [], Event()
    child = psutil.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True, **popen)

    def sample():
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                totals.append(sum(process.memory_info().rss for process in (child, *child.children(recursive=True))))

    Thread(target=sample).start()
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    ended.set()
    if os.waitstatus_to_exitcode(status) not in statuses:
        raise SystemExit(f"Failed: {' '.join(map(str, words))}")
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, max([largest, *totals]) / 2**20), printed


def command_words(command, positional, options):
    """A job as a command line."""
    words = [sys.executable, "-m", "aqcal", command, *map(str, positional)]
    for name, value in options.items():
        flag = name.removesuffix("_").replace("_", "-")
        words += [f"--{flag}"] if value is True else [f"--no-{flag}"] if value is False else [f"--{flag}", str(value)]
    return words


def cost(interface, folder, command, positional, options):
    """The command's whole process, or the Python call on frames in memory, after aqcal's own import."""
    if interface == "command":
        return whole_process(command_words(command, positional, options), folder)[0]
    job = json.dumps([interface, command, positional, options])
    whole, printed = whole_process([sys.executable, Path(__file__).resolve(), job], folder)
    return whole._replace(seconds=float(printed))


def _call(interface, command, positional, options):
    import polars as pl

    import aqcal

    def argument(value):
        if not str(value).endswith(".csv"):
            return value
        frame = pl.read_csv(value, try_parse_dates=True)
        return frame.to_pandas() if interface == "pandas" else frame

    output = options.pop("output", "")
    written = {"output": output} if output and not output.endswith(".csv") else {}
    positional, options = list(map(argument, positional)), {name: argument(value) for name, value in options.items()}
    function, start = getattr(aqcal, command), time.perf_counter()
    function(*positional, **options, **written)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    _call(*json.loads(sys.argv[1]))
