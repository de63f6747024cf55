"""The `network` command."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack

import polars as pl

from aqcal.calibration.apply import calibrated_parts
from aqcal.calibration.calibration import Calibration
from aqcal.calibration.deployment import Deployment, reading_to_remember
from aqcal.calibration.model_file import ModelFile
from aqcal.calibration.values import FieldEvidence
from aqcal.data.campaign import load
from aqcal.data.choice import with_choices
from aqcal.data.options import LoadOptions
from aqcal.data.stations import RADIUS
from aqcal.errors import InputError, Remedy, spelled
from aqcal.files import PathName, write_table
from aqcal.networks.default import run_default, run_harmonised
from aqcal.networks.harmonise import side_by_side
from aqcal.networks.page import MapStyle
from aqcal.networks.run import (
    RecipeChoices,
    headline,
    network_recipes,
    network_summary,
    remarks,
    with_left_out,
)
from aqcal.parallel import on_cluster
from aqcal.readers.merging import Spool
from aqcal.readers.options import Sources
from aqcal.records.table import UNNAMED

CALIBRATED = "calibrated.csv"
_TILES = "https://tiles.example.org/{z}/{x}/{y}.png"
_NEEDS = (
    *((option, "stations") for option in ("recipe", "radius", "reference")),
    *((option, "checks") for option in ("tube_bias", "check_noise")),
    ("reference", "log"),
)
_EXCLUDES = (("equation", "stations"), ("reference", "recipe"), ("checks", "recipe"))


@dataclass(kw_only=True, repr=False)
class NetworkCalibration(Calibration):
    """A calibration of a network, with the corrected values of the files that it was fitted on."""

    values: Spool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.extra_files = {**self.extra_files, CALIBRATED: self._write_values}

    @cached_property
    def calibrated(self) -> Any:
        """What ``calibrated.csv`` holds: a pandas frame if the input was, else polars."""
        table = pl.concat(self._parts())
        return table.to_pandas() if self.as_pandas else table

    def _parts(self) -> Iterator[pl.DataFrame]:
        return (part.drop("device") if self.contents.devices == [UNNAMED] else part for part in self.values.pieces())

    def _write_values(self, path: Path) -> None:
        write_table(self._parts(), path)


def network(
    sensor: Sources,
    stations: Sources | None = None,
    sites: Sources | None = None,
    *,
    output: PathName | None = None,
    reference: Sources | None = None,
    checks: Sources | None = None,
    tube_bias: float | None = None,
    check_noise: float | None = None,
    equation: str | None = None,
    recipe: Literal["wang2020"] | None = None,
    pollutant: Sequence[str] | None = None,
    radius: float | None = None,
    average: str | None = None,
    trees: int | None = None,
    anchors: bool = False,
    per_season: bool = False,
    comparison: bool = True,
    quick: bool = False,
    scheduler: str | None = None,
    report: bool = True,
    exact_coordinates: bool = False,
    streets: bool = False,
    tiles: str | None = None,
    **reading: Unpack[LoadOptions],
) -> NetworkCalibration:
    """Correct a network of sensors from the stations around them and from one another, and rank its places.

    Every sensor is corrected for every pollutant that the stations measure too. The log's co-locations are used.
    With no stations, units that stood side by side are harmonised to their median.

    Parameters
    ----------
    sensor
        Sensor files or folders.
    stations
        The reference stations' files.
    sites
        Where sensors and stations stand: device,latitude,longitude[,type,height,group]. Not needed where the
        data files hold coordinates.
    output
        Folder for calibrated.csv, model.aqcal, summary.json and report.html.
    reference
        The monitor of the log's co-locations, if it is none of the stations.
    checks
        Known means, such as diffusion tubes: start,end[,device],no2 (ppb).
    tube_bias
        Bias adjustment factor that the checks are multiplied by, such as 0.84.
    check_noise
        Standard uncertainty of one check, in percent. By default 7.
    equation
        With no stations: the published equation that gives the level, such as barkjohn2021.
    recipe
        Follow a paper in place of the default method.
    pollutant
        Correct only these pollutants.
    radius
        How far away a station may be, in km. By default 50, or 3 for wang2020.
    average
        Averaging period. By default one hour, or the coarser side's step if that is longer.
    trees
        For wang2020: the number of trees, in place of the one that its sweep chooses.
    anchors
        For wang2020: let corrected sensors stand in for a station where none is near.
    per_season
        For wang2020: also score a forest fitted to each season.
    comparison
        Compare wang2020's forest with least squares and support vectors, which takes most of its time.
    quick
        For wang2020: for a first look, use few rows and a tenth of the trees.
    scheduler
        Address of a Dask scheduler, to spread the sensors over a cluster.
    report
        Write report.html.
    exact_coordinates
        Show coordinates in full. Without it they are rounded to about a kilometre.
    streets
        Draw streets under the map. The reader's browser then fetches them from OpenStreetMap.
    tiles
        Draw streets from another server, whose address holds {z}, {x} and {y}.
    """
    choices = RecipeChoices(radius, trees, anchors, per_season, comparison, quick)
    _require_options(recipe, choices)
    if tiles and not re.fullmatch(r"https?://[\w.:-]+/\S*", tiles):
        raise InputError(f"'{tiles}' is no address of map tiles.", Remedy("Pass one as in {}.", "tiles", _TILES))
    given = {"stations": stations, "reference": reference, "checks": checks, "tube_bias": tube_bias}
    given |= {"check_noise": check_noise, "equation": equation, "recipe": recipe, "radius": radius}
    _require_used({name for name, value in (given | {"log": reading.get("log")}).items() if value is not None})

    def checks_of(deployment: Deployment) -> list[FieldEvidence]:
        from aqcal.calibration.evidence.checks import check_evidence

        return [] if checks is None else [check_evidence(deployment, tube_bias, check_noise)]

    with on_cluster(scheduler):
        if stations is None:
            found, published = side_by_side(sensor, equation, pollutant, average, sites=sites, checks=checks, **reading)
            run = run_harmonised(found, published, checks_of)
        else:
            found = load(sensor, reference=reference, stations=stations, sites=sites, checks=checks, **reading)
            chosen_by_stations = with_choices(
                replace(found, reference=None), pollutant=pollutant, average=average, one_clock=True
            )
            found = replace(chosen_by_stations, reference=found.reference)
            if recipe is None:
                run = run_default(found, radius or RADIUS, checks_of)
            else:
                run = network_recipes()[recipe](found, choices)
        chosen = {"recipe": recipe, "pollutant": pollutant, "radius": radius, "equation": equation, **found.options}
        summary = network_summary(found, run, chosen)
        entries = with_left_out(run.entries, run.left_out)
        reading_kept = reading_to_remember(found, [name for entry in entries for name in entry.model.inputs])
        contents = ModelFile(entries, found.period, reading_kept, summary, run.remembered)
        calibration = NetworkCalibration(
            contents=contents,
            facts=summary,
            headline=headline(summary),
            notes=remarks(summary),
            page=partial(run.page, summary, MapStyle(exact_coordinates, tiles or streets)),
            inputs=found.paths,
            as_pandas=found.sensors.from_pandas,
            values=run.values or _spooled(calibrated_parts(Deployment(contents, found), run.evidence)),
        )
        if output is not None:
            calibration.write(output, report=report)
    return calibration


def _spooled(parts: Iterator[pl.DataFrame]) -> Spool:
    values = Spool()
    for part in parts:
        values.add(part if "device" in part else part.insert_column(1, pl.lit(UNNAMED).alias("device")))
    return values


def _require_options(recipe: str | None, choices: RecipeChoices) -> None:
    radius, trees, *_ = choices
    if recipe is not None and recipe not in network_recipes():
        raise InputError(
            f"Unknown recipe '{recipe}' for a network.", Remedy("Pass {}, or leave it out.", "recipe", "wang2020")
        )
    if radius is not None and not 0 < radius < float("inf"):
        raise InputError(f"{spelled('radius')} must be a distance above 0 km, not {radius:g}.")
    if trees is not None and trees < 1:
        raise InputError(f"{spelled('trees')} must be at least 1, not {trees}.")
    changed = [name for name, usual in RecipeChoices(radius)._asdict().items() if getattr(choices, name) != usual]
    if recipe is None and changed:
        raise InputError(
            f"{spelled(changed[0], getattr(choices, changed[0]))} belongs to a recipe.",
            Remedy("Add {}, or leave it out.", "recipe", "wang2020"),
        )


def _require_used(given: set[str]) -> None:
    """Refuse an option that would have no effect beside the others."""
    if given.isdisjoint({"stations", "log"}):
        raise InputError(
            "A network is corrected from reference stations.",
            Remedy("Pass their files with {}.", "stations"),
            Remedy("With no monitor at all, list the days on which the units stood side by side in {}.", "log"),
        )
    for option, needed in _NEEDS:
        if option in given and needed not in given:
            raise InputError(
                f"{spelled(option)} has no use by itself.", Remedy("Give {} too, or leave it out.", needed)
            )
    for option, other in _EXCLUDES:
        if given >= {option, other}:
            raise InputError(f"{spelled(option)} has no use beside {spelled(other)}.", Remedy("Leave out {}.", option))
