"""The simulator: tidy, repeatable, and with the physics and faults that it promises."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from aqcal.errors import InputError
from aqcal.readers import read
from aqcal.simulate import Fault, Smoke, fleet, network
from aqcal.simulate.instruments import plantower_response

A, B, TRUE = "pm25_a (ug/m3)", "pm25_b (ug/m3)", "pm25 (ug/m3)"


def particle_unit(**options):
    """One unit's 20 days beside the truth."""
    made = fleet(**{"electrochemical": 0, "particle": 1, "colocation_days": 20, "field_days": 0} | options)
    return made.colocation.join(made.truth, on=["time", "device"], maintain_order="left")


def test_a_units_readings_depend_on_the_seed_and_not_on_its_sisters():
    alone, among = fleet(electrochemical=0, particle=1), fleet(metal_oxide=1, particle=3)
    assert_frame_equal(alone.field, among.field.filter(device="pm1").select(alone.field.columns))
    assert not alone.field.equals(fleet(electrochemical=0, particle=1, seed=1).field)


@pytest.mark.parametrize(("step", "rows"), [("1min", 4320), ("15min", 288), ("1d", 3)])
def test_any_step_gives_tidy_tables(step, rows):
    made = fleet(electrochemical=1, metal_oxide=1, particle=11, colocation_days=3, field_days=1, step=step)
    assert made.colocation.height == 13 * rows
    assert made.colocation["time"].max() < made.field["time"].min()
    assert_frame_equal(read(made.colocation).table, made.colocation, check_column_order=False)


def test_the_smoke_response_inverts_the_published_curve():
    readings = np.array([611, 1000, 1500])
    assert plantower_response(4.21e-4 * readings**2 + 0.392 * readings + 3.44) == pytest.approx(readings)
    assert np.all(np.diff(plantower_response(np.linspace(0, 2000, 4001))) > 0)
    assert particle_unit(smoke=[Smoke(day=5, peak=600)])[TRUE].max() == pytest.approx(610, abs=25)


def test_particles_read_higher_in_damp_air():
    ratio = pl.col(A) / pl.col(TRUE)
    humidity = pl.col("humidity (%)")
    damp, dry = (
        particle_unit().select(damp=ratio.filter(humidity > 80).mean(), dry=ratio.filter(humidity < 60).mean()).row(0)
    )
    assert damp > 1.2 * dry


def test_drift_lowers_the_gain_with_time():
    aged, new = (particle_unit(colocation_days=365, drift=drift)[A] for drift in (1, 0))
    assert aged.head(100).sum() / new.head(100).sum() == pytest.approx(1, abs=0.01)
    assert 0.85 < aged.tail(100).sum() / new.tail(100).sum() < 0.99


@pytest.mark.parametrize(
    ("kind", "holds"),
    [
        ("stuck", lambda bad, good: bad.n_unique() == 1),
        ("dead", lambda bad, good: (bad == 0).all()),
        ("saturated", lambda bad, good: (bad == 5000).all()),
        ("spikes", lambda bad, good: 0 < (bad > good + 100).sum() < 20),
        ("noisy", lambda bad, good: bad.mean() > 1.3 * good.mean()),
        ("gain", lambda bad, good: bad.sum() / good.sum() == pytest.approx(1.3, abs=0.01)),
    ],
)
def test_a_fault_changes_only_its_channel_and_its_days(kind, holds):
    good, bad = particle_unit(), particle_unit(faults=[Fault("pm1", kind, day=5, days=5, channel="pm25_b")])
    assert holds(bad[B][120:240], good[B][120:240])
    assert_frame_equal(bad.drop(B), good.drop(B))
    assert_frame_equal(pl.concat([bad[:120], bad[240:]]), pl.concat([good[:120], good[240:]]))


def test_faults_of_the_whole_unit():
    assert particle_unit(faults=[Fault("pm1", "silent", day=5)]).height == 120
    assert particle_unit(faults=[Fault("pm1", "humidity", day=5)])["humidity (%)"][120:].unique().to_list() == [100]


def test_a_gain_step_leaves_a_gas_cells_offset_alone():
    good, bad = (fleet(faults=faults).field.filter(device="ec1") for faults in ([], [Fault("ec1", "gain", day=0)]))
    assert 0 < (bad["no2_we (mV)"] - good["no2_we (mV)"]).mean() < 3
    assert_frame_equal(bad.select("no2_aux (mV)", "humidity (%)"), good.select("no2_aux (mV)", "humidity (%)"))


@pytest.mark.parametrize(
    "options",
    [{"faults": [Fault("pm9", "dead", 1)]}, {"faults": [Fault("pm1", "dead", 1, channel="no2")]}, {"step": "30d"}],
)
def test_impossible_requests_are_refused(options):
    with pytest.raises(InputError):
        particle_unit(**options)


def test_a_network_has_hot_spots_above_its_stations():
    made = network(sensors=12, stations=3, days=30, hot_share=0.5)
    assert [part["device"][0] for part in made.parts()] == made.devices
    background = made.stations[TRUE].mean()
    for device, kind in made.sites.filter(pl.col("device").is_in(made.devices)).select("device", "type").rows():
        assert (made.truth(device)[TRUE].mean() - background > 2) == (kind == "traffic")


def test_a_sensor_beside_a_station_shares_its_air():
    made = network(sensors=3, stations=2, days=10, beside=1, hot_share=1)
    errors = made.truth("sensor1")[TRUE] - made.stations.filter(device="station1")[TRUE]
    assert errors.std() == pytest.approx(1, abs=0.15)
