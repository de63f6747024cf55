import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from pair import PM, later, pair

from aqcal import files
from aqcal.cli import main
from aqcal.cli.commands import COMMANDS
from aqcal.cli.parser import parsed

FIT = ["fit", "sensor.csv", "--reference", "reference.csv", "--model", "linear", "--no-report", "-o", "out"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sensor, reference = pair(device="=1+1")
    sensor.write_csv("sensor.csv")
    reference.write_csv("reference.csv")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_then_apply(folder, capsys):
    assert main(FIT) == 0
    assert sorted(path.name for path in (folder / "out").glob("[!.]*")) == ["model.aqcal", "summary.json"]
    assert json.loads((folder / "out/summary.json").read_text())["results"][0]["device"] == "=1+1"
    for name in ("values.csv", "values.parquet"):
        assert main(["apply", "out/model.aqcal", "sensor.csv", "-o", name]) == 0
    assert (folder / "values.csv").read_text().splitlines()[1].startswith("2025-01-06T00:00:00Z,'=1+1,")
    assert pl.read_parquet("values.parquet")[PM].equals(pl.read_csv("values.csv")[PM])
    assert "fitted 480" in capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"aqcal {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "spoil", "more", "cause"),
    [
        ("sensor.csv", lambda table: table.clear(), [], "sensor.csv"),
        ("reference.csv", lambda table: later(table, 9000), [], "do not overlap"),
        ("reference.csv", lambda table: table[:6], [], "reference.csv"),
        ("reference.csv", lambda table: table.with_columns(pl.lit(7.0).alias(PM)), [], "reference.csv"),
        ("reference.csv", lambda table: table.rename({PM: "no2 (ppb)"}), [], "no NO2 column in sensor.csv"),
        ("reference.csv", lambda table: table, ["--pollutant", "o3"], "no O3 column in reference.csv"),
        ("reference.csv", lambda table: table, ["--average", "soon"], "--average"),
        ("reference.csv", lambda table: table, ["--column", "absent=pm25"], "No column 'absent'"),
        ("reference.csv", lambda table: table, ["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(folder, capsys, name, spoil, more, cause):
    spoil(pl.read_csv(name, try_parse_dates=True)).write_csv(name)
    before = contents(folder)
    assert main([*FIT, *more]) == 2
    assert cause in capsys.readouterr().err
    assert contents(folder) == before
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("sensor", "output", "cause"),
    [
        ("sensor.csv", "sensor.csv", "overwrite an input"),
        ("sensor.csv", "sensor.csv/values.csv", "Cannot write"),
        ("sensor.csv", "values.docx", ".csv, .parquet"),
        ("reference.csv", "values.csv", "needs the signal"),
    ],
)
def test_a_refused_apply_loses_nothing(folder, capsys, sensor, output, cause):
    main(FIT)
    before = contents(folder)
    assert main(["apply", "out/model.aqcal", sensor, "-o", output]) == 2
    assert cause in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
def test_ctrl_c_or_a_full_disk_leaves_earlier_outputs_whole(folder, monkeypatch, failure, status):
    apply = ["apply", "out/model.aqcal", "sensor.csv", "-o", "values.csv"]
    main(FIT), main(apply)
    before = contents(folder)

    def fail(*_):
        raise failure

    monkeypatch.setattr(files, "_inert", fail)
    monkeypatch.setattr("aqcal.calibration.calibration.write_model", fail)
    assert [main([*FIT, "--start", "2025-01-10"]), main(apply)] == [status, status]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "given"),
    [
        ("convert a -o - b --timezone -05:00", {"files": ["a", "b"], "output": "-", "timezone": "-05:00"}),
        ("apply m a --shift -1h -o v", {"model": "m", "sensor": ["a"], "shift": "-1h", "output": "v"}),
        ("inspect --column x=no2 a --column y=o3", {"files": ["a"], "column": ["x=no2", "y=o3"]}),
        (
            "inspect a --site 1 2 --site 3 --date-order DMY",
            {"files": ["a"], "site": ["1", "2", "3"], "date_order": "dmy"},
        ),
        ("fetch weather --near -33.9,18.4 -o w", {"source": "weather", "near": "-33.9,18.4", "output": "w"}),
        ("values p --as-of 2025-05-01 -o v", {"folder": "p", "as_of": "2025-05-01", "output": "v"}),
        ("serve town --port 0 --no-browser", {"folder": "town", "port": 0, "browser": False}),
        ("run", {}),
    ],
)
def test_words_become_arguments(line, given):
    assert parsed(line.split()) == (line.split()[0], given)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fitt a", "the nearest is 'fit'"),
        ("-o out fit a", "command comes first"),
        ("apply m a -o v --poled", "the nearest is '--pooled'"),
        ("apply m a -o v --pool", "Unknown option '--pool'"),
        ("apply m a -o v -o w", "given twice"),
        ("apply m a", "--output"),
        ("apply m -o v", "SENSOR"),
        ("export m n -o v", "Unknown input 'n'"),
        ("explain m a -o v --rows many", "--rows"),
    ],
)
def test_a_wrong_word_is_named(capsys, line, cause):
    assert main(line.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "offered"), [("aqcal su", "summarize"), ("aqcal fit --reference-t", "--reference-timezone")]
)
def test_bash_completes_commands_and_options(folder, monkeypatch, capsys, line, offered):
    monkeypatch.setenv("HOME", str(folder))
    assert main(["--install-completion", "--shell", "bash"]) == 0
    (script,) = folder.glob(".local/**/aqcal")
    asking = f"source '{script}'; COMP_LINE='{line}' COMP_POINT={len(line)} _python_argcomplete aqcal; echo $COMPREPLY"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    answer = subprocess.run(["bash", "-c", asking], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert answer.stdout.split() == [offered]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "polars"}),
        (
            ["apply", "out/model.aqcal", "sensor.csv", "-o", "v.csv"],
            {"sklearn", "scipy", "pandas", "jinja2"},
        ),
        (["fit", "sensor.csv", "--reference", "reference.csv", "-o", "new"], {"sklearn", "pandas"}),
    ],
)
def test_heavy_libraries_load_only_where_needed(arguments, unwanted):
    main(FIT)
    script = f"import sys, aqcal.cli; assert aqcal.cli.main({arguments}) == 0; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted.intersection(loaded)
