"""Simulated sensors like those of the four papers, with known equations, and ways to read a recipe's page."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from aqcal.report.blocks import Figure, Section
from aqcal.report.html import tables_of, walk

START = datetime(2025, 3, 3, tzinfo=UTC)  # a Monday
T, RH = "temperature (degC)", "humidity (%)"


def air(days, minutes=60, *, start=START, seed=0):
    """True concentrations and weather."""
    size, random = round(days * 1440 / minutes), np.random.default_rng(seed)
    hours = np.arange(size) * minutes / 60
    day = np.sin(hours * np.pi / 12)

    def wander(scale):
        return np.convolve(random.normal(0, scale / 3, size + 8), np.ones(9), "valid")

    columns = {
        "no2": np.abs(18 + 7 * np.sin(hours * np.pi / 6) + wander(6) + random.gamma(2, 1.5, size)) + 1,
        "o3": np.abs(30 + 10 * day + wander(6)) + 1,
        "pm": np.abs(10 + wander(6) + random.gamma(2, 2, size)) + 0.5,
        "t": 15 + 6 * day + wander(3),
        "rh": np.clip(65 - 10 * day + wander(8), 36, 98),
    }
    times = pl.datetime_range(start, start + (size - 1) * timedelta(minutes=minutes), f"{minutes}m", eager=True)
    return pl.DataFrame({"time": times, **columns})


def reference(truth, column="no2", header="no2 (ppb)"):
    return truth.select("time", pl.col(column).alias(header))


def noise(truth, size, seed=0):
    return pl.Series(np.random.default_rng(100 + seed).normal(0, size, truth.height))


def weather():
    return [pl.col("t").alias(T), pl.col("rh").alias(RH)]


def electrochemical(truth, device="unit", *, seed=0):
    """Two cells. NO2's net signal is 0.25 mV/ppb, with a pull from ozone and from temperatures over 18 °C."""
    no2, o3, t = pl.col("no2"), pl.col("o3"), pl.col("t")
    net = 0.25 * no2 + 0.08 * (o3 - 30) + 0.3 * (t - 18).clip(0) + noise(truth, 0.1, seed)
    cells = {
        "no2_we (mV)": 220 + t + net,
        "no2_aux (mV)": 220 + t,
        "o3_we (mV)": 400 + t + 0.3 * o3,
        "o3_aux (mV)": 400 + t,
    }
    return truth.select("time", pl.lit(device).alias("device"), *weather(), **cells)


def figures(calibration, section=None):
    """The figures of the page, or of the sections with this title."""
    blocks = calibration.page().sections
    if section:
        blocks = [block for block in walk(blocks) if isinstance(block, Section) and block.title == section]
    return [block for block in walk(blocks) if isinstance(block, Figure)]


def figure(calibration, section, words):
    """The first figure of a section whose caption holds these words."""
    return next(found for found in figures(calibration, section) if words in found.caption)


def traces(found):
    """A figure's named traces."""
    return {trace["name"]: trace for trace in found.data if trace.get("name")}


def tables(calibration):
    return tables_of(calibration.page())


def with_page_kept(calibration):
    """The calibration, building its page only once."""
    page = calibration.page()
    calibration.page = lambda: page
    return calibration


def errors(calibration, result=0):
    """The recipe's MAEs in the summary, by model."""
    return {row["model"]: row for row in calibration.summary()["recipe"]["results"][result]["models"]}


def applied_mae(values, truth, column="no2", header="no2 (ppb)"):
    return values.join(truth, on="time").select((pl.col(header) - pl.col(column)).abs().mean()).item()
