import json

from aqcal.cli import main


def results(folder):
    return json.loads((folder / "summary.json").read_text())["results"]


def test_a_thingspeak_feed_beside_a_bam_1022(shared, tmp_path):
    raw = shared / "data/raw"
    columns = ["ConcHR(ug/m3)=pm25 (ug/m3)", "field1=pm25_a (ug/m3)", "field3=pm25_b (ug/m3)"]
    options = ["--timezone", "Africa/Kampala", *(f"--column={column}" for column in columns), "-o", str(tmp_path)]
    assert main(["fit", str(raw / "AQ_88.csv"), "--reference", str(raw / "MUK-BAM.csv"), *options]) == 0
    (line,) = results(tmp_path)
    assert line["rows"] > 800
    assert line["inputs"] == ["pm25_a (ug/m3)", "pm25_b (ug/m3)"]
    assert line["validation"]["mae"] < line["mae_before"]


def test_sensors_and_reference_in_one_file(shared, tmp_path):
    options = ["--timezone", "+01:00", "--reference-column", "NO2(GT)=no2 (ug/m3)", "--no-report", "-o", str(tmp_path)]
    assert main(["fit", str(shared / "data/raw/AirQualityUCI.csv"), *options]) == 0
    (line,) = results(tmp_path)
    assert line["rows"] > 7000
    assert all(name.split(" ")[0].endswith(("mox", "temperature", "humidity", "ah")) for name in line["inputs"])
