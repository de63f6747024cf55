"""Fitting every case of a co-location, so that one unusable device does not stop the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from aqcal.analysis.drift.bridging import bridge
from aqcal.errors import InputError
from aqcal.models.contract import Fit, Learner, Training
from aqcal.models.entry import Entry
from aqcal.parallel import each
from aqcal.records.spans import spans_of
from aqcal.report.text import subject_of
from aqcal.workflows.inputs import Case, Colocation, Failure


@dataclass(frozen=True)
class Fitted:
    """A case with its fit, and the line of the calibration that it becomes."""

    case: Case
    fit: Fit
    entry: Entry

    @property
    def training(self) -> Training:
        """What it was fitted on."""
        return self.case.training


def attempt(learner: Learner, training: Training) -> Fit | InputError:
    """The fit, or why there is none."""
    try:
        return bridge(learner, training) or learner(training)
    except InputError as error:
        return error


def fit_cases(colocation: Colocation, learner: Learner) -> tuple[list[Fitted], list[Failure]]:
    """Run a learner on every case, on all cores."""
    return collect(colocation, list(each(partial(attempt, learner), colocation.trainings, "Fitting", portable=True)))


def collect(colocation: Colocation, outcomes: Sequence[Fit | InputError]) -> tuple[list[Fitted], list[Failure]]:
    """Sort one outcome per case into fits and failures. Raises the first failure if nothing was fitted."""
    fitted, failures, sides = [], list(colocation.failures), colocation.sides
    for case, outcome in zip(colocation.cases, outcomes, strict=True):
        signals, pollutant = case.training.signals, case.training.target.name
        if isinstance(outcome, InputError):
            subject = subject_of(pollutant, case.device)
            message = f"{subject} in {sides.sensor.label} against {sides.reference_label}: {outcome}"
            failures.append(Failure(case.device, pollutant, InputError(message)))
        else:
            entry = Entry(case.device, outcome.model, spans_of(signals.time[outcome.used], signals.period))
            fitted.append(
                Fitted(case, outcome, entry.ended_by(colocation.log.swaps(case.device, outcome.model.inputs)))
            )
    if not fitted:
        raise failures[0].error
    return fitted, failures


def pooled_entries(fitted: Sequence[Fitted]) -> list[Entry]:
    """For each pollutant, the default model that the devices share, where their signals allow one."""
    from aqcal.models.default import learn_pooled, lent

    def pool(group: list[Fitted]) -> list[Entry]:
        if len({found.case.device for found in group}) == 1:
            return [Entry(None, lent(group[-1].fit.model))]
        try:
            return [Entry(None, learn_pooled([found.training for found in group]))]
        except InputError:
            return []

    targets = dict.fromkeys(found.training.target for found in fitted)
    groups = [[found for found in fitted if found.training.target == target] for target in targets]
    return [entry for entries in each(pool, groups) for entry in entries]
