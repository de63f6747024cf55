"""Measure the product's goals for speed and memory on simulated inputs, and exit 1 if one is missed.

python benchmarks/goals.py [NAME...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from datetime import timedelta
from pathlib import Path

from measure import command_words, whole_process

FIT = {"reference": "reference.csv", "output": "fit"}


def prepared(function, folder):
    """Run a function of this file in a process of its own, since a child inherits its parent's peak memory."""
    script = f"import goals, pathlib; goals.{function.__name__}(pathlib.Path({str(folder)!r}))"
    return subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, text=True)


def run(folder, command, positional, options, repeats=1, **popen):
    return min(whole_process(command_words(command, positional, options), folder, **popen)[0] for _ in range(repeats))


def write_unit(folder):
    from aqcal import simulate
    from aqcal.files import write_table

    fleet = simulate.fleet(electrochemical=1, particle=0, field_days=30, step="1min")
    for name in ("colocation", "reference", "field", "truth"):
        write_table(getattr(fleet, name), folder / f"{name}.csv")


def print_one_hour(folder):
    import aqcal

    calibration, minutes = aqcal.load(folder / "fit"), aqcal.convert(folder / "field.csv")
    for recent in (aqcal.convert(minutes, average="1h").tail(7 * 24), minutes.tail(7 * 1440)):
        start = recent["time"].dt.truncate("1h").max()
        runs = timeit.repeat(lambda: calibration.apply(recent, start=start), number=1, repeat=50)  # noqa: B023
        print(1000 * statistics.median(runs))


def write_hundred_million(folder):
    """Ten units that log for ten million minutes: one simulated month, repeated."""
    import polars as pl

    import aqcal
    from aqcal.files import write_table

    month = aqcal.convert(folder / "field.csv").with_columns(pl.col(pl.Float64).round(1))
    parts = (
        month.with_columns(pl.col("time") + timedelta(days=30 * turn), device=pl.lit(f"ec{unit + 1}"))
        for unit in range(10)
        for turn in range(10**7 // month.height + 1)
    )
    write_table(parts, folder / "huge.csv")
    hours = aqcal.convert(folder / "truth.csv", average="1h").select("time", "no2 (ppb)")
    hours = hours.filter(pl.col("time") >= month["time"].min())
    turns = range(10**7 // month.height + 1)
    reference = (hours.with_columns(pl.col("time") + timedelta(days=30 * turn)) for turn in turns)
    write_table(reference, folder / "huge-reference.csv")


def write_card_files(folder):
    """A year of daily files in the layout of a PurpleAir card."""
    import polars as pl

    from aqcal import simulate

    rows = simulate.fleet(electrochemical=0, particle=1, colocation_days=365, field_days=1, step="2min").colocation
    sizes = [f"pm{size}_{kind}" for kind in ("cf_1", "atm") for size in ("1_0", "2_5", "10_0")]
    counts = [f"p_{size}_um" for size in ("0_3", "0_5", "1_0", "2_5", "5_0", "10_0")]
    card = rows.select(
        pl.col("time").dt.to_string("%Y/%m/%dT%Tz").alias("UTCDateTime"),
        mac_address=pl.lit("aa:bb:cc:0:11:22"),
        firmware_ver=pl.lit(7.02),
        hardware=pl.lit("2.0+BME280+PMSX003-B+PMSX003-A"),
        current_temp_f=(pl.col("temperature (degC)") * 1.8 + 32).round(),
        current_humidity=pl.col("humidity (%)").round(),
        **dict.fromkeys(("current_dewpoint_f", "pressure", "adc", "mem", "rssi", "uptime"), pl.lit(1000.0)),
        **{
            name + end: pl.col(f"pm25_{twin} (ug/m3)")
            for end, twin in (("", "a"), ("_b", "b"))
            for name in sizes + counts
        },
    )
    (folder / "card").mkdir()
    for (day,), part in card.group_by(pl.col("UTCDateTime").str.head(10).str.replace_all("/", "").alias("day")):
        part.write_csv(folder / f"card/{day}.csv", float_precision=2)


def write_big_network(folder):
    from aqcal import simulate
    from aqcal.files import write_table

    network = simulate.network(sensors=4000, stations=60, days=365, width_km=100)
    write_table(network.parts(), folder / "network.parquet")
    write_table(network.stations, folder / "stations.csv")
    write_table(network.sites, folder / "sites.csv")


def start_up(folder):
    yield "aqcal --help (s)", run(folder, "--help", [], {}, repeats=5).seconds, 0.3
    yield (
        "import aqcal (s)",
        min(whole_process([sys.executable, "-c", "import aqcal"])[0] for _ in range(5)).seconds,
        0.3,
    )


def one_hour(folder):
    hourly, by_minute = map(float, prepared(print_one_hour, folder).split())
    yield "One new hour, four gases, with a week of hourly means (ms)", hourly, 10
    yield "The same, with a week of minute readings (ms)", by_minute, 10


def report(folder):
    with_page, without = (
        run(folder, "fit", ["colocation.csv"], options, 3).seconds for options in (FIT, FIT | {"report": False})
    )
    yield "What the report adds to a one-unit fit (s)", with_page - without, 2


def cores(folder):
    def outputs(count):
        pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])}
        run(folder, "fit", ["colocation.csv"], FIT, **pinned)
        run(folder, "apply", ["fit/model.aqcal", "field.csv"], {"output": "values.csv"}, **pinned)
        return [(folder / name).read_bytes() for name in ("fit/model.aqcal", "fit/summary.json", "values.csv")]

    runs = zip(outputs(1), outputs(2), outputs(2), strict=True)
    yield "Output files that differ between one core, two, and two again", sum(len(set(same)) > 1 for same in runs), 0


def card(folder):
    prepared(write_card_files, folder)
    yield "convert, 365 PurpleAir card files (s)", run(folder, "convert", ["card"], {"output": "out.csv"}, 3).seconds, 3


def huge(folder):
    prepared(write_hundred_million, folder)
    for command, positional, options, most in (
        ("fit", ["huge.csv"], {"reference": "huge-reference.csv", "report": False, "output": "huge-fit"}, 2000),
        ("apply", ["fit/model.aqcal", "huge.csv"], {"pooled": True, "output": "out.parquet"}, 4000),
        ("convert", ["huge.csv"], {"output": "out.parquet"}, 4000),
    ):
        found = run(folder, command, positional, options)
        yield f"{command}, 100 million rows of CSV, in {found.seconds:.0f} s (MB)", found.megabytes, most


def network(folder):
    prepared(write_big_network, folder)
    found = run(
        folder, "network", ["network.parquet"], {"stations": "stations.csv", "sites": "sites.csv", "output": "out"}
    )
    yield "network, 4,000 sensors for a year (s)", found.seconds, 120
    yield "network, 4,000 sensors for a year (MB)", found.megabytes, 3000


def main():
    goals = {goal.__name__: goal for goal in (start_up, one_hour, report, cores, card, huge, network)}
    missed = False
    print("| Goal | Measured | At most |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepared(write_unit, folder)
        run(folder, "fit", ["colocation.csv"], FIT)
        for name in sys.argv[1:] or goals:
            for label, value, most in goals[name](folder):
                print(f"| {label} | {value:.{0 if value >= 100 else 2}f} | {most} |", flush=True)
                missed |= value > most
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
