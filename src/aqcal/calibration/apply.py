"""The `apply` command."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast, overload

import polars as pl

from aqcal.arrays import Mask
from aqcal.calibration.deployment import ApplyOptions, CheckOptions, Deployment, deploy
from aqcal.calibration.model_source import ModelSource
from aqcal.calibration.values import FieldEvidence, predict_device, values_table, with_covariates
from aqcal.data.options import output_options
from aqcal.errors import InputError, Remedy, spelled
from aqcal.files import PathName, is_table_file, staged_file, write_table
from aqcal.models.contract import Entry
from aqcal.models.flags import DOUBTS
from aqcal.parallel import each, on_cluster
from aqcal.pollutants import Header, label
from aqcal.readers.options import Sources
from aqcal.records.logbook import Logbook
from aqcal.records.signals import Signals
from aqcal.records.table import UNNAMED, Frame
from aqcal.report.result import Result


@overload
def apply(
    model: ModelSource,
    sensor: Sources,
    *,
    output: None = None,
    scheduler: str | None = None,
    **options: Unpack[CheckOptions],
) -> Frame: ...
@overload
def apply(
    model: ModelSource,
    sensor: Sources,
    *,
    output: PathName,
    scheduler: str | None = None,
    **options: Unpack[ApplyOptions],
) -> Result: ...
def apply(
    model: ModelSource,
    sensor: Sources,
    *,
    output: PathName | None = None,
    scheduler: str | None = None,
    **options: Unpack[ApplyOptions],
) -> Frame | Result:
    """Turn sensor readings into concentrations, each with a 90% interval and a flag.

    The files are read as they were for the fit, unless an option says otherwise.

    Parameters
    ----------
    model
        A model file, or the name of a published equation such as barkjohn2021.
    sensor
        Sensor files or folders.
    output
        A .csv, .parquet, .json or .geojson file, - for standard output, or the URL of a SQLite or PostgreSQL database.
    scheduler
        Address of a Dask scheduler to do the work on.

    Returns
    -------
    DataFrame or Result
        Without `output`, the table: pandas if the input was, else polars. With it, the counts of values and flags.
    """
    wishes, delivery = output_options(options, has_output=output is not None), None
    if output is not None and (wishes or not is_table_file(output)):
        from aqcal.calibration.delivery import Delivery  # a plain table loads none of this

        delivery = Delivery.of(output, wishes, options)
    deployment = deploy(model, sensor, **cast(CheckOptions, options))
    deployment.require_known_devices()
    deployment.require_signals()
    campaign, evidence = deployment.campaign, field_evidence(deployment, options)
    counts: Counter[tuple[str, str]] = Counter()
    parts = calibrated_parts(deployment, evidence)
    if output is not None or campaign.checks is not None:
        parts = _counted(parts, deployment.targets, counts)
    delivered: list[str] = []
    with on_cluster(scheduler):
        if output is None:
            table = pl.concat(parts)
        elif delivery:
            delivered = delivery.send(parts, deployment)
        else:
            with staged_file(output, campaign.paths) as scratch:
                write_table(parts, scratch)
    notes = [*campaign.notes, *(note for kind in evidence for note in kind.notes)]
    notes += [
        f"{label(name)}: {count:,} rows are flagged '{flag}'. {meaning}"
        for flag, meaning in DOUBTS.items()
        for (name, key), count in sorted(counts.items())
        if key == f"flag {flag}"
    ]
    if campaign.checks is not None and not any(key == "flag checked" for _, key in counts):
        notes.append("No check overlaps the readings enough, so nothing was corrected.")
    if campaign.stations and "constants" in deployment.model.stations:
        notes.append(f"This recipe corrects each sensor by itself, so {spelled('stations')} was not used.")
    if output is not None:
        return _receipt(deployment, counts, [*notes, *delivered], delivery.files if delivery else [Path(output)])
    for note in notes:  # a table has no place for them
        if note not in deployment.model.summary.get("notes", ()):
            warnings.warn(note, stacklevel=2)
    return table.to_pandas() if campaign.from_pandas else table


def field_evidence(deployment: Deployment, options: CheckOptions) -> list[FieldEvidence]:
    """The evidence that a campaign holds for its calibration, in the order in which it corrects the values."""
    evidence: list[FieldEvidence] = []  # most jobs have none, and so load none of its code
    if "sites" in deployment.model.stations or (deployment.campaign.stations and not deployment.model.reads_stations):
        from aqcal.calibration.evidence.fleet import fleet_evidence

        evidence.append(fleet_evidence(deployment))
    elif deployment.model.reads_stations:
        from aqcal.calibration.evidence.stations import station_evidence

        evidence.append(station_evidence(deployment))
    if deployment.campaign.checks is not None:
        from aqcal.calibration.evidence.checks import check_evidence

        evidence.append(check_evidence(deployment, options.get("tube_bias"), options.get("check_noise")))
    return evidence


@dataclass(frozen=True)
class _DeviceJob:
    """One device's work, with all that it needs, so that it can run anywhere."""

    entries: Sequence[Entry]
    signals: Signals
    targets: Sequence[Header]
    log: Logbook
    evidence: Sequence[FieldEvidence]
    wanted: Mask

    def run(self) -> pl.DataFrame:
        predictions = predict_device(self.entries, self.signals, self.targets, self.log, self.evidence)
        return values_table(self.signals, predictions, self.wanted)


def calibrated_parts(deployment: Deployment, evidence: Sequence[FieldEvidence] = ()) -> Iterator[pl.DataFrame]:
    """The output table, one device at a time."""
    campaign, devices = deployment.campaign, deployment.campaign.sensors.devices
    jobs: Iterable[_DeviceJob] = (
        _DeviceJob(
            deployment.entries_for(signals.device),
            with_covariates(signals, evidence),
            deployment.targets,
            campaign.log,
            [kind.for_device(signals) for kind in evidence],
            signals.logged & campaign.in_window(signals),
        )
        for signals in deployment.signals()
    )
    rows = 0
    for part in each(_DeviceJob.run, jobs, "Calibrating", total=len(devices), portable=True):
        rows += part.height
        yield part.drop("device") if list(devices) == [UNNAMED] else part
    if not rows:
        raise InputError(
            f"{campaign.sensors.label} has no readings between the start and the end.",
            Remedy("Check {}.", "end" if campaign.start is None else "start"),
        )


def _counted(
    parts: Iterable[pl.DataFrame], targets: Sequence[Header], counts: Counter[tuple[str, str]]
) -> Iterator[pl.DataFrame]:
    for part in parts:
        for target in targets:
            counts[target.name, "values"] += part[str(target)].count()
            counts[target.name, "withheld"] += part[str(target)].null_count()
            for text, count in part[f"{target.name}_flag"].drop_nulls().value_counts().iter_rows():
                counts.update({(target.name, f"flag {flag}"): count for flag in text.split(";") if "=" not in flag})
        yield part


def _receipt(
    deployment: Deployment, counts: Counter[tuple[str, str]], notes: Sequence[str], written: list[Path]
) -> Result:
    results = [
        {
            "pollutant": name,
            "unit": unit,
            "values": counts[name, "values"],
            "withheld": counts[name, "withheld"],
            "flags": {
                key.removeprefix("flag "): count
                for (pollutant, key), count in sorted(counts.items())
                if pollutant == name and key.startswith("flag ")
            },
        }
        for name, unit in deployment.targets
    ]
    lines = [row | {"flags": ", ".join(f"{flag} {n}" for flag, n in row["flags"].items())} for row in results]  # type: ignore[attr-defined]
    dropped = deployment.dropped_rows
    return Result(
        facts={"calibration": deployment.model.id, "results": results, "dropped": dropped},
        headline=pl.DataFrame(lines),
        notes=[
            f"The values are from calibration {deployment.model.id}.",
            *notes,
            *(f"Dropped {count}: {reason}." for reason, count in dropped.items()),
        ],
        written=written,
    )
