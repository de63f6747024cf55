"""The command line: it parses, calls a workflow and prints."""

import atexit
import os
import signal
import sys
from collections.abc import Sequence
from inspect import signature
from typing import Any

from aqcal.cli.commands import workflow_of
from aqcal.cli.parser import parsed
from aqcal.cli.terminal import progress_shown, show
from aqcal.errors import InputError, as_flag, spelling_options
from aqcal.parallel import tune_own_process


def _leave(number: int, _frame: object) -> None:
    """End as after Ctrl-C, so that scratch files are removed. A second signal must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(128 + number)


def _end_at_once(status: list[int]) -> None:
    """After a command that ran to its end, leave it to the system to free every module and table."""
    if status:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status[0])


def run() -> int:
    """The ``aqcal`` program: `main`, in a process that is tuned for it."""
    tune_own_process()
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), _leave)
    status: list[int] = []
    atexit.register(_end_at_once, status)  # the first to be registered runs last
    status.append(main())
    return status[0]


@spelling_options(as_flag)
def main(words: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0 if done, 1 if a requested check failed, 2 if the input cannot be used."""
    try:
        return _done(*parsed(sys.argv[1:] if words is None else words))
    except KeyboardInterrupt:
        return 130
    except InputError as error:
        print(f"aqcal: {error}", file=sys.stderr)
        return 2
    except SystemExit as stop:
        if stop.code:
            raise
        return 0  # the help was shown


def _done(command: str, given: dict[str, Any]) -> int:
    from aqcal.files import STANDARD_OUTPUT, require_own_folder

    workflow = workflow_of(command)
    if "output" in given and "report" in signature(workflow).parameters:  # refuse before the work, not after it
        require_own_folder(given["output"], command)
    with progress_shown():
        result = workflow(**given)
    if result is not None:
        show(result, sys.stderr if given.get("output") == STANDARD_OUTPUT else sys.stdout)
    return 0 if getattr(result, "passed", True) else 1
