from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aqcal import InputError
from aqcal.records.averaging import average, average_parts, choose_period
from aqcal.records.clock import Period, time_column, times_of
from aqcal.records.signals import Signals
from aqcal.records.spans import spans_of, within

START = np.datetime64("2025-03-01T00:00", "us")


def table(minutes, values=None, device="a", **more):
    times = START + (np.asarray(minutes) * 60e6).astype("timedelta64[us]")
    values = np.ones(len(times)) if values is None else np.asarray(values, dtype=float)
    return pl.DataFrame([time_column(times)]).with_columns(device=pl.lit(device), x=values, **more).fill_nan(None)


@pytest.mark.parametrize(("readings", "mean"), [(45, 22.0), (44, None)])
def test_three_quarters_of_the_readings_make_a_mean(readings, mean):
    assert average(table(range(readings), range(readings)), Period())["x"].to_list() == [mean]


def test_empty_cells_do_not_count():
    values = np.where(np.arange(120) % 60 < [16] * 60 + [15] * 60, np.nan, 2.0)
    assert average(table(range(120), values), Period())["x"].to_list() == [None, 2.0]


def test_an_uneven_reading_covers_the_time_until_the_next_up_to_three_steps():
    first_hour, second_hour = [0, 4, 9, 22, 26, 39, 44, 57], [61, 66, 70, 75, 118]  # median step: 5 minutes
    assert average(table([*first_hour, *second_hour]), Period())["x"].to_list() == [1.0, None]


def test_a_slower_column_has_its_own_clock():
    slow = np.where(np.arange(120) % 10 == 0, 3.0, np.nan)
    assert average(table(range(120), slow=slow), Period())["slow"].to_list() == [3.0, 3.0]


def test_bins_are_on_the_clock_whatever_the_first_record():
    means = average(table(np.arange(83, 3 * 3600) / 60), Period())
    assert (times_of(means) == START + np.arange(3).astype("timedelta64[h]")).all()


def test_the_default_period_is_an_hour_or_the_coarser_step():
    minutes, days = table(range(600)), table(np.arange(10) * 1440 + 300)
    assert choose_period(None, [minutes]) == Period()
    assert choose_period(None, [minutes, days]) == Period(timedelta(days=1), timedelta(hours=5))
    assert choose_period("1d", [minutes], "America/Denver").offset == timedelta(hours=7)
    assert choose_period(None, [table(np.arange(10) * 60 + 30), minutes]).offset == timedelta(minutes=30)
    with pytest.raises(InputError, match="--average 1d"):
        choose_period("1h", [minutes, days])


def test_one_sparse_device_does_not_set_the_fleets_period():
    fleet = pl.concat([table(range(600)), table([0, 5000, 9000], device="b")])
    assert choose_period(None, [fleet]) == Period()


@given(st.integers(0, 100), st.integers(30, 400))
def test_parts_give_the_means_of_the_whole(seed, size):
    random = np.random.default_rng(seed)
    minutes = np.flatnonzero(random.random(600) < 0.97)
    whole = table(minutes, random.normal(size=len(minutes)))
    assert pl.concat(average_parts(whole.iter_slices(size), Period())).equals(average(whole, Period()))


def test_a_stray_stamp_costs_few_rows():
    signals = Signals.from_means(table([-50 * 525600, 0, 120], [1, 2, 3]), Period())
    assert len(signals) < 1500
    assert signals.to_table().equals(table([-50 * 525600, 0, 120], [1, 2, 3]))


@given(st.lists(st.booleans(), min_size=1, max_size=50))
def test_spans_hold_exactly_their_rows(rows):
    times = START + np.arange(len(rows)).astype("timedelta64[h]")
    assert within(times, spans_of(times[rows], Period())).tolist() == rows


@pytest.mark.parametrize("days", [2, 3, 6])
def test_a_filter_sample_every_few_days_is_a_daily_mean(days):
    samples = table(np.arange(10) * 1440 * days + 300)
    assert choose_period(None, [samples, table(range(600))]) == Period(timedelta(days=1), timedelta(hours=5))
    assert average(samples, Period(timedelta(days=1), timedelta(hours=5))).equals(samples)


def test_local_days_keep_their_date_across_a_change_to_summer_time():
    midnights = table(np.arange(20) * 1440 + np.where(np.arange(20) < 9, 300, 240), range(20))
    means = average(midnights, choose_period(None, [midnights, table(range(600))], "America/New_York"))
    assert means["time"].dt.day().to_list() == list(range(1, 21))
    assert means["x"].to_list() == list(range(20))
