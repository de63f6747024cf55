"""Time `aqcal network` on a simulated year of hourly data in Parquet. Needs about 4 GB of scratch space."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aqcal import simulate
from aqcal.files import write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=4000)
    sensors = parser.parse_args().sensors
    network = simulate.network(sensors=sensors, stations=40, days=365, width_km=150, beside=min(10, sensors))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_table(network.parts(), folder / "sensors.parquet")
        write_table(network.stations, folder / "stations.parquet")
        write_table(network.sites, folder / "sites.csv")
        command = [Path(sys.executable).with_name("aqcal"), "network", "sensors.parquet"]
        command += ["--stations", "stations.parquet", "--sites", "sites.csv", "-o", "out"]
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True)
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{sensors:,} sensors: {seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of processor time")
        print(f"peak memory: {used.ru_maxrss / 1e6:.2f} GB")  # Linux counts it in kB
        for path in sorted((folder / "out").glob("*.*")):
            print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
