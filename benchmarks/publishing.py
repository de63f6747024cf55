"""What publishing adds to a night's run, on a simulated network: python benchmarks/publishing.py [SENSORS DAYS...]"""

import importlib
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl

import aqcal
from aqcal import parallel

LAST_NIGHT = datetime(2025, 12, 31, tzinfo=UTC)  # the month's file is then at its largest
SETTINGS = """
[reading]
timezone = "Europe/Amsterdam"
[calibration]
others = "barkjohn2021"
[monitor]
days = 14
[summary]
every = "never"
[publish]
"""


def readings(sensors, start, end):
    random = np.random.default_rng(start.toordinal())
    times = pl.datetime_range(start, end, "1h", closed="left", eager=True).to_frame("time")
    rows = pl.DataFrame({"device": [f"unit{number}" for number in range(sensors)]}).join(times, how="cross")
    columns = {
        "pm25 (ug/m3)": random.lognormal(2.5, 0.4, rows.height),
        "humidity (%)": random.uniform(40, 80, rows.height),
    }
    return rows.with_columns(pl.Series(name, values.round(1)) for name, values in columns.items())


def nightly_seconds(folder, sensors, days, publish=""):
    """The CPU time of the publishing step in the run that adds the last day."""
    module, spent = importlib.import_module("aqcal.project.run"), []
    published = module.published

    def timed(*given):
        began = time.process_time()
        remarks = published(*given)
        assert not remarks.problems, remarks.problems
        spent.append(time.process_time() - began)
        return remarks

    aqcal.init(folder)
    (folder / "aqcal.toml").write_text(SETTINGS + publish)
    random = np.random.default_rng(0)
    places = {"latitude": random.normal(52.4, 0.1, sensors), "longitude": random.normal(4.9, 0.15, sensors)}
    pl.DataFrame({"device": [f"unit{number}" for number in range(sensors)], **places}).write_csv(
        folder / "sites/sites.csv"
    )
    with (
        patch.object(module, "published", timed),
        patch.object(parallel, "WORTH_A_PROCESS", float("inf")),  # another process would not be timed
    ):
        for start, end in ((LAST_NIGHT - timedelta(days), LAST_NIGHT), (LAST_NIGHT, LAST_NIGHT + timedelta(1))):
            readings(sensors, start, end).write_parquet(folder / f"sensors/{start:%F}.parquet")
            aqcal.run(folder)
    return spent[-1]


if __name__ == "__main__":
    sensors, *spans = map(int, sys.argv[1:] or (500, 60, 730))
    for days in spans:
        for name, publish in {"website": "", "SQLite": 'website = false\ndatabase = "sqlite:///air.db"'}.items():
            with TemporaryDirectory() as folder:
                seconds = nightly_seconds(Path(folder), sensors, days, publish)
            print(f"{sensors} sensors, {days} days stored, {name}: {seconds:.2f} CPU s", flush=True)
