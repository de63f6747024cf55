"""A night's `aqcal run` on a large simulated project: python benchmarks/nightly.py FOLDER [--years 2] [--others]

The project has particle sensors among ten stations, and each has a co-location of its own unless --others is given.
The night brings one CSV file from each sensor and one from the stations, on the 28th of a month.

So that the store is quick to build, one fit is copied to every sensor, and the values and summaries of all but the
last month are placeholders of the right size. The night itself is the unchanged command, in a process of its own.
"""

import argparse
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import polars as pl
from measure import command_words, whole_process

import aqcal
from aqcal import parallel, simulate
from aqcal.project import drafting, fits, reports
from aqcal.project.readings import MEANS

NIGHT = datetime(2025, 6, 28, tzinfo=UTC)
MONTH = NIGHT.replace(day=1)
WRITTEN = ("store", "website")  # what the night builds on, and so what is put back before it


def every_five_minutes(hours):
    steps = pl.DataFrame({"step": range(12)})
    rows = hours.join(steps, how="cross", maintain_order="left_right")
    noise = 1 + (pl.int_range(pl.len()).hash(0) % 100) / 2000
    return rows.with_columns(
        pl.col("time") + pl.duration(minutes=5 * pl.col("step")), (pl.col(pl.Float64) * noise).round(2)
    ).drop("step")


def write_inputs(folder, sensors, years, others):
    """The files of the past go into the project, and those of the night beside it."""
    days = round(365 * years)
    start = NIGHT - timedelta(days=days)
    town = simulate.network(sensors=sensors, stations=10, days=days + 1, start=start.date())
    project, night = folder / "project", folder / "night"
    aqcal.init(project, timezone="UTC")
    for kind in ("sensors", "stations"):
        (night / kind).mkdir(parents=True)
    for device, rows in zip(town.devices, town.parts(), strict=True):
        recent = every_five_minutes(rows.filter(pl.col("time") >= MONTH))
        rows.filter(pl.col("time") < MONTH).write_parquet(project / "sensors" / f"{device}-past.parquet")
        recent.filter(pl.col("time") < NIGHT).write_parquet(project / "sensors" / f"{device}-month.parquet")
        recent.filter(pl.col("time") >= NIGHT).write_csv(night / "sensors" / f"{device}-night.csv")
    town.stations.filter(pl.col("time") < NIGHT).write_parquet(project / "stations" / "past.parquet")
    town.stations.filter(pl.col("time") >= NIGHT).write_csv(night / "stations" / "night.csv")
    town.sites.write_csv(project / "sites" / "sites.csv")
    if not others:
        end = start + timedelta(days=21)
        town.truth(town.devices[0]).filter(pl.col("time") < end).write_csv(project / "references" / "monitor.csv")
        (project / "log" / "log.csv").write_text(f"device,start,end,event\nall,{start:%F},{end:%F %R},colocation\n")


def build_store(project):
    fit, draft, first = fits.Fits._fit, drafting.Drafting._drafts, []

    def copied_fit(self, tables, *others):
        first[:] = first or [fit(self, tables, *others)]
        (entry,), (device,) = first[0].entries, tables
        model = replace(entry.model, value=entry.model.value * (1 + int(device.removeprefix("sensor")) / 1e5))
        return replace(first[0], entries=[replace(entry, device=device, model=model)])

    def placeholders(self, month, devices):
        if month == f"{MONTH:%Y-%m}":
            return draft(self, month, devices)
        texts = {"pollutant": "pm25", "unit": "ug/m3", "flag": None, "calibration": "placeholder"}
        reading = pl.col("pm25_a (ug/m3)")
        columns = {name: pl.lit(text, pl.String) for name, text in texts.items()}
        columns |= {"value": reading / 1.9, "low": reading / 2.3, "high": reading / 1.7}
        return {device: self.work.store.read(MEANS, (device, month)).select("time", **columns) for device in devices}

    with (
        patch.object(fits.Fits, "_fit", copied_fit),
        patch.object(drafting.Drafting, "_drafts", placeholders),
        patch.object(reports, "_summarised", return_value=False),
        patch.object(reports, "_monitored", return_value=None),
        patch.object(parallel, "WORTH_A_PROCESS", float("inf")),  # another process would not see these
    ):
        aqcal.run(project)


def measured(command, project, **options):
    cost, printed = whole_process(command_words(command, [project], options), statuses=(0, 1))
    return f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB. {printed.splitlines()[0]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the project is built, and kept for the next time")
    parser.add_argument("--sensors", type=int, default=500)
    parser.add_argument("--years", type=float, default=2)
    parser.add_argument("--others", action="store_true", help="no sensor was co-located")
    parser.add_argument("--build", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.build:
        write_inputs(given.folder, given.sensors, given.years, given.others)
        build_store(given.folder / "project")
        return
    if not given.folder.exists():  # in another process, since a child's peak memory starts at its parent's
        subprocess.run([sys.executable, *sys.argv, "--build"], check=True)
    project, before = given.folder / "project", given.folder / "before"
    if not before.exists():
        for name in WRITTEN:
            shutil.copytree(project / name, before / name)
    for name in WRITTEN:
        shutil.rmtree(project / name)
        shutil.copytree(before / name, project / name)
    shutil.copytree(given.folder / "night", project, dirs_exist_ok=True)
    print("The night:", measured("run", project))
    print("Once more:", measured("run", project))
    print("One value's trace:", measured("trace", project, device="sensor1", time=f"{NIGHT:%FT12:00Z}"))
    print("The month's values:", measured("values", project, start=f"{MONTH:%F}", output=given.folder / "month.csv"))


if __name__ == "__main__":
    main()
