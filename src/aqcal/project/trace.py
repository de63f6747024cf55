"""The commands that question a project's store: `trace` and `values`."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, Unpack

import numpy as np
import polars as pl

from aqcal.data.choice import pollutants_in
from aqcal.data.devices import listing
from aqcal.data.options import OutputOptions, names_in, output_options
from aqcal.errors import InputError, Remedy
from aqcal.files import PathName, plain
from aqcal.models.flags import MEANINGS
from aqcal.outputs.destinations import Destination
from aqcal.pollutants import label
from aqcal.project.ledger import STORED, By, Ledger, during, wide
from aqcal.project.project import Project
from aqcal.project.publishing.publication import Publication, with_sites
from aqcal.project.readings import MEANS, SENSORS, STATIONS
from aqcal.project.store import STORE, instant_of, opened, text_of
from aqcal.records.clock import ONE_TICK, instant_text, times_of
from aqcal.report.result import Result
from aqcal.report.text import count

_ORIGINS = {
    "colocation": "was fitted to this unit beside a reference",
    "pooled": "is shared by the units of the first co-location",
    "stations": "was learnt from the stations in the area",
    "equation": "is a published equation",
    "file": "came from a model file",
}
_MOST_FILES = 12


def trace(
    folder: PathName,
    *,
    time: str | date,
    device: str | None = None,
    site: str | None = None,
    pollutant: Sequence[str] | None = None,
    as_of: str | date | int | None = None,
    output: PathName | None = None,
) -> Result:
    """Say what made a value: its readings and their files, its calibration, its flags, and every earlier version.

    Parameters
    ----------
    folder
        The project's folder.
    time
        Any time within the value's period, such as 2025-03-31T14:00, in the project's zone unless it states its own.
    device
        The sensor.
    site
        The site, in place of the sensor that stood there.
    pollutant
        Trace only these pollutants.
    as_of
        Trace the value as it stood on this date, or after the run with this number.
    output
        Folder for summary.json, which holds the whole answer.
    """
    project = Project(folder)
    if (device is None) == (site is None):
        raise InputError("Say whose value to trace.", Remedy("Pass {},", "device"), Remedy("or else {}.", "site"))
    by: By = "site" if device is None else "device"
    name, run = project.named([device or site or ""], by)[0], project.run_at(as_of)
    versions = _versions(project, by, name, project.instant(time, "time"), run)
    versions = versions.filter(pl.col("pollutant").is_in(wanted)) if (wanted := pollutants_in(pollutant)) else versions
    if versions.is_empty():
        raise InputError(
            f"{name} has no value{''.join(f' of {label(name)}' for name in wanted[:1])} at "
            f"{instant_text(project.instant(time, 'time'))}{'' if run is None else f' after run {run}'}.",
            Remedy("Check {}.", "time"),
        )
    started = project.runs().select("run", stored="started")
    versions = versions.join(started, "run", "left").sort("device", "pollutant", "run")
    traced = [_traced(project, rows, run) for rows in versions.partition_by("device", "pollutant")]
    result = Result(
        command="trace",
        facts={"as_of": run, "values": traced},
        notes=[line for found in traced for line in _told(found)],
        frames={"versions": versions},
    )
    if output is not None:
        project.require_outside(output)
        result.write(output)
    return result


def _versions(project: Project, by: By, name: str, instant: np.datetime64, run: int | None) -> pl.DataFrame:
    """Every version of the values whose period holds an instant, as far as a run knew them."""
    earliest = instant - np.timedelta64(project.settings.period.length)

    ledger, months = Ledger(project.folder / STORE), {str(x.astype("datetime64[M]")) for x in (earliest, instant)}
    rows = pl.concat(ledger.versions(month, during((earliest + 1, instant + 1))) for month in sorted(months))
    if run is not None:
        known = pl.when(pl.col("replaced_by") <= run).then(pl.col("replaced_by", "replaced_because"))
        rows = rows.filter(pl.col("run") <= run).with_columns(known)
    rows = rows.filter((pl.col(by) == name).any().over("device"))
    return rows.filter(pl.col("time") == pl.col("time").max().over("device"))


def _traced(project: Project, versions: pl.DataFrame, run: int | None) -> dict[str, Any]:
    """All that is known of one value."""
    last, start = versions.row(-1, named=True), times_of(versions)[-1]
    end = start + np.timedelta64(project.settings.period.length)
    spans = project.calibrations(as_of=run, every=True).filter(
        pl.col("calibration") == pl.lit(last["calibration"], pl.String),
        (pl.col("since") <= last["time"]).fill_null(True),
        (pl.col("until") > last["time"]).fill_null(True),
        device=last["device"],
        pollutant=last["pollutant"],
    )
    calibration = spans.sort("run").drop("device", "replaced_by").row(-1, named=True) if spans.height else None
    if calibration:
        name = calibration["calibration"]
        calibration |= {"file": project.model_file(name), "inputs": project.inputs(name)}
    query = """
        SELECT DISTINCT path, sha256, run FROM coverage JOIN files USING (file)
        WHERE kind = ?1 AND device = coalesce(?2, device) AND month IN (?3, ?4) AND first < ?5 AND last >= ?6
            AND run <= ?7 AND (state != 'dropped' OR ended > ?7) ORDER BY path
    """
    standing = last["run"] if last["replaced_by"] or run is not None else project.last_run
    months = [str(instant.astype("datetime64[M]")) for instant in (start, end - ONE_TICK)]
    with opened(project.folder) as store:
        sheet = store.sheet(STORED, (last["device"], months[0]))
        during_it = *months, text_of(end), text_of(start), standing
        files = store.rows(query, SENSORS, last["device"], *during_it)
        stations = store.rows(query, STATIONS, None, *during_it) if sheet and STATIONS in sheet.facts else []
        records = store.rows(
            "SELECT path, sha256, run FROM files WHERE options = '' AND run <= ?1 AND coalesce(ended > ?1, TRUE) "
            "ORDER BY path",
            last["run"],
        )
        means = store.read(MEANS, (last["device"], months[0])) if run is None and not last["replaced_by"] else None
    signals = [] if means is None else means.filter(time=last["time"]).drop("time").to_dicts()
    flags = [flag for flag in (last["flag"] or "").split(";") if flag in MEANINGS]
    return plain(
        {
            **last,
            "flags": {flag: MEANINGS[flag] for flag in flags},
            "signals": signals[0] if signals else {},
            **{
                name: [dict(zip(("path", "sha256", "run"), row, strict=True)) for row in rows]
                for name, rows in (("files", files), ("stations", stations), ("records", records))
            },
            "made_by": calibration,
            "earlier": versions.head(-1),
        }
    )


def _told(found: Mapping[str, Any]) -> Iterator[str]:
    where = f" at {found['site']}" if found["site"] else ""
    yield f"{label(found['pollutant'])} of {found['device']}{where}, {_minute(found['time'])}: {_value_text(found)}"
    yield from (f"  Flag {flag}: {meaning}" for flag, meaning in found["flags"].items())
    yield f"  Stored by run {found['run']} on {_minute(found['stored'])}."
    if found["replaced_by"]:
        yield f"  Withdrawn by run {found['replaced_by']}, because {found['replaced_because']}."
    if signals := [f"{name} {value:.6g}" for name, value in found["signals"].items() if value is not None]:
        yield f"  The sensor's means: {', '.join(signals)}."
    yield from _files("Read from", found["files"])
    if made := found["made_by"]:
        fitted = f", from {_minute(made['fitted_from'])} to {_minute(made['fitted_to'])}" if made["fitted_from"] else ""
        yield f"  Calibration {made['calibration']} ({made['model']}) {_ORIGINS[made['origin']]}{fitted}."
        until = f"until {_minute(made['until'])}" if made["until"] else "with no end"
        yield f"  It serves from {_minute(made['since']) if made['since'] else 'the first reading'}, {until}."
        rows = f", on {count(made['rows'], 'row')}" if made["rows"] else ""
        scores = {"expected error": made["mae"], "held-out RMSE": made["rmse"], "R²": made["r2"]}
        if told := [f"{name} {score:.3g}" for name, score in scores.items() if score is not None]:
            yield f"  Its scores: {', '.join(told)}{rows}."
        yield f"  Its model file: {made['file']}"
        yield from _files("It was made from", made["inputs"])
    yield from _files("The stations' readings of that time", found["stations"])
    yield from _files("The operator's records then", found["records"])
    for old in reversed(found["earlier"]):
        source = f", from calibration {old['calibration']}" if old["calibration"] else ""
        yield f"  Earlier: {_value_text(old)}{source}, stored by run {old['run']} on {_minute(old['stored'])}."
        yield f"    Run {old['replaced_by']} replaced it, because {old['replaced_because']}."


def _minute(text: str) -> str:
    return instant_text(instant_of(text))


def _value_text(row: Mapping[str, Any]) -> str:
    flag = f" [{row['flag']}]" if row["flag"] else ""
    if row["value"] is None:
        return f"withheld{flag}"
    interval = "" if row["low"] is None else f" ({row['low']:.4g} to {row['high']:.4g})"
    return f"{row['value']:.4g} {row['unit']}{interval}{flag}"


def _files(heading: str, files: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if files:
        yield f"  {heading}:"
        yield from (f"    {file['path']}  SHA-256 {file['sha256']}" for file in files[:_MOST_FILES])
    if len(files) > _MOST_FILES:
        yield f"    and {count(len(files) - _MOST_FILES, 'more file')}"


def values(
    folder: PathName,
    *,
    output: PathName | None = None,
    by: By = "device",
    as_of: str | date | int | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    device: Sequence[str] | None = None,
    site: Sequence[str] | None = None,
    **options: Unpack[OutputOptions],
) -> pl.DataFrame | Result:
    """Give a project's values in the layout of calibrated output, each with the id of its calibration.

    Parameters
    ----------
    folder
        The project's folder.
    output
        A .csv, .parquet, .json or .geojson file, - for standard output, or the URL of a SQLite or PostgreSQL database.
    by
        Give a series for each device, or for each site across changes of device.
    as_of
        Give the table as it stood on this date, or after the run with this number.
    start
        First time to give.
    end
        Time to stop at. A date includes that day.
    device
        Give only these sensors.
    site
        Give only these sites.

    Returns
    -------
    DataFrame or Result
        Without `output`, the table as a polars frame.
    """
    wishes = output_options(options, has_output=output is not None)
    if options:
        raise TypeError(f"values() got an unexpected keyword argument {min(options)!r}")
    project = Project(folder)
    chosen = project.values(start, end, devices=names_in(device), sites=site, as_of=as_of, by=by)
    if chosen.is_empty():
        raise InputError(f"{project.folder} has no such values. Check the dates, or run 'aqcal run' first.")
    if output is None:
        return wide(chosen, by, calibrations=True)
    destination, notes = Destination.of(output, wishes), []
    files = [destination.file] if destination.file else []
    for file in files:
        project.require_outside(file)
    publication = Publication(project, wishes.get("include_private", False), exact_coordinates=True)
    if destination.needs_places:
        shown = publication.shown(chosen)
        hidden = sorted(set(chosen["site"].drop_nulls()) - set(shown["site"]))
        notes += [f"Left out as private or indoors: {listing(hidden)}."] if hidden else []
        table = publication.located(shown, by)
    else:
        table = with_sites(chosen, by) if destination.is_database else wide(chosen, by, calibrations=True)
    notes += destination.deliver([table], publication.credits)
    rows = table["device"].n_unique() if wishes.get("latest") else table.height
    facts = {"rows": rows, "as_of": project.run_at(as_of)}
    return Result(command="values", facts=facts, notes=[f"{count(rows, 'row')}.", *notes], written=files)
