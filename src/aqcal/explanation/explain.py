"""The `explain` command."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from aqcal.arrays import Floats
from aqcal.calibration.apply import field_evidence
from aqcal.calibration.deployment import Deployment, ModelOptions, deploy
from aqcal.calibration.model_source import ModelSource
from aqcal.calibration.values import FieldEvidence, with_covariates
from aqcal.data.campaign import Failure
from aqcal.data.choice import pollutants_in
from aqcal.data.options import names_in
from aqcal.errors import InputError, Remedy, spelled
from aqcal.explanation.explanation import Explanation, explain_entry
from aqcal.files import PathName
from aqcal.models.contract import Entry
from aqcal.parallel import each
from aqcal.pollutants import label
from aqcal.readers.options import Sources
from aqcal.records.signals import Signals
from aqcal.records.table import for_output
from aqcal.report.result import Result
from aqcal.report.tables import stacked
from aqcal.report.text import listing, subject_of

if TYPE_CHECKING:
    from aqcal.report.blocks import Page

MOST_OF_NETWORK = 24
"""Sensors of a network that are explained unasked. A network may have thousands."""
_LEADING = 3  # signals printed for each model


def explain(
    model: ModelSource,
    sensor: Sources,
    reference: Sources | None = None,
    *,
    output: PathName | None = None,
    pollutant: Sequence[str] | None = None,
    only: Sequence[str] | None = None,
    rows: int = 200,
    exact: bool = False,
    exact_coordinates: bool = False,
    report: bool = True,
    **reading: Unpack[ModelOptions],
) -> Result:
    """Show what a model's values depend on: SHAP values, permutation importance and partial dependence.

    Everything is by raw signal. Linear models also get their coefficients and diagnostics.

    Parameters
    ----------
    model
        A model file, or the name of a published equation such as barkjohn2021.
    sensor
        Sensor files or folders.
    reference
        A reference monitor's files, to measure what each signal does for the error. Best from after the fit.
    output
        Folder for summary.json, report.html and the tables.
    pollutant
        Explain only these pollutants.
    only
        Explain only these devices, or "all". By default all, but at most 24 of a network's sensors.
    rows
        How many rows get SHAP values: 200 by default.
    exact
        Try every subset of the signals, however long it takes. The time doubles with each signal.
    exact_coordinates
        Show coordinates in full. Without it they are rounded to about a kilometre.
    report
        Write report.html.
    """
    if rows < 2:
        raise InputError("SHAP values compare rows with one another.", Remedy("Pass {} or more.", "rows", 2))
    deployment = deploy(model, sensor, reference, **reading)
    devices, remarks = _chosen_devices(deployment, names_in(only))
    entries = _chosen_entries(deployment, devices, pollutants_in(pollutant))
    campaign, evidence = deployment.campaign, field_evidence(deployment, {})

    def jobs() -> Iterator[tuple[Entry, Signals, Floats, list[FieldEvidence]]]:
        for means in filter(lambda means: means.device in entries, deployment.signals()):
            signals = campaign.log.without_excluded(with_covariates(means, evidence))[0]
            own = [kind.for_device(means) for kind in evidence]
            for entry in entries[signals.device]:
                yield entry, signals, deployment.reference(signals, entry.model.target), own

    def run(job: tuple[Entry, Signals, Floats, list[FieldEvidence]]) -> Explanation | Failure:
        entry, signals, measured, own = job
        wanted, name = signals.logged & campaign.in_window(signals), entry.model.target.name
        try:
            found = explain_entry(entry, signals, wanted, measured, own, count=rows, exact=exact)
            return found if exact_coordinates else found.with_coarse_coordinates()
        except InputError as error:
            where = f"{subject_of(name, signals.device)} in {campaign.sensors.label}"
            return Failure(signals.device, name, error.about(where))

    outcomes = list(each(run, jobs(), "Explaining", total=sum(map(len, entries.values()))))
    result = _result(deployment, outcomes, [*(note for kind in evidence for note in kind.notes), *remarks])
    if output is not None:
        result.write(output, report=report)
    return result


def _chosen_devices(deployment: Deployment, asked: Sequence[str]) -> tuple[Sequence[str], list[str]]:
    """The devices to explain, and a note if they are a sample. The others still serve as neighbours."""
    devices = deployment.campaign.sensors.devices
    if unknown := [name for name in asked if name not in (*devices, "all")]:
        raise InputError(
            f"{deployment.campaign.sensors.label} holds no device {listing(unknown)}.",
            Remedy(
                f"For {{}}, choose from: {listing([name or 'one with no name' for name in devices], most=10)}.", "only"
            ),
        )
    if asked and set(asked) <= set(devices):
        return asked, []
    if asked or not deployment.model.stations or len(devices) <= MOST_OF_NETWORK:
        return devices, []
    note = f"{MOST_OF_NETWORK} of the {len(devices):,} sensors were chosen. {spelled('only')} takes others, or all."
    return [devices[turn * len(devices) // MOST_OF_NETWORK] for turn in range(MOST_OF_NETWORK)], [note]


def _chosen_entries(
    deployment: Deployment, devices: Sequence[str], pollutants: Sequence[str]
) -> dict[str, list[Entry]]:
    deployment.require_known_devices()
    entries = {
        device: [
            entry for entry in deployment.entries_for(device) if not pollutants or entry.model.target.name in pollutants
        ]
        for device in devices
    }
    chosen = [entry for served in entries.values() for entry in served]
    if not chosen or {*pollutants} - {entry.model.target.name for entry in chosen}:
        raise InputError(
            f"The model does not give {', '.join(map(label, pollutants)) or 'anything'} for the devices in "
            f"{deployment.campaign.sensors.label}. It holds: {', '.join(target.name for target in deployment.targets)}."
        )
    deployment.require_signals(chosen)
    return entries


def _result(deployment: Deployment, outcomes: Sequence[Explanation | Failure], remarks: Sequence[str]) -> Result:
    explanations = [found for found in outcomes if isinstance(found, Explanation)]
    failures = [found for found in outcomes if isinstance(found, Failure)]
    if not explanations:
        raise failures[0].error
    notes = [*deployment.campaign.notes, *remarks, *(f"Not explained: {failure.error}" for failure in failures)]
    if deployment.campaign.reference and (lacking := sum(found.measured_on == "values" for found in explanations)):
        notes.append(
            f"{deployment.campaign.reference.label} has too few values beside {lacking} of the {len(explanations)} "
            "models, so their importance is measured against their own values."
        )
    parts = [(found.device, found.entry.model.target, _tables(found)) for found in explanations]
    names = dict.fromkeys(name for *_, tables in parts for name in tables)
    leading = stacked((device, target, tables["importance"].head(_LEADING)) for device, target, tables in parts)

    def page() -> "Page":
        from aqcal.explanation.page import explanation_page

        return explanation_page(explanations, notes, deployment.campaign.sensors.label)

    return Result(
        command="explain",
        facts={
            "results": [_result_line(found) for found in explanations],
            "failed": [failure.facts() for failure in failures],
            "dropped": deployment.dropped_rows,
            "notes": notes,
        },
        headline=for_output(leading.select("device", "pollutant", "unit", "signal", "mean_abs_shap", "mse_rise")),
        notes=notes,
        frames={
            name: stacked((device, target, tables[name]) for device, target, tables in parts if name in tables)
            for name in names
        },
        page=page,
        inputs=deployment.campaign.paths,
        as_pandas=deployment.campaign.sensors.from_pandas,
    )


def _tables(found: Explanation) -> dict[str, pl.DataFrame]:
    tables = {"importance": _importance(found), "shap": found.shap_table(), "dependence": found.dependence}
    optional = {"coefficients": found.coefficients}
    if (diagnosis := found.diagnosis) is not None:
        optional |= {"least_squares": diagnosis.coefficients, "dominance": diagnosis.dominance}
        if diagnosis.subsets is not None:
            optional["subsets"] = diagnosis.subsets.with_columns(pl.col("terms").list.join(", "))
    return tables | {name: table for name, table in optional.items() if table is not None}


def _importance(found: Explanation) -> pl.DataFrame:
    return found.shapley.importance().join(found.importance, on="signal", maintain_order="left")


def _result_line(found: Explanation) -> dict[str, Any]:
    model, shap = found.entry.model, found.shapley
    return {
        "device": found.device,
        "pollutant": model.target.name,
        "unit": model.target.unit,
        "model": model.name,
        "rows": found.rows,
        "shap": {"rows": len(shap.rows), "background": len(shap.background), "base": shap.base, "exact": shap.exact},
        "importance_measured_on": found.measured_on,
        "importance": _importance(found).to_dicts(),
        "coefficients": None if found.coefficients is None else found.coefficients.to_dicts(),
        "least_squares": None if found.diagnosis is None else found.diagnosis.statistics,
    }
