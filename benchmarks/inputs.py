"""Simulated input files of each size, written by a process of their own so that they cost the runs no memory."""

import gzip
import sys
from pathlib import Path

import polars as pl

from aqcal import simulate
from aqcal.files import write_table

# name: four-gas units, days beside the reference, days in the field, logging step, network sensors, network days
SIZES = {
    "small": (1, 14, 30, "15min", 10, 30),
    "usual": (1, 42, 180, "1min", 40, 180),
    "10x rows": (1, 420, 1800, "1min", 40, 1800),
    "10x devices": (10, 42, 180, "1min", 400, 180),
}
SHEET_ROWS = 1_000_000


def write_inputs(folder, size):
    units, beside, away, step, sensors, days = SIZES[size]
    fleet = simulate.fleet(electrochemical=units, particle=0, colocation_days=beside, field_days=away, step=step)
    network = simulate.network(sensors=sensors, days=days)
    tables = {"colocation": fleet.colocation, "field": fleet.field, "reference": fleet.reference}
    for name, table in (tables | {"stations": network.stations, "sites": network.sites}).items():
        write_table(table, folder / f"{name}.csv")
    write_table(network.parts(), folder / "network.csv")
    tubes = fleet.reference.filter(pl.col("time") >= fleet.field["time"].min()).group_by_dynamic("time", every="2w")
    checks = tubes.agg(pl.col("no2 (ppb)").mean()).rename({"time": "start"})
    write_table(checks.with_columns(end=pl.col("start").dt.offset_by("2w")), folder / "checks.csv")
    write_saved_forms(folder, fleet.colocation)


def write_saved_forms(folder, table):
    """The co-location again, in the forms that take other ways through the reader."""
    table.write_parquet(folder / "log.parquet")
    (folder / "log.csv.gz").write_bytes(gzip.compress((folder / "colocation.csv").read_bytes(), 1))
    local = table.with_columns(pl.col("time").dt.replace_time_zone(None))
    text = local.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    (folder / "log.txt").write_text(f"Simulated log\n\n{text}", encoding="utf-16")
    table.with_columns(pl.col("time").dt.to_string("%FT%TZ")).write_json(folder / "log.json")
    local.head(SHEET_ROWS).write_excel(folder / "log.xlsx")


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), sys.argv[2])
