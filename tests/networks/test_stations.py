"""Matching by place, and the background that stations give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics.pairwise import haversine_distances

from aqcal import InputError
from aqcal.arrays import row_medians
from aqcal.calibration.evidence.sensor import Trailing
from aqcal.data.sites import EARTH_RADIUS, Site, distances, nearest, sites_of
from aqcal.data.stations import Ranked, Stations, kriging_weights
from aqcal.pollutants import Header
from aqcal.records.clock import HOUR, Period

places = st.builds(Site, st.floats(-90, 90), st.floats(-180, 180))
gappy = arrays(float, (6, 5), elements=st.one_of(st.floats(-10, 500), st.just(np.nan)))


def stations_of(series, sites):
    size = len(next(iter(series.values())))
    return Stations(Header("pm25", "ug/m3"), Period(), np.arange(size), series, sites)


@given(st.lists(places, min_size=1, max_size=6))
def test_distances_are_those_of_the_haversine(sites):
    expected = haversine_distances(np.radians([site[:2] for site in sites])) * EARTH_RADIUS
    assert distances(sites, sites) == pytest.approx(expected, abs=1e-3)


@given(places, st.lists(places, max_size=8), st.floats(1, 20_000))
def test_the_index_finds_what_a_full_search_does(site, others, radius):
    found = nearest({"here": site}, {str(at): other for at, other in enumerate(others)}, 3, radius)["here"]
    every = np.sort(distances([site], others)[0])
    assert list(found.values()) == pytest.approx(every[every <= radius][:3], abs=1e-3)


def test_neighbours_across_the_date_line():
    assert nearest({"a": Site(0, 179.99)}, {"b": Site(0, -179.99)}, 1, 5)["a"]["b"] == pytest.approx(2.224, abs=1e-3)


def test_types_heights_and_groups_of_sites():
    rows = {"device": ["a", "b", "c", "d"], "latitude": [1.0, 1.0, 1.0, None], "longitude": 2.0}
    rows |= {"type": ["Urban Traffic", "inside", None, None], "height": [None, None, 12.0, None]}
    sites = sites_of(pl.DataFrame(rows))
    assert {name: (site.kind, site.group) for name, site in sites.items()} == {
        "a": ("traffic", "urban traffic"),
        "b": ("indoor", "inside"),
        "c": ("", "roof"),
    }
    with pytest.raises(InputError, match="lab_slope"):
        sites_of(pl.DataFrame(rows | {"lab_slope": "steep"}))


def test_kriging_weights_solved_by_hand():
    # Two equal stations, one unit of the variogram apart, and a place on top of the first: w1 - w2 = 1 / 2.
    assert kriging_weights(np.array([0.0, 1.0]), np.array([[0, 1.0], [1, 0]]), np.full(2, 0.5)) == pytest.approx(
        [0.75, 0.25]
    )


def test_two_monitors_at_one_site_share_their_weight():
    between = np.array([[0, 0, 30.0], [0, 0, 30], [30, 30, 0]])
    first, second, alone = kriging_weights(np.full(3, 15.0), between, np.ones(3))
    assert first == pytest.approx(second) and alone > 1.4 * first


@given(gappy, arrays(float, 5, elements=st.floats(0.01, 1)))
def test_the_consensus_lies_among_the_stations_that_reported(values, weights):
    for row, found in zip(values, Ranked.of(values).consensus(weights), strict=True):
        known = row[np.isfinite(row)]
        assert known.min() - 1e-9 <= found <= known.max() + 1e-9 if len(known) else np.isnan(found)


@given(gappy)
def test_row_medians_are_numpys(values):
    expected = [np.median(row[np.isfinite(row)]) if np.isfinite(row).sum() >= 2 else np.nan for row in values]
    assert row_medians(values, 2) == pytest.approx(expected, nan_ok=True)


def test_a_noisy_station_weighs_less_and_a_frozen_one_does_not_take_over():
    random = np.random.default_rng(0)
    air = 20 + np.cumsum(random.normal(size=500))
    series = {name: air + random.normal(0, noise, 500) for name, noise in zip("nesw", (1, 1, 1, 5), strict=True)}
    sites = dict(zip("nesw", (Site(0.05, 0), Site(0, 0.05), Site(-0.05, 0), Site(0, -0.05)), strict=True))
    weights = stations_of(series, sites).match({"here": Site(0, 0)})["here"].weights
    assert weights["w"] < weights["e"] / 3
    frozen = stations_of(series | {"w": np.full(500, 20.0)}, sites)
    assert np.abs(frozen.background(frozen.match({"here": Site(0, 0)})["here"].weights) - air).mean() < 1.5


def test_traffic_stations_serve_only_where_no_other_is_in_reach():
    sites = {"road": Site(0, 0, "traffic"), "park": Site(0.1, 0), "lobby": Site(0, 0, "indoor")}
    stations = stations_of(dict.fromkeys(sites, np.arange(9.0)), sites)
    wide, narrow = (stations.match({"here": Site(0, 0)}, radius)["here"] for radius in (50, 5))
    assert (wide.weights, wide.traffic) == ({"park": 1.0}, False)
    assert (narrow.weights, narrow.traffic) == ({"road": 1.0}, True)


@given(arrays(float, 60, elements=st.one_of(st.floats(-10, 500), st.just(np.nan))))
def test_trailing_windows_are_those_of_pandas(values):
    past, window = Trailing(Period()), pd.Series(values).rolling(10, min_periods=3)
    assert past.mean(values, 10 * HOUR) == pytest.approx(window.mean().to_numpy(), nan_ok=True, abs=1e-9)
    assert past.moments(values, values, 10 * HOUR)[2] == pytest.approx(
        window.var(ddof=0).to_numpy(), nan_ok=True, abs=1e-6
    )
    assert past.held(values, 4 * HOUR) == pytest.approx(pd.Series(values).ffill(limit=3).to_numpy(), nan_ok=True)
    by_hour = pd.Series(values).groupby(np.arange(60) % 4).transform(lambda x: x.rolling(6, min_periods=3).median())
    assert Trailing(Period(6 * HOUR)).daily_cycle(values, 6) == pytest.approx(by_hour.fillna(0).to_numpy())
