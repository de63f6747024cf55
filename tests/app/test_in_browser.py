import shlex

import polars as pl
import pytest
from pair import PM, later, pair
from playwright.sync_api import expect

import aqcal
from aqcal.cli import main

expect.set_options(timeout=90_000)


@pytest.fixture
def page(chromium, address):
    page, problems = chromium.new_page(timezone_id="Africa/Kampala"), []
    page.set_default_timeout(90_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or problems.append(sent.url))
    page.goto(address)
    yield page
    page.close()
    assert not problems


def press(page, name, within="body"):
    with page.expect_navigation():
        page.locator(within).get_by_role("button", name=name, exact=True).click()


def add(page, slot, files, shows="Recognised"):
    with page.expect_navigation():
        page.locator(f"#{slot} input[type=file]").set_input_files(files)
    expect(page.locator(f"#{slot}")).to_contain_text(shows)


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    started.value.save_as(folder / started.value.suggested_filename)
    return folder / started.value.suggested_filename


def upload(name, table):
    return {"name": name, "mimeType": "text/csv", "buffer": table.write_csv().encode()}


def test_the_whole_job_on_real_files(page, shared, tmp_path, monkeypatch):
    raw = shared / "data/raw"
    add(
        page, "sensor", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Buy batteries"}, "That did not work"
    )
    press(page, "Remove notes.txt")
    add(page, "sensor", raw / "AQ_88.csv")
    expect(page.frame_locator("#sensor iframe").locator(".trace").first).to_be_attached()
    add(page, "reference", raw / "MUK-BAM.csv", "Why is this asked?")
    expect(page.locator("#reference [name=typed]")).to_have_value("Africa/Kampala")
    press(page, "Continue", "#reference")
    expect(page.locator("#reference")).to_contain_text("BAM-1022")

    press(page, "Calibrate")
    for answer in ("The column 'ConcHR(ug/m3)' holds PM2.5", "The column 'field1' holds PM2.5"):
        expect(page.locator("#fit").get_by_label(answer).first).to_be_checked()
        press(page, "Continue", "#fit")
    expect(page.locator("#fit")).to_contain_text("In the field, expect an average error")
    assert "<html" in download(page, "Download the report", tmp_path).read_text()
    model = download(page, "Download the model", tmp_path)

    monkeypatch.chdir(raw)
    assert main([*shlex.split(page.locator("pre").inner_text())[1:-1], str(tmp_path / "same")]) == 0
    assert aqcal.load(tmp_path / "same").summary()["results"] == aqcal.load(model).summary()["results"]

    page.get_by_role("link", name="Next: apply").click()
    add(page, "field", raw / "AQ_88.csv")
    press(page, "Apply the model")
    values = pl.read_csv(download(page, "Download the values", tmp_path))
    assert values[PM].equals(aqcal.apply(model, raw / "AQ_88.csv")[PM])


@pytest.mark.parametrize(
    ("task", "action", "link"),
    [
        ("Evaluate", "Evaluate", "Read the report"),
        ("Correct a network", "Correct the network", "Download the values"),
        ("Find failing sensors", "Check the sensors", "Read the report"),
    ],
)
def test_each_task_runs_on_the_demo_data(page, task, action, link):
    page.get_by_role("link", name=task, exact=True).click()
    press(page, "Try the demo data")
    press(page, action)
    expect(page.get_by_role("link", name=link)).to_be_visible()


def test_a_shifted_clock_is_asked_about_by_keyboard_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    sensor, reference = pair(device="<img src=x onerror=alert(1)>")
    add(page, "sensor", upload("<b>log.csv", later(sensor, 2)))
    add(page, "reference", upload("monitor.csv", reference))
    for button, shown in (("Calibrate", "Move the sensor's times 2h earlier"), ("Continue", "Download the model")):
        for _ in range(80):
            page.keyboard.press("Tab")
            if (
                page.evaluate("document.activeElement.matches('button') && document.activeElement.textContent")
                == button
            ):
                break
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#fit")).to_contain_text(shown)
    expect(page.locator("#sensor .name")).to_have_text("<b>log.csv")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_fit_can_be_cancelled(page, tmp_path):
    sensor, reference = pair(days=90)
    fleet = pl.concat(sensor.with_columns(device=pl.lit(f"unit{number}")) for number in range(300))
    fleet.write_parquet(tmp_path / "fleet.parquet")
    add(page, "sensor", tmp_path / "fleet.parquet")
    add(page, "reference", upload("monitor.csv", reference))
    press(page, "Calibrate")
    expect(page.locator("#fit [role=status]")).to_contain_text("of 300")
    press(page, "Cancel", "#fit")
    expect(page.locator("#fit")).to_contain_text("Cancelled")


def test_a_published_equation_needs_no_model(page, tmp_path):
    page.get_by_role("link", name="Apply", exact=True).click()
    sensor = pair(days=2)[0]
    add(page, "field", upload("field.csv", sensor))
    press(page, "Apply the model")
    expect(page.locator("#apply")).to_contain_text("Give a model.aqcal, or an equation")
    page.get_by_label("With").select_option("barkjohn2021")
    press(page, "Apply the model")
    assert pl.read_csv(download(page, "Download the values", tmp_path))[PM].equals(
        aqcal.apply("barkjohn2021", sensor)[PM]
    )


def test_an_export_asks_which_sensor(page, tmp_path):
    page.get_by_role("link", name="Export", exact=True).click()
    press(page, "Try the demo data")
    page.get_by_role("combobox").select_option("c")
    press(page, "Export")
    page.get_by_label("pm2").check()
    press(page, "Continue")
    assert "for the device pm2" in download(page, "Download the export", tmp_path).read_text()
