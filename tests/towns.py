"""Simulated projects for the tests: a folder is filled day by day, or all at once."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import aqcal
from aqcal import simulate
from aqcal.project.store import opened

PM = "pm25 (ug/m3)"
START = datetime(2025, 3, 1, tzinfo=UTC)
LOG, SITES = "device,start,end,event,channel", "site,device,latitude,longitude,start,end,private"
COLOCATIONS = ["pm1,2025-03-01,2025-03-14,colocation,", "pm2,2025-03-01,2025-03-14,colocation,"]
FLEET = simulate.fleet(electrochemical=0, particle=3, colocation_days=14, field_days=56, step="30min")
SENSORS = pl.concat([FLEET.colocation, FLEET.field]).sort("device", "time")
PAIR = SENSORS.filter(pl.col("device") != "pm3")


def day(number):
    return START + timedelta(days=number)


def days(table, first, last):
    return table.filter(pl.col("time").is_between(day(first), day(last), closed="left"))


def start(folder, settings=""):
    """A project whose sensors wake nobody, and which writes no summaries unless the settings say so."""
    aqcal.init(folder)
    configure(folder, settings)
    return Path(folder)


def configure(folder, settings=""):
    tables = {"reading": 'timezone = "UTC"', "monitor": 'wake = "none"', "summary": 'every = "never"'}
    tables["publish"] = "website = false"
    usual = "".join(f"[{name}]\n{text}\n" for name, text in tables.items() if f"[{name}]" not in settings)
    Path(folder, "aqcal.toml").write_text(usual + settings, encoding="utf-8")


def put(folder, name, *content):
    """Write a table, or these lines."""
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content[0], pl.DataFrame):
        content[0].write_csv(path)
    else:
        path.write_text("\n".join(content) + "\n", encoding="utf-8")


def colocated(folder, until=20, settings="", sensors=PAIR):
    """Two particle units with two weeks beside the reference, and the days after that."""
    folder = start(folder, settings)
    put(folder, "sensors/first.csv", days(sensors, 0, until))
    put(folder, "references/first.csv", days(FLEET.reference, 0, 14))
    put(folder, "log/log.csv", LOG, *COLOCATIONS)
    return folder


def table(folder, **options):
    """The stored values, without what tells when and why they were stored."""
    return aqcal.Project(folder).values(**options).drop("run", "reason")


def assert_same(left, right):
    assert left.height
    assert_frame_equal(left, right, rel_tol=0, abs_tol=2e-6)


def assert_as_one_run(folder):
    """The values equal those of a new project with the same files."""
    fresh = folder.with_name(f"{folder.name}-at-once")
    shutil.rmtree(fresh, ignore_errors=True)
    shutil.copytree(folder, fresh, ignore=shutil.ignore_patterns("store", "reports"))
    aqcal.run(fresh)
    assert_same(table(folder), table(fresh))
    spans = [aqcal.Project(each).calibrations().drop("run") for each in (folder, fresh)]
    assert_frame_equal(*spans)
    assert_no_month_was_missed(folder)


def assert_no_month_was_missed(folder):
    """A run that looks at every month again finds nothing to do."""
    with opened(Path(folder)) as store:
        assert len(store.rows("DELETE FROM memory WHERE key LIKE 'marks of %' RETURNING key")) == 3
    assert aqcal.run(folder).run is None


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}
