"""What the page offers: each task's files and options, and the call and command that they make."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Slot:
    """A place to drop files. Tasks that share a slot share its files.

    Attributes
    ----------
    side : str
        Whose reading options apply: ``sensor`` or ``reference``. Empty for files that are not previewed.
    """

    name: str
    title: str
    hint: str
    side: Literal["sensor", "reference", ""] = ""
    is_single: bool = False


@dataclass(frozen=True)
class Field:
    """An option that the page shows: a list if it has choices, else a box."""

    option: str
    label: str
    choices: Mapping[str, str] | None = None
    kind: str = "text"


@dataclass(frozen=True)
class Task:
    """One command. `slots` is keyed by its parameters, and `gives` names the slot that its output fills."""

    command: str
    title: str
    intro: str
    action: str
    positional: Sequence[str]
    slots: Mapping[str, Slot]
    required: Sequence[str]
    fields: Sequence[Field] = ()
    output: str = "result"
    gives: tuple[str, str] | None = None

    @property
    def shown(self) -> list[str]:
        """The slots that are open on the page; the others are folded away."""
        return list(self.slots)[: 3 if self.command == "network" else 2]


_SENSOR = Slot("sensor", "Sensor files", "What the sensor logged while it stood beside the monitor.", "sensor")
_REFERENCE = Slot("reference", "Reference files", "What the official monitor measured in those weeks.", "reference")
_MODEL = Slot("model", "Model", "The model.aqcal of a calibration. Calibrating here fills it in.", is_single=True)
_FIELD = Slot("field", "Field files", "What the sensors logged where they now stand.", "sensor")
_VALUES = Slot("values", "Values", "Calibrated, a vendor's or raw. Applying a model here fills them in.", "sensor")
_TRUTH = Slot("truth", "Reference files", "What an official monitor beside the sensors measured then.", "reference")
_NETWORK = Slot("fleet", "Sensor files", "The readings of all the network's sensors.", "sensor")
_STATIONS = Slot("stations", "Station files", "The readings of official stations nearby.", "reference")
_SITES = Slot("sites", "Sites", "A table of device, latitude and longitude, unless the files hold them.", "", True)
_CHECKS = Slot("checks", "Checks", "Known means, such as diffusion tubes: start, end, no2 (ppb).", is_single=True)
_LOG = Slot("log", "Log", "Your record of co-locations, moves and swaps: device, start, end, event.", is_single=True)

_WINDOW = (Field("start", "First day", kind="date"), Field("end", "Last day", kind="date"))
_AVERAGE = Field("average", "Averaging period", {"": "Automatic", "15min": "15 minutes", "1h": "1 hour", "1d": "1 day"})
_POLLUTANT = Field("pollutant", "Only this pollutant, such as PM2.5")
_EQUATION = Field(
    "model",
    "With",
    {
        "": "The model above",
        "barkjohn2021": "No model: the US EPA's equation for PurpleAir",
        "fire-smoke-map": "No model: the Fire and Smoke Map's equation",
        "airgradient": "No model: AirGradient's equation",
    },
)
FORMATS = {"excel": "calibration.xlsx", "equation": "equation.txt", "python": "calibration.py", "c": "calibration.c"}

TASKS = {
    task.command: task
    for task in (
        Task(
            "fit",
            "Calibrate",
            "Stand the sensor beside an official monitor for two weeks or more. Then give both sets of files here.",
            "Calibrate",
            ["sensor"],
            {"sensor": _SENSOR, "reference": _REFERENCE, "log": _LOG},
            ["sensor"],
            [_POLLUTANT, _AVERAGE, *_WINDOW],
            gives=("model", "result/model.aqcal"),
        ),
        Task(
            "apply",
            "Apply",
            "Turn later readings into concentrations, each with the range that the true value most likely lies in.",
            "Apply the model",
            ["model", "sensor"],
            {"model": _MODEL, "sensor": _FIELD, "checks": _CHECKS, "stations": _STATIONS, "sites": _SITES, "log": _LOG},
            ["sensor"],
            [_EQUATION, *_WINDOW],
            output="calibrated.csv",
            gives=("values", "calibrated.csv"),
        ),
        Task(
            "evaluate",
            "Evaluate",
            "Judge any sensor's values against an official monitor, by the rules of the US EPA and of the EU.",
            "Evaluate",
            ["values"],
            {"values": _VALUES, "reference": _TRUTH},
            ["values", "reference"],
            [_POLLUTANT, *_WINDOW],
        ),
        Task(
            "network",
            "Correct a network",
            "Correct sensors that never stood beside a monitor, from the official stations around them.",
            "Correct the network",
            ["sensor"],
            {"sensor": _NETWORK, "stations": _STATIONS, "sites": _SITES},
            ["sensor", "stations"],
            [_POLLUTANT, *_WINDOW],
            gives=("model", "result/model.aqcal"),
        ),
        Task(
            "monitor",
            "Find failing sensors",
            "See which sensors need attention, since when, and what to do about it.",
            "Check the sensors",
            ["model", "sensor"],
            {"model": _MODEL, "sensor": _FIELD, "stations": _STATIONS, "sites": _SITES, "checks": _CHECKS},
            ["sensor"],
            [_EQUATION, *_WINDOW],
        ),
        Task(
            "export",
            "Export",
            "Take a calibration to a spreadsheet, a dashboard or the sensor itself.",
            "Export",
            ["model"],
            {"model": _MODEL},
            ["model"],
            [Field("as_", "As", {"excel": "Workbook", "equation": "Equation", "python": "Python", "c": "C"})],
        ),
    )
}
SLOTS = {slot.name: slot for task in TASKS.values() for slot in task.slots.values()}


def command_line(task: Task, arguments: Mapping[str, Any]) -> str:
    """The command that does the same, for files in the current folder."""

    def words(value: Any) -> list[str]:
        return [str(getattr(item, "name", item)) for item in (value if isinstance(value, list) else [value])]

    line = ["aqcal", task.command, *(word for name in task.positional for word in words(arguments[name]))]
    for name, value in arguments.items():
        flag = "-o" if name == "output" else "--" + name.removesuffix("_").replace("_", "-")
        if name in task.positional:
            continue
        if value is True:
            line.append(flag)
        elif name in task.slots:
            line += [flag, *words(value)]
        else:
            line += [part for word in words(value) for part in ([f"{flag}={word}"] if word[0] == "-" else [flag, word])]
    return shlex.join(line)
