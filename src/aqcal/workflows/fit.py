"""The `fit` command."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Unpack

from aqcal.files import PathName
from aqcal.models import catalog
from aqcal.readers.options import PairOptions, Sources
from aqcal.storage.model_file import ModelFile
from aqcal.workflows.calibration import Calibration, results_table
from aqcal.workflows.fit_summary import fit_summary, remembered_reading
from aqcal.workflows.fitting import fit_cases, pooled_entries
from aqcal.workflows.inputs import colocate

if TYPE_CHECKING:
    from aqcal.report.blocks import Page


def fit(
    sensor: Sources,
    reference: Sources | None = None,
    *,
    output: PathName | None = None,
    pollutant: Sequence[str] | None = None,
    average: str | None = None,
    model: str | None = None,
    signals: Sequence[str] | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    log: Sources | None = None,
    report: bool = True,
    **reading: Unpack[PairOptions],
) -> Calibration:
    """Calibrate sensors from their time beside a reference monitor.

    Every device is calibrated for every pollutant that both sides measure.

    Parameters
    ----------
    sensor
        Sensor files or folders.
    reference
        The reference monitor's files.
    output
        Folder for model.aqcal, summary.json and report.html.
    pollutant
        Calibrate only these pollutants.
    average
        Averaging period, such as 15min. By default one hour, or the coarser side's step if that is longer.
    model
        A model by name, such as linear, huber or forest, in place of the default.
    signals
        The columns that the model may use, in place of all recognised signals.
    start
        First time to fit on. Earlier rows still serve as history.
    end
        Time to stop at. A date includes that day.
    log
        The operator's log: device,start,end,event[,channel].
    report
        Write report.html.
    """
    name = (model or "default").lower()
    learner = catalog.learner(name)
    colocation = colocate(
        sensor,
        reference,
        average=average,
        pollutant=pollutant,
        signals=signals,
        start=start,
        end=end,
        log=log,
        **reading,
    )
    fitted, failures = fit_cases(colocation, learner)
    entries = [found.entry for found in fitted] + (pooled_entries(fitted) if name == "default" else [])
    options = {"model": name, "pollutant": pollutant, "signals": signals, "start": start, "end": end, **reading}
    summary = fit_summary(colocation, fitted, failures, entries, options)

    def page() -> "Page":
        from aqcal.workflows.fit_evidence import fit_page

        return fit_page(summary, fitted)

    calibration = Calibration(
        contents=ModelFile(entries, colocation.period, remembered_reading(colocation), summary),
        facts=summary,
        headline=results_table(summary["results"]),
        notes=[*summary["notes"], *(f"Not calibrated: {failure.error}" for failure in failures)],
        page=page,
        inputs=colocation.paths,
        as_pandas=colocation.from_pandas,
    )
    if output is not None:
        calibration.write(output, report=report)
    return calibration
