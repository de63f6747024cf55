"""The recipes that ``fit --recipe`` takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from aqcal.models.contract import Model
from aqcal.recipes.bush2022 import page as bush_page
from aqcal.recipes.bush2022 import sharing as bush_sharing
from aqcal.recipes.bush2022 import study as bush
from aqcal.recipes.cavaliere2023 import page as cavaliere_page
from aqcal.recipes.cavaliere2023 import study as cavaliere
from aqcal.recipes.kim2022 import page as kim_page
from aqcal.recipes.kim2022 import study as kim
from aqcal.recipes.tasks import Problem, Settings, Task
from aqcal.recipes.zimmerman2018 import page as zimmerman_page
from aqcal.recipes.zimmerman2018 import study as zimmerman
from aqcal.report.blocks import Section

_COMMON = ("field", "field_reference", "field_site", "keep", "quick")
_BACKGROUND = ("background", "background_site")


@dataclass(frozen=True)
class Recipe:
    """A paper's method.

    Attributes
    ----------
    design : str
        How the paper validates, in a sentence.
    period : timedelta
        The length of the paper's means.
    models : sequence of str
        The models that can be saved.
    without : mapping of option to str
        What is left out if an optional input is not given.
    run, sections, pooled
        From tasks to studies; from studies to the report's sections; and to models for any device.
    """

    title: str
    source: str
    design: str
    period: timedelta
    models: Sequence[str]
    options: Sequence[str]
    without: Mapping[str, str]
    run: Callable[[Sequence[Task], Settings], tuple[Sequence[Any], list[Problem]]]
    sections: Callable[[Sequence[Any]], list[Section]]
    pooled: Callable[[Sequence[Any]], list[Model]] = lambda studies: []


RECIPES = {
    "zimmerman2018": Recipe(
        "Zimmerman 2018",
        "Zimmerman et al. (2018), Atmos. Meas. Tech. 11, 291–313, doi:10.5194/amt-11-291-2018.",
        "The paper trains on four weeks of the co-location, in eight blocks, and tests on the rest.",
        timedelta(minutes=15),
        zimmerman.MODELS,
        (*_COMMON, *_BACKGROUND, "serviced", "lab_steps", "lab_readings", "layout", "shuffle_folds"),
        {
            "lab_steps": "Without --lab-steps, the laboratory calibration is left out.",
            "background": "Without --background, the reference's own drift is not removed.",
            "field": "Without --field, the second site is left out.",
        },
        zimmerman.run,
        zimmerman_page.sections,
    ),
    "bush2022": Recipe(
        "Bush 2022",
        "Bush et al. (2022), Atmos. Meas. Tech. 15, 3261–3278, doi:10.5194/amt-15-3261-2022.",
        "The paper validates on a random quarter of the rows.",
        timedelta(minutes=15),
        bush.MODELS,
        (*_COMMON, *_BACKGROUND, "limit"),
        {
            "background": "Without --background, the background is not restored and negative values stay. "
            "The forest gets the sensor's own baseline as one more input.",
            "field": "Without --field, the last seventh of the co-location is the unseen period.",
        },
        bush.run,
        bush_page.sections,
        bush_sharing.shared_models,
    ),
    "cavaliere2023": Recipe(
        "Cavaliere 2023",
        "Cavaliere et al. (2023), Atmos. Meas. Tech. 16, 4723–4740, doi:10.5194/amt-16-4723-2023.",
        "The paper removes outliers and tests on a random third of the rows that are left.",
        timedelta(minutes=3),
        cavaliere.MODELS,
        _COMMON,
        {"field": "Without --field, blocked validation stands in for the paper's year in the field."},
        cavaliere.run,
        cavaliere_page.sections,
    ),
    "kim2022": Recipe(
        "Kim 2022",
        "Kim, Müller, Henne and Hüglin (2022), Atmos. Meas. Tech. 15, 2979–2992, doi:10.5194/amt-15-2979-2022.",
        "The paper pools the predictions of five random folds.",
        timedelta(minutes=10),
        kim.MODELS,
        (*_COMMON, "malfunctions"),
        {
            "malfunctions": "Without --malfunctions, they are found by rule: a flat signal while the reference varies.",
            "field": "Without --field, the second co-location is left out.",
        },
        kim.run,
        kim_page.sections,
    ),
}
