"""A kill at any moment, a full disk or a second run loses nothing, and the exit status says whom to wake."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from towns import LOG, PAIR, assert_same, colocated, configure, contents, days, put, start, table

import aqcal
from aqcal.cli import main
from aqcal.project import fieldwork, reports, store

SETTINGS = '[calibration]\nmodel = "linear"\n'


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A project before a night that adds, revises, refits and withdraws in two months, and the same after it."""
    before = colocated(tmp_path_factory.mktemp("night") / "before", until=34, settings=SETTINGS)
    aqcal.run(before)
    put(
        before,
        "sensors/first.csv",
        days(PAIR, 0, 33).with_columns(pl.col("pm25_a (ug/m3)") + (pl.col("device") == "pm1")),
    )
    put(before, "sensors/new.csv", days(PAIR, 34, 36))
    put(before, "log/more.csv", LOG, "pm2,2025-03-20,2025-03-21,exclude,")
    put(before, "checks/checks.csv", "start,end,device,pm25", "2025-03-25,2025-04-02,pm2,15")
    after = shutil.copytree(before, before.with_name("after"))
    aqcal.run(after)
    return before, after


def assert_recovers(folder, night):
    before, after = night
    assert_same(table(folder, as_of=1), table(before))  # even before the next run
    assert aqcal.run(folder).passed
    assert_same(table(folder), table(after))
    assert_same(table(folder, as_of=1), table(before))
    kept = ["time", "device", "value", "run", "replaced_because"]
    assert_same(*(aqcal.Project(each).revisions().select(kept) for each in (folder, after)))
    assert aqcal.Project(folder).runs()["finished"][-1] is not None
    assert sorted(path.name for path in (folder / "store").iterdir()) == sorted(
        path.name for path in (after / "store").iterdir()
    )


class Watched(sqlite3.Connection):
    """Calls `step` just before and just after each commit."""

    step = staticmethod(lambda: None)

    def commit(self):
        if self.in_transaction:
            self.step()
            super().commit()
            self.step()


def run_with_steps(folder, step, monkeypatch):
    """Run, with a call at each moment at which something becomes permanent."""

    def around(call):
        def stepped(*given):
            step()
            call(*given)
            step()

        return stepped

    with monkeypatch.context() as patch:
        patch.setattr(Watched, "step", staticmethod(step))
        patch.setattr(store, "_connection", lambda path: sqlite3.connect(path, factory=Watched))
        patch.setattr(Path, "replace", around(Path.replace))
        patch.setattr(shutil, "move", around(shutil.move))
        aqcal.run(folder)


def test_a_kill_at_any_step_loses_nothing(night, tmp_path, monkeypatch):
    """A copy of the folder, taken in the middle of a run, is what a kill at that moment leaves behind."""
    folder, states = shutil.copytree(night[0], tmp_path / "running"), {}

    def copy():
        files = {path: data for path, (data, _) in contents(folder / "store").items() if "scratch-" not in str(path)}
        key = tuple(sorted(files.items())), (folder / "reports/health").exists()
        if key not in states:
            states[key] = shutil.copytree(folder, tmp_path / str(len(states)))

    run_with_steps(folder, copy, monkeypatch)
    assert len(states) > 25
    for killed in states.values():
        assert_recovers(killed, night)
        assert (killed / "reports/health/report.html").exists()


def command(folder, preamble=""):
    code = f"{preamble}\nimport sys, aqcal.cli\nsys.exit(aqcal.cli.main(['run', sys.argv[1]]))"
    return subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True)


def test_a_process_that_dies_between_two_files_frees_the_lock_and_loses_nothing(night, tmp_path):
    folder = shutil.copytree(night[0], tmp_path / "p")
    die = (
        "import os, pathlib\nmove = pathlib.Path.replace\n"
        "pathlib.Path.replace = lambda old, new: os._exit(9) if new.parent.name == 'values' else move(old, new)"
    )
    assert command(folder, die).returncode == 9
    assert aqcal.Project(folder).runs()["finished"].is_null().to_list() == [False, True]
    assert_recovers(folder, night)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_catalogue_that_cannot_grow_loses_nothing(night, tmp_path):
    folder = shutil.copytree(night[0], tmp_path / "p")
    size = (folder / "store/catalogue.sqlite").stat().st_size
    limit = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    done = command(folder, limit)
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert_recovers(folder, night)


@pytest.mark.parametrize("files", range(5))
def test_a_disk_that_fills_at_any_file_loses_nothing(night, tmp_path, monkeypatch, files):
    folder, synced = shutil.copytree(night[0], tmp_path / "p"), itertools.count()

    def sync(_):
        if next(synced) >= files:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(aqcal.InputError, match="No space left"):
        patch.setattr(os, "fsync", sync)
        aqcal.run(folder)
    assert_recovers(folder, night)


def test_a_second_run_is_refused_while_the_first_goes_on_and_readers_are_not(night, tmp_path, monkeypatch):
    folder, seen = shutil.copytree(night[0], tmp_path / "p"), []

    def meddle(*_):
        seen.extend([command(folder), table(folder, as_of=1)])

    monkeypatch.setattr(reports, "_monitored", meddle)
    aqcal.run(folder)
    assert seen[0].returncode == 2 and "Another run" in seen[0].stderr
    assert_same(seen[1], table(night[0]))
    assert_same(table(folder), table(night[1]))


def test_an_alarm_wakes_once_unless_the_settings_say_otherwise(tmp_path, capsys):
    folder = colocated(tmp_path, settings=f"[monitor]\n{SETTINGS}")
    assert main(["run", str(folder)]) == 0
    put(folder, "sensors/one.csv", days(PAIR, 20, 24).filter(device="pm1"))
    assert [main(["run", str(folder)]) for _ in range(2)] == [1, 0]
    assert "Problem: A new alarm for pm2" in capsys.readouterr().out
    configure(folder, f'[monitor]\nwake = "any"\n{SETTINGS}')
    assert main(["run", str(folder)]) == 1
    put(folder, "sites/sites.csv", "device,latitude,longitude,end", "pm2,52,4,2025-03-20")  # it was taken down
    assert main(["run", str(folder)]) == 0
    alarms = aqcal.Project(folder).alarms()
    assert alarms.select("device", "test", "run", "cleared_by").rows() == [("pm2", "silent", 2, 3)]


def test_a_live_network_whose_readings_all_stop_wakes_someone(tmp_path, monkeypatch):
    folder = start(tmp_path, '[monitor]\n[calibration]\nothers = "barkjohn2021"\n')
    put(folder, "sensors/a.csv", days(PAIR, 0, 3))
    outcomes = []
    for today in ("2025-03-04T03", "2025-03-05T03", "2025-03-06T03"):
        for module in (fieldwork, reports):
            monkeypatch.setattr(module, "now", lambda today=today: np.datetime64(today, "us"))
        outcomes.append(aqcal.run(folder).problems)
    assert outcomes == [[], [], ["No sensor has a reading after 2025-03-03T23:30Z. Check the downloads."]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("catalogue.sqlite", b"not a database" * 99, "damaged"),
        ("catalogue.sqlite", b"", "missing or empty"),
        ("values/2025-03.parquet", b"PAR1", "2025-03.parquet is damaged"),
    ],
    ids=["damaged", "emptied", "values"],
)
def test_a_damaged_store_is_named_and_its_values_are_left_alone(night, tmp_path, name, content, message):
    folder = shutil.copytree(night[0], tmp_path / "p")
    (folder / "store" / name).write_bytes(content)
    before = contents(folder / "store/values")
    with pytest.raises(aqcal.InputError, match=message):
        aqcal.run(folder)
    assert contents(folder / "store/values") == before
