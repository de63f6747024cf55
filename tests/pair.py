"""A small simulated particle sensor and its reference, as tidy frames, for tests of the plumbing around a fit."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.signal import lfilter

START = datetime(2025, 1, 6, tzinfo=UTC)
PM = "pm25 (ug/m3)"


def pair(days=20, seed=0, device=None, start=START):
    """Hourly sensor and reference frames. The air depends on the seed; the sensor reads 1.6 times too high."""
    random, hours = np.random.default_rng(seed), 24 * days
    wander = lfilter([0.4], [1, -0.9], random.normal(size=(3, hours)))
    truth, humidity = 15 * np.exp(0.6 * wander[0]), np.clip(60 + 12 * wander[1], 20, 92)
    time = pl.datetime_range(start, start + timedelta(hours=hours - 1), "1h", eager=True)
    sensor = pl.DataFrame(
        {
            "time": time,
            PM: 1.6 * truth * (1 + (humidity - 60) / 200) + random.normal(0, 0.5, hours) + 2,
            "temperature (degC)": 10 + 4 * wander[2],
            "humidity (%)": humidity,
        }
    )
    if device is not None:
        sensor = sensor.with_columns(device=pl.lit(device))
    return sensor, pl.DataFrame({"time": time, PM: truth})


def later(table, hours):
    """The table with its stamps moved."""
    return table.with_columns(pl.col("time") + timedelta(hours=hours))


def day(number):
    """The start of a day of the record."""
    return START + timedelta(days=number)
