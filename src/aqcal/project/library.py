"""The project's calibrations: their model files, their lines in the catalogue, and the fits that gave them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aqcal import __version__
from aqcal.calibration.model_file import ModelFile, read_model, write_model
from aqcal.errors import InputError
from aqcal.models.contract import Entry, Model
from aqcal.pollutants import Header, conversion_factor
from aqcal.project.ledger import durably
from aqcal.project.store import EARLIEST, LATEST, Store, digest_of, instant_of, text_of

_FITS = "fits"


class ModelLine(NamedTuple):
    """One model of a calibration, as far as it is known without opening the file.

    Attributes
    ----------
    device : str or None
        None for a shared model.
    fitted_from, fitted_to : datetime64
        The span that it was fitted on; both are `EARLIEST` if it has none.
    since, until : datetime64
        The swaps on either side of that span, as far as the fit knew them.
    """

    calibration: str
    number: int
    origin: str
    device: str | None
    pollutant: str
    unit: str
    signals: Sequence[str]
    fitted_from: np.datetime64
    fitted_to: np.datetime64
    since: np.datetime64
    until: np.datetime64


class Attempt(NamedTuple):
    """A fit that is ready to be made.

    Attributes
    ----------
    content : str
        A digest of exactly what it reads.
    inputs : sequence of mapping
        The `name` and `sha256` of the files that hold that.
    """

    content: str
    inputs: Sequence[Mapping[str, str]]
    make: Callable[[], ModelFile]


class FitOutcome(NamedTuple):
    """What a fit gave: its models, and why it gave none or not all."""

    lines: Sequence[ModelLine]
    failures: Sequence[str]


@dataclass
class Library:
    """The calibrations in a store. None is ever changed or removed."""

    store: Store
    notes: list[str]
    _opened: dict[str, Sequence[Entry]] = field(default_factory=dict)

    def fitted(self, origin: str, subject: Any, hint: Any, prepare: Callable[[], Attempt]) -> FitOutcome:
        """The outcome of a fit, which is made again only if what it reads has changed.

        Parameters
        ----------
        origin, subject
            The kind of fit, and what tells it from the others of its kind.
        hint
            Plain values that change whenever its content may have. While they stay, `prepare` is not called.
        """
        key, hint = (digest_of(origin, subject), ""), digest_of(hint)
        facts = dict(sheet.facts) if (sheet := self.store.sheet(_FITS, key)) else {}
        if facts.get("hint") != hint or facts.get("refused_by", __version__) != __version__:
            try:
                attempt = prepare()
                if facts.get("content") != attempt.content:
                    facts = {"content": attempt.content}
                    facts |= self._added(origin, attempt.make(), attempt.inputs)
            except InputError as error:
                facts = {"calibration": None, "failures": [str(error)], "refused_by": __version__}
            self.store.write(_FITS, key, None, facts | {"hint": hint})
            self.store.db.commit()
        return FitOutcome(self.lines(facts["calibration"]), facts["failures"])

    def _added(self, origin: str, contents: ModelFile, inputs: Sequence[Mapping[str, str]]) -> dict[str, Any]:
        summary, name = contents.summary, contents.id
        if not self.store.rows("SELECT 1 FROM calibrations WHERE calibration = ?", name):
            if "provenance" in summary and not summary["provenance"].get("inputs"):
                contents = replace(
                    contents, summary={**summary, "provenance": {**summary["provenance"], "inputs": inputs}}
                )
            with durably(self.store.folder, f"calibrations/{name}.aqcal") as path:
                write_model(contents, path)
            query = "INSERT INTO calibrations VALUES (?, ?, ?, ?)"
            self.store.rows(query, name, origin, self.store.run, json.dumps(inputs))
            results = {
                (row.get("device"), row.get("pollutant"), row.get("start")): row for row in summary.get("results", ())
            }
            for number, entry in enumerate(contents.entries):
                self.store.rows(f"INSERT INTO models VALUES (?{', ?' * 15})", name, number, *_row(entry, results))
            self.notes += summary.get("notes", ())
        return {"calibration": name, "failures": [failure.get("reason", "") for failure in summary.get("failed", ())]}

    def lines(self, calibration: str | None) -> list[ModelLine]:
        """A calibration's models. Those that only say why a sensor was left out do not count."""
        query = """
            SELECT number, origin, device, pollutant, unit, signals, fitted_from, fitted_to, since, until
            FROM models JOIN calibrations USING (calibration) WHERE calibration = ? AND model != 'none' ORDER BY number
        """
        return [
            ModelLine._make(
                [calibration, *row[:5], json.loads(row[5]), *map(instant_of, row[6:9]), instant_of(row[9], LATEST)]
            )
            for row in self.store.rows(query, calibration)
        ]

    def entry(self, line: ModelLine, unit: str) -> Entry:
        """A model, with its values in this unit."""
        if line.calibration not in self._opened:
            path = self.store.folder / "calibrations" / f"{line.calibration}.aqcal"
            self._opened[line.calibration] = read_model(path, str(path)).entries
        entry = self._opened[line.calibration][line.number]
        return entry if unit == line.unit else replace(entry, model=_in_unit(entry.model, unit))


def _row(entry: Entry, results: Mapping[tuple[Any, ...], Mapping[str, Any]]) -> tuple[Any, ...]:
    model, fitted = entry.model, (entry.fitted[0][0], entry.fitted[-1][1]) if entry.fitted else (EARLIEST, EARLIEST)
    times = [text_of(time) for time in (*fitted, entry.since, entry.until)]
    result = results.get((entry.device, model.target.name, times[0]), {})
    held_out = result.get("validation") or {}
    scores = result.get("rows"), model.mae, result.get("mae_before"), *map(held_out.get, ("rmse", "r2"))
    return entry.device, *model.target, model.name, json.dumps(model.inputs), *times, *scores


def _in_unit(model: Model, unit: str) -> Model:
    factor = conversion_factor(model.target.name, model.target.unit, unit)
    value, low, high = (formula * factor for formula in (model.value, model.low, model.high))
    return replace(
        model,
        target=Header(model.target.name, unit),
        value=value,
        low=low,
        high=high,
        mae=model.mae and model.mae * factor,
    )
