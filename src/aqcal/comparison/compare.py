"""The `compare` command."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from aqcal.arrays import Mask
from aqcal.calibration.summary import provenance
from aqcal.comparison.ranking import FOLDS, RankedModels, rank_models, standings
from aqcal.data.campaign import Failure, load
from aqcal.data.options import LoadOptions, names_in
from aqcal.data.pairing import colocate
from aqcal.errors import InputError, Remedy, require_choice
from aqcal.files import PathName
from aqcal.models import catalog
from aqcal.models.catalog import Contender, contender
from aqcal.parallel import each
from aqcal.readers.options import Sources
from aqcal.records.colocation import Colocation
from aqcal.records.table import for_output
from aqcal.report.result import Result
from aqcal.report.tables import stacked
from aqcal.report.text import subject_of
from aqcal.scoring.splits import Split, blocked, forward, shuffled

if TYPE_CHECKING:
    from aqcal.report.blocks import Page

USUAL_MODELS = ("default", "slope", "linear", "huber", "forest", "boosting", "svr")
_SPLITTERS: dict[str, Callable[[Mask, int], list[Split]]] = {
    "blocked": blocked,
    "forward": forward,
    "shuffled": shuffled,
}
_HEADLINE = ("device", "pollutant", "unit", "rank", "model", "mae", "rmse", "best_rank", "worst_rank", "fit_seconds")
_MOST_PRINTED = 4  # rankings; with more, the command prints the standings over all of them


def compare(
    sensor: Sources,
    reference: Sources | None = None,
    *,
    output: PathName | None = None,
    model: Sequence[str] | Sequence[Any] | Mapping[str, Any] | None = None,
    split: Literal["blocked", "forward", "shuffled"] = "blocked",
    folds: int = FOLDS,
    lengths: bool = True,
    pollutant: Sequence[str] | None = None,
    average: str | None = None,
    signals: Sequence[str] | None = None,
    report: bool = True,
    **reading: Unpack[LoadOptions],
) -> Result:
    """Rank models by their error on the same held-out rows, for every device and pollutant.

    Parameters
    ----------
    sensor
        Sensor files or folders.
    reference
        The reference monitor's files.
    output
        Folder for summary.json, report.html and the tables.
    model
        Models or published equations by name, or "all". By default: default, slope, linear, huber, forest, boosting
        and svr. Python also takes scikit-learn regressors, in a list or in a dict by name.
    split
        Hold out blocks of time in turn (the default), only what follows the training rows, or random rows.
    folds
        How many times rows are held out: 5 by default.
    lengths
        Also fit on shorter co-locations, to show how long one needs to be.
    pollutant
        Compare only on these pollutants.
    average
        Averaging period, such as 15min. By default one hour, or the coarser side's step if that is longer.
    signals
        The columns that the models may use, in place of all recognised signals.
    report
        Write report.html.
    """
    require_choice(split, _SPLITTERS, what="split")
    if folds < (fewest := 1 if split == "forward" else 2):
        raise InputError("No rows would be left to fit on.", Remedy("Pass {} or more.", "folds", fewest))
    campaign = colocate(
        load(sensor, reference=reference, **reading), pollutant=pollutant, signals=signals, average=average
    )
    contenders = {name: contender(asked, campaign.sensors.plain_pm) for name, asked in _by_name(model).items()}

    ranked_on = partial(_ranked, contenders, split, folds, lengths, campaign.sensors.label)
    outcomes = [*campaign.failures, *each(ranked_on, campaign.colocations, "Comparing", portable=True)]
    comparisons = [found for found in outcomes if isinstance(found, RankedModels)]
    failures = [found for found in outcomes if isinstance(found, Failure)]
    if not comparisons:
        raise failures[0].error

    ranked = stacked((found.device, found.target, found.ranking) for found in comparisons)
    frames = {
        "ranking": ranked,
        "standings": standings(ranked),
        "lengths": stacked((found.device, found.target, found.lengths) for found in comparisons),
    }
    left_out = [
        {"device": found.device, "pollutant": found.target.name, "model": name, "reason": reason}
        for found in comparisons
        for name, reason in found.left_out.items()
    ]
    facts = {
        "results": frames["ranking"].to_dicts(),
        "standings": frames["standings"].to_dicts(),
        "lengths": frames["lengths"].to_dicts(),
        "left_out": left_out,
        "failed": [failure.facts() for failure in failures],
        "split": split,
        "folds": folds,
        "average": str(campaign.period),
        "dropped": campaign.dropped,
        "unpaired": [
            {"device": case.device, "pollutant": case.target.name, "reason": reason, "periods": count}
            for case in campaign.colocations
            for reason, count in case.dropped.items()
        ],
        "notes": campaign.notes,
        "provenance": provenance(campaign.paths, {"model": list(contenders), **campaign.options}),
    }

    def page() -> "Page":
        from aqcal.comparison.page import comparison_page

        return comparison_page(comparisons, frames["standings"], facts, campaign.sensors.label)

    result = Result(
        command="compare",
        facts=facts,
        headline=for_output(ranked.select(_HEADLINE)) if len(comparisons) <= _MOST_PRINTED else frames["standings"],
        notes=[
            *campaign.notes,
            *["Shuffled splits flatter: each test row's neighbours in time were fitted on."] * (split == "shuffled"),
            *dict.fromkeys(f"Left out {line['model']}: {line['reason']}" for line in left_out),
            *(f"Not compared: {failure.error}" for failure in failures),
        ],
        frames=frames,
        page=page,
        inputs=campaign.paths,
        as_pandas=campaign.from_pandas,
    )
    if output is not None:
        result.write(output, report=report)
    return result


def _by_name(models: Any) -> dict[str, Any]:
    """The models asked for. An estimator with no name goes by its class, numbered if that repeats."""
    if isinstance(models, Mapping) and models:
        return {str(name): model for name, model in models.items()}
    found: dict[str, Any] = {}
    for model in models if isinstance(models, list | tuple | Mapping) else [] if models is None else [models]:
        if isinstance(model, str):
            for word in names_in([model.lower()]):
                found |= {name: name for name in (catalog.NAMES if word == "all" else [word])}
        else:
            kind = type(model).__name__
            earlier = sum(name.split()[0] == kind for name in found)
            found[f"{kind} {earlier + 1}" if earlier else kind] = model
    return found or {name: name for name in USUAL_MODELS}


def _ranked(
    contenders: Mapping[str, Contender], split: str, folds: int, lengths: bool, files: str, colocation: Colocation
) -> RankedModels | Failure:
    try:
        return rank_models(colocation, contenders, _SPLITTERS[split](colocation.paired, folds), lengths=lengths)
    except InputError as error:
        device, name = colocation.device, colocation.target.name
        return Failure(device, name, error.about(f"{subject_of(name, device)} in {files}"))
