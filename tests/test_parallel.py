import os
import signal
import subprocess
import sys
import time
from functools import partial
from threading import Lock

import pytest

from aqcal import InputError, parallel
from aqcal.errors import spelled
from aqcal.parallel import each, meanwhile

HERE = os.getpid()


@pytest.fixture(autouse=True)
def eager_processes(no_processes, monkeypatch):
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", 1e-6)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)


def waiting_for(mark, away, here=HERE):
    """Work that goes slowly in this process until another has taken an item, and does `away` there."""

    def work(item):
        if os.getpid() != here:
            mark.touch()
            return away(item)
        time.sleep(0 if mark.exists() else 0.05)
        return item, here

    return work


def test_long_work_moves_to_another_process_and_keeps_its_order(tmp_path):
    work = waiting_for(tmp_path / "mark", lambda item: (item, os.getpid()))
    items, processes = zip(*each(work, range(2000), portable=True), strict=True)
    assert items == tuple(range(2000))
    assert len(set(processes)) == 2


def test_work_that_is_not_portable_stays():
    assert set(each(lambda _: os.getpid(), range(50))) == {HERE}


@pytest.mark.parametrize("mishap", [lambda _: os._exit(9), lambda _: 1 / 0, lambda _: Lock()])
def test_an_item_that_is_lost_in_another_process_is_done_here(tmp_path, mishap):
    found = list(each(waiting_for(tmp_path / "mark", mishap), range(2000), portable=True))
    assert (tmp_path / "mark").exists()
    assert found == [(item, HERE) for item in range(2000)]


def test_work_that_cannot_be_pickled_is_done_here():
    assert list(each(partial(lambda lock, item: item, Lock()), range(50), portable=True)) == list(range(50))


def test_the_first_item_that_fails_gives_the_error():
    def work(item):
        if item >= 30:
            raise InputError(f"Item {item}.")
        return item

    with pytest.raises(InputError, match="Item 30"):
        list(each(work, range(60), portable=True))


def test_work_done_meanwhile_spells_options_as_its_caller_does():
    with meanwhile(lambda name: (spelled(name), os.getpid()), "silent_after", seconds=10, label="Waiting") as answer:
        option, process = answer()
    assert option == "--silent-after"
    assert process != HERE


def test_short_work_starts_no_process():
    with meanwhile(lambda _: os.getpid(), None, seconds=0, label="Waiting") as answer:
        assert answer() == HERE


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_a_process_ends_when_its_parent_is_killed():
    program = """
import os, time
from aqcal.parallel import meanwhile
import loky
loky.cpu_count = lambda: 2
with meanwhile(lambda _: (print(os.getpid(), flush=True), time.sleep(600)), None, 600, "Waiting") as answer:
    answer()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.send_signal(signal.SIGKILL)
        assert parent.communicate(timeout=60)[0] == b""  # the pipe closes only when all who hold it have ended


def test_items_drawn_ahead_keep_their_order_and_an_error_comes_in_its_turn():
    quotients = parallel.ahead(6 // divisor for divisor in (7, 2, 1, 0))
    assert [next(quotients) for _ in range(3)] == [0, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(quotients)
