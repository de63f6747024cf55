"""A project gives the values of the plain commands, night by night as at once, and revises only what it must."""

import shutil

import polars as pl
import pytest
from towns import (
    COLOCATIONS,
    FLEET,
    LOG,
    PAIR,
    PM,
    SENSORS,
    SITES,
    assert_as_one_run,
    assert_no_month_was_missed,
    assert_same,
    colocated,
    configure,
    contents,
    day,
    days,
    put,
    start,
    table,
)

import aqcal
from aqcal import parallel, simulate
from aqcal.project import ledger
from aqcal.project.drafting import Drafting
from aqcal.project.ledger import wide

TOWN = simulate.network(sensors=6, stations=3, days=100)
TOWN_SENSORS = pl.concat(TOWN.parts())
CHECKS = "start,end,device,pm25 (ug/m3)"


def of(device, rows=PAIR):
    return rows.filter(device=device)


def revised(folder, run):
    return aqcal.Project(folder).revisions().filter(replaced_by=run)


def town(folder, until, settings=""):
    folder = start(folder, settings)
    put(folder, "sensors/first.csv", days(TOWN_SENSORS, 0, until))
    put(folder, "stations/first.csv", days(TOWN.stations, 0, until))
    put(folder, "sites/sites.csv", TOWN.sites)
    return folder


def test_the_values_are_those_of_fit_and_apply(tmp_path):
    folder = colocated(tmp_path / "p", until=70)
    assert aqcal.run(folder).passed
    project = aqcal.Project(folder)
    for device in ("pm1", "pm2"):
        calibration = aqcal.fit(days(of(device), 0, 14), FLEET.reference)
        stored = project.values(devices=[device])
        assert_same(wide(stored), calibration.apply(of(device)))
        (name,) = stored["calibration"].unique()
        receipt = aqcal.apply(project.model_file(name), of(device), output=tmp_path / "values.csv")
        assert receipt.summary()["calibration"] == name and name in str(receipt)


def test_run_twice_it_changes_nothing(tmp_path):
    folder = colocated(tmp_path, settings='[summary]\n[monitor]\nwake = "new"\n')
    put(folder, "sensors/later.csv", days(of("pm1"), 20, 25))  # the other unit falls silent
    put(folder, "sensors/bad.csv", "no table", "at all")
    put(folder, "checks/checks.csv", CHECKS, "2025-03-15,2025-03-20,pm1,15")
    assert aqcal.run(folder).run == 1
    before = contents(folder)
    again = aqcal.run(folder)
    assert (again.run, again.added, again.revised) == (None, 0, 0)
    assert contents(folder) == before


def test_night_by_night_equals_one_run_whatever_comes_late_or_is_corrected(tmp_path):
    folder = colocated(tmp_path / "p", until=10)
    put(folder, "references/first.csv", days(FLEET.reference, 0, 10))
    log, wrong = [LOG, *COLOCATIONS], days(of("pm2"), 20, 31).with_columns(pl.col("pm25_a (ug/m3)") * 2)
    nights = [
        {},
        {"sensors/b.csv": days(PAIR, 10, 20), "references/b.csv": days(FLEET.reference, 10, 13)},
        {"sensors/pm2/c.csv": wrong, "references/c.csv": days(FLEET.reference, 13, 70)},
        {"sensors/d.csv": days(PAIR, 31, 40.3), "checks/checks.csv": [CHECKS, "2025-04-01,2025-04-08,pm2,14"]},
        {"sensors/pm1/c.csv": days(of("pm1"), 20, 31), "sensors/e.csv": days(PAIR, 40.3, 50)},
        {"log/log.csv": [*log, "pm1,2025-04-02,2025-04-03,exclude,", "pm1,2025-04-12 09:00,,swap,"]},
        {"sensors/pm2/c.csv": days(of("pm2"), 20, 31), "sensors/f.csv": days(PAIR, 48, 70)},
        {
            "log/log.csv": [*log, "pm1,2025-04-13 09:00,,swap,", "pm1,2025-04-15,2025-04-30,colocation,"],
            "checks/checks.csv": [CHECKS, "2025-04-01,2025-04-08,pm2,12", "2025-04-20,2025-05-04,pm2,16"],
            "sites/sites.csv": [SITES, "School,pm1,52.1,4.1,2025-03-15,,", "School,pm2,52.1,4.1,2025-04-13,,"],
        },
    ]
    for files in nights:
        for name, content in files.items():
            put(folder, name, *([content] if isinstance(content, pl.DataFrame) else content))
        assert aqcal.run(folder).problems == []
    assert_as_one_run(folder)
    assert table(folder).height == 2 * 70 * 24


def test_a_network_among_stations_is_the_same_night_by_night(tmp_path):
    folder = town(tmp_path / "p", 5)
    aqcal.run(folder)
    for first, last in ((5, 30), (30, 62), (62, 75)):
        put(folder, f"sensors/{first}.csv", days(TOWN_SENSORS, first, last))
        put(folder, f"stations/{first}.csv", days(TOWN.stations, first, last))
        settled = aqcal.run(folder)
    assert (settled.added, settled.revised) == (6 * 13 * 24, 0)

    put(folder, "sensors/75.csv", days(TOWN_SENSORS, 75, 100))
    aqcal.run(folder)
    assert set(table(folder, start=day(76))["flag"].str.contains("no_station")) == {True}
    put(folder, "stations/late.csv", days(TOWN.stations, 75, 100))
    late = revised(folder, aqcal.run(folder).run)
    assert late["time"].min() == day(75)
    assert set(late["replaced_because"]) == {"the readings around it changed (stations/late.csv)"}
    (traced,) = aqcal.trace(folder, device="sensor1", time=day(80)).summary()["values"]
    assert [file["path"] for file in traced["stations"]] == ["stations/late.csv"]
    assert_as_one_run(folder)

    fitted = aqcal.network(days(TOWN_SENSORS, 0, 56), days(TOWN.stations, 0, 56), TOWN.sites)
    assert_same(wide(table(folder)), fitted.apply(TOWN_SENSORS, stations=TOWN.stations))


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    folder = town(tmp_path_factory.mktemp("settled") / "p", 100, '[calibration]\nmodel = "linear"\n')
    put(folder, "sensors/extra.csv", days(TOWN.sensor("sensor1"), 40, 45).with_columns(device=pl.lit("visitor")))
    aqcal.run(folder)
    return folder


def moved(name):
    return TOWN.sites.with_columns(pl.col("latitude") + 0.01 * (pl.col("device") == name))


def raised(rows, column, first, last):
    return rows.with_columns(pl.col(column) + 5 * pl.col("time").is_between(day(first), day(last)))


CHANGES = {
    "reading": ("sensors/first.csv", raised(TOWN_SENSORS, "pm25_a (ug/m3)", 60, 61)),
    "station's reading": ("stations/first.csv", raised(TOWN.stations, PM, 60, 61)),
    "lost month": ("sensors/first.csv", TOWN_SENSORS.filter(pl.col("time").dt.month() != 5)),
    "lost device": ("sensors/extra.csv", days(TOWN.sensor("sensor1"), 40, 45)),
    "exclusion": ("log/log.csv", LOG, "sensor2,2025-05-03,2025-05-05,exclude,"),
    "station's exclusion": ("log/log.csv", LOG, "station1,2025-05-03,2025-05-05,exclude,"),
    "site": ("sites/sites.csv", moved("sensor3")),
    "station's site": ("sites/sites.csv", moved("station1")),
    "check": ("checks/checks.csv", CHECKS, "2025-05-01,2025-05-14,sensor2,30"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_a_settled_month_is_found(settled, tmp_path, change):
    folder = shutil.copytree(settled, tmp_path / "p")
    put(folder, *CHANGES[change])
    assert aqcal.run(folder).revised
    assert_no_month_was_missed(folder)


def test_a_night_looks_at_no_month_that_it_cannot_change(settled, tmp_path, monkeypatch):
    folder, months, causes = shutil.copytree(settled, tmp_path / "p"), [], Drafting._causes
    monkeypatch.setattr(Drafting, "_causes", lambda self, month: months.append(month) or causes(self, month))
    put(folder, "sensors/new.csv", days(TOWN_SENSORS, 99, 100).with_columns(pl.col("time").dt.offset_by("1d")))
    assert aqcal.run(folder).added
    assert months == ["2025-06"]


def test_a_large_projects_batches_and_second_process_give_the_same_files(tmp_path, monkeypatch):
    settings = '[summary]\nevery = "month"\n[publish]\ndays = 7\n'
    plain, large = (town(tmp_path / name, 40, settings) for name in ("plain", "large"))
    aqcal.run(plain)
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", 1e-6)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr(ledger, "_BATCH_ROWS", 500)
    assert aqcal.run(large).passed
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", float("inf"))
    assert aqcal.run(large).run is None
    assert_same(table(large, by="site"), table(plain, by="site"))
    names = [path.relative_to(plain) for kind in ("csv", "zip") for path in plain.glob(f"[rw]e*/**/*.{kind}")]
    assert {name.parts[0] for name in names} == {"reports", "website"}
    assert [(large / name).read_bytes() for name in names] == [(plain / name).read_bytes() for name in names]
    assert pl.read_parquet(large / "store/values").equals(pl.read_parquet(plain / "store/values"))


def test_stations_correct_a_colocated_unit_at_each_of_its_sites(tmp_path):
    folder = town(tmp_path, 50, "[calibration]\nothers = []\n")
    far, here = "Far,sensor1,10,10,2025-04-10,,", TOWN.sites.filter(device="sensor1").row(0)
    put(folder, "sites/sites.csv", TOWN.sites.filter(pl.col("device").str.starts_with("station")))
    put(folder, "sites/ours.csv", SITES, f"Near,sensor1,{here[1]},{here[2]},,,", far)
    put(folder, "references/monitor.csv", days(TOWN.truth("sensor1"), 0, 14).drop("device"))
    put(folder, "log/log.csv", LOG, "sensor1,2025-03-01,2025-03-14,colocation,")
    assert aqcal.run(folder).passed
    stored, own = table(folder, devices=["sensor1"]), days(TOWN.sensor("sensor1"), 0, 50)
    model = aqcal.Project(folder).model_file(stored["calibration"][0])
    is_corrected = (stored["value"] - aqcal.apply(model, own)[PM].clip(0)).abs() > 1e-5
    by_site = stored.with_columns(corrected=is_corrected).group_by("site")
    shares = by_site.agg(pl.col("corrected").mean(), pl.col("flag").str.contains("no_station").fill_null(False).mean())
    assert shares.filter(pl.col("site").is_null()).row(0) == (None, 0, 0)
    assert shares.filter(site="Far").row(0) == ("Far", 0, 1)
    assert shares.filter(site="Near").row(0) == ("Near", pytest.approx(1, abs=0.02), 0)


def test_a_corrected_file_revises_only_what_it_touches_and_keeps_the_earlier_values(tmp_path):
    folder = colocated(tmp_path, until=30)
    put(folder, "sensors/april.csv", days(PAIR, 30, 70))
    aqcal.run(folder)
    before, hour = table(folder), (pl.col("device") == "pm2") & (pl.col("time").dt.truncate("1h") == day(40))
    put(folder, "sensors/april.csv", days(PAIR, 30, 70).with_columns(pl.col("^pm25.*$") + 2 * hour))
    assert aqcal.run(folder).added == 0
    old = revised(folder, 2)
    assert set(old["device"]) == {"pm2"} and old["time"].min() == day(40) and old["time"].max() < day(51)
    assert set(old["replaced_because"]) == {"its readings changed (sensors/april.csv)"}
    assert_same(table(folder, as_of=1), before)
    assert pl.concat(aqcal.Project(folder).changes(1))["time"].to_list() == old["time"].to_list()


def test_a_second_colocation_rewrites_no_value_and_no_other_unit(tmp_path):
    folder = colocated(tmp_path, until=50)
    aqcal.run(folder)
    put(folder, "log/log.csv", LOG, *COLOCATIONS, "pm1,2025-04-01,2025-04-19,colocation,")
    put(folder, "references/april.csv", days(FLEET.truth.filter(device="pm1"), 31, 50).select("time", PM))
    put(folder, "sensors/may.csv", days(PAIR, 50, 70))
    before = table(folder).drop("site")
    assert aqcal.run(folder).headline["device"].to_list() == ["pm1"]
    assert_same(table(folder, end="2025-04-19").drop("site"), before)
    spans = aqcal.Project(folder).calibrations()
    assert spans.select("device", "since", "until").rows() == [
        ("pm1", None, day(50)),
        ("pm1", day(50), None),
        ("pm2", None, None),
    ]
    assert set(table(folder, start=day(50), devices=["pm1"])["calibration"]) == {spans["calibration"][1]}


def test_a_swap_withholds_values_until_the_new_cell_is_colocated(tmp_path):
    folder = colocated(tmp_path, until=70)
    put(folder, "log/log.csv", LOG, *COLOCATIONS, "pm1,2025-03-21 00:00,,swap,")
    assert "values of pm1 are withheld" in str(aqcal.run(folder))
    after = table(folder, start=day(20), devices=["pm1"])
    assert after.select("value", "flag", "calibration").unique().rows() == [(None, "swapped", None)]
    put(folder, "log/more.csv", LOG, "pm1,2025-03-25,2025-04-10,colocation,")
    put(folder, "references/april.csv", days(FLEET.truth.filter(device="pm1"), 24, 41).select("time", PM))
    aqcal.run(folder)
    assert table(folder, start=day(20), devices=["pm1"])["value"].null_count() < 24
    old, name = revised(folder, 2), aqcal.Project(folder).calibrations()["calibration"][1]
    assert (old["time"].min(), set(old["replaced_because"])) == (day(20), {f"calibration {name} took over"})


def test_a_check_corrects_as_apply_does_and_later_readings_revise_nothing(tmp_path):
    folder = colocated(tmp_path, until=50)
    put(folder, "checks/checks.csv", CHECKS, "2025-03-20,2025-04-03,pm1,15")
    aqcal.run(folder)
    put(folder, "sensors/may.csv", days(PAIR, 50, 70))
    assert aqcal.run(folder).revised == 0
    stored = table(folder, devices=["pm1"])
    model = aqcal.Project(folder).model_file(stored["calibration"][0])
    assert_same(wide(stored), aqcal.apply(model, of("pm1"), checks=folder / "checks"))
    assert stored["flag"].str.contains("checked").sum() > 1000


@pytest.mark.parametrize("others", ["barkjohn2021", "pooled", "kept.aqcal"])
def test_a_unit_that_was_never_colocated_is_served(tmp_path, others):
    folder = colocated(tmp_path, sensors=SENSORS)
    (problem,) = aqcal.run(folder).problems
    assert "No calibration serves pm3" in problem and "others" in problem
    assert set(table(folder, devices=["pm3"])["flag"]) == {"no_model"}
    rows, pair = days(of("pm3", SENSORS), 0, 20), days(PAIR, 0, 14)
    if others == "kept.aqcal":
        expected = aqcal.apply(aqcal.fit(days(rows, 0, 14), FLEET.reference).save(folder / others), rows)
    else:
        expected = aqcal.apply(aqcal.fit(pair, FLEET.reference) if others == "pooled" else others, rows, pooled=True)
    configure(folder, f'[calibration]\nothers = "{others}"\n')
    assert aqcal.run(folder).passed
    assert_same(wide(table(folder, devices=["pm3"])), expected)
    assert set(revised(folder, 2)["device"]) == {"pm3"}


def test_references_in_two_units_give_one_unit_and_a_mixed_fleet_its_own_pollutants(tmp_path):
    fleet = simulate.fleet(electrochemical=1, particle=1, colocation_days=40, field_days=5)
    folder = start(tmp_path, '[calibration]\npollutant = ["no2", "pm25"]\n')
    put(folder, "sensors/all.csv", pl.concat([fleet.colocation, fleet.field]))
    put(folder, "references/a.csv", days(fleet.reference, 0, 14))
    put(
        folder,
        "references/b.csv",
        days(fleet.reference, 25, 40).select("time", "device", (pl.col("no2 (ppb)") * 1.9125).alias("no2 (ug/m3)")),
    )
    put(folder, "log/log.csv", LOG, "all,2025-03-01,2025-03-14,colocation,", "ec1,2025-03-26,2025-04-09,colocation,")
    assert aqcal.run(folder).passed
    stored = table(folder)
    assert sorted(stored.select("device", "pollutant", "unit").unique().rows()) == [
        ("ec1", "no2", "ppb"),
        ("pm1", "pm25", "ug/m3"),
    ]
    last = table(folder, start=day(40), devices=["ec1"])
    assert last["value"].mean() == pytest.approx(
        days(fleet.truth.filter(device="ec1"), 40, 45)["no2 (ppb)"].mean(), rel=0.2
    )


def test_a_site_runs_on_across_a_change_of_device_and_a_device_across_a_move(tmp_path):
    folder = colocated(tmp_path, until=40)
    rows = "School,pm1,52.1,4.1,15/03/2025,,", "Park,pm1,52.2,4.2,25/03/2025 12:00,,yes", "School,pm2,,,2025-03-28,,"
    put(folder, "sites/sites.csv", SITES, *rows)
    assert aqcal.run(folder).passed
    school = table(folder, sites=["school"], by="site")
    stints = school.group_by("device", maintain_order=True).agg(first=pl.col("time").min(), hours=pl.len())
    assert stints.rows() == [("pm1", day(14), 252), ("pm2", day(27), 13 * 24)]
    assert table(folder, devices=["pm1"])["site"].rle().struct.field("value").to_list() == [None, "School", "Park"]
    places = aqcal.Project(folder).places().select("site", "latitude", "private")
    assert places.rows() == [("School", 52.1, False), ("Park", 52.2, True), ("School", 52.1, False)]
    exported = aqcal.values(folder, by="site", output=tmp_path / "sites.csv").written[0]
    assert set(aqcal.summarize(exported, timezone="UTC").tables["means"]["device"]) == {"Park", "School"}


def test_a_unit_is_fitted_to_the_monitor_that_the_sites_put_it_at(tmp_path):
    folder = colocated(tmp_path)
    put(
        folder,
        "references/other.csv",
        days(FLEET.reference, 0, 14).select("time", pl.col(PM) * 2, device=pl.lit("kerb")),
    )
    assert all("reference_site" in problem for problem in aqcal.run(folder).problems) and table(folder).is_empty()
    put(folder, "sites/sites.csv", SITES, "station,pm1,,,,,", "kerb,pm2,,,,,")
    assert aqcal.run(folder).passed
    first, second = (table(folder, devices=[name])["value"].mean() for name in ("pm1", "pm2"))
    assert second / first == pytest.approx(2, rel=0.15)


def test_days_follow_the_local_clock_across_the_end_of_a_month(tmp_path):
    settings = '[reading]\ntimezone = "+05:30"\n[calibration]\naverage = "1d"\nothers = "barkjohn2021"\n'
    folder = start(tmp_path / "p", settings)
    for first, last in ((31, 40), (20, 31)):
        put(folder, f"sensors/{first}.csv", days(PAIR, first, last))
        aqcal.run(folder)
    assert_as_one_run(folder)
    assert_same(wide(table(folder)), aqcal.apply("barkjohn2021", days(PAIR, 20, 40), average="1d", timezone="+05:30"))


def test_a_copied_project_goes_on_where_it_was(tmp_path):
    aqcal.run(colocated(tmp_path / "here"))
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    assert aqcal.run(tmp_path / "there").run is None


def test_the_same_fit_has_the_same_id_and_another_has_another(tmp_path):
    first, again, other = (aqcal.fit(days(of("pm1"), 0, last), FLEET.reference, model="linear") for last in (9, 9, 8))
    assert first.id == again.id == aqcal.load(first.save(tmp_path / "model.aqcal")).id != other.id
    assert first.summary()["calibration"] == first.id and first.id in str(first)


def test_a_pollutant_that_a_units_colocation_lacked_is_served_by_an_equation(tmp_path):
    fleet = simulate.fleet(electrochemical=1, particle=0, colocation_days=10, field_days=0)
    particles = days(of("pm1"), 0, 10).select("time", "^pm25.*$")
    folder = start(tmp_path, '[calibration]\nmodel = "linear"\nothers = "barkjohn2021"\n')
    put(folder, "sensors/both.csv", fleet.colocation.join(particles, "time"))
    put(folder, "references/no2.csv", fleet.reference.select("time", "no2 (ppb)"))
    put(folder, "log/log.csv", LOG, "ec1,2025-03-01,2025-03-10,colocation,")
    origins = aqcal.run(folder).headline.select("pollutant", "origin").rows()
    assert origins == [("no2", "colocation"), ("pm25", "equation")]
    assert table(folder).group_by("pollutant").agg(pl.col("value").count())["value"].min() > 200
