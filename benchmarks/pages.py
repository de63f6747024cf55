"""Time what happens in a browser, on simulated inputs: opening large reports, and the app's main job. Needs Chromium.

python benchmarks/pages.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import write_inputs
from playwright.sync_api import sync_playwright

import aqcal
from aqcal import simulate


def large_reports(folder):
    fleet = simulate.fleet(electrochemical=0, particle=200, field_days=1)
    yield "fit, 200 devices", aqcal.fit(fleet.colocation, fleet.reference).report(folder / "fit.html")
    yield "evaluate, 200 devices", aqcal.evaluate(fleet.colocation, fleet.reference).report(folder / "fleet.html")
    year = simulate.fleet(electrochemical=0, particle=1, colocation_days=365, field_days=1, step="1min")
    result = aqcal.evaluate(year.colocation, year.reference, average="1min")
    yield "evaluate, a year of minutes", result.report(folder / "year.html")


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main_job(page, folder):
    """The seconds from giving each file until it is recognised, and from each button until its download."""

    def add(slot, name):
        page.locator(f"#{slot} input[type=file]").set_input_files(folder / name)
        page.locator(f"#{slot}").get_by_text("Recognised").wait_for()

    def run(button, link):
        page.get_by_role("button", name=button, exact=True).click()
        page.get_by_role("link", name=link).wait_for()

    yield seconds(lambda: add("sensor", "colocation.csv"))
    add("reference", "reference.csv")
    yield seconds(lambda: run("Calibrate", "Download the model"))
    page.get_by_role("link", name="Next: apply").click()
    yield seconds(lambda: add("field", "field.csv"))
    yield seconds(lambda: run("Apply the model", "Download the values"))


def main():
    serve = [sys.executable, "-m", "aqcal", "serve", "--port", "0", "--no-browser"]
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, page = Path(scratch), playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        print("| Report | MB | Opens in (s) |\n|---|--:|--:|")
        for name, path in large_reports(folder):
            opening = seconds(lambda path=path: page.goto(path.as_uri()))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} | {opening:.1f} |")
        print("\n| The app (s) | Read co-location | Calibrate | Read field file | Apply |\n|---|--:|--:|--:|--:|")
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                for size in ("small", "usual"):
                    write_inputs(folder, size)
                    page.goto(address)
                    print(f"| {size} | {' | '.join(f'{taken:.1f}' for taken in main_job(page, folder))} |")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
