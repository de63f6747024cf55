"""Write the pages that come from the code: commands.md, api.md and flags.md. Run by ``make docs``."""

import inspect
import re
from pathlib import Path
from types import UnionType
from typing import Union, get_args, get_origin

from docstring_parser import DocstringStyle, parse

import aqcal
from aqcal.calibration.model_source import ModelSource
from aqcal.cli import commands
from aqcal.cli.commands import COMMANDS
from aqcal.files import PathName
from aqcal.models.flags import MEANINGS
from aqcal.readers.options import Source, Sources
from aqcal.records.table import Frame

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run: make docs -->"


def table(headings, rows):
    cells = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in row) + " |" for row in cells
    )


def markdown(text):
    return (text or "").replace("``", "`")


def option_row(argument):
    words = ", ".join(argument.flags)
    words += " " + "|".join(argument.choices) if argument.choices else " ..." * argument.takes_several
    return f"`{words}`", argument.help


def commands_page():
    parts, shared = [], {}
    for name in COMMANDS:
        groups = {}
        for argument in commands.arguments_of(name):
            group = "" if argument.group in (commands.INPUTS, commands.OPTIONS) else argument.group
            groups.setdefault(group, []).append(option_row(argument))
        own = groups.pop("")
        shared |= groups
        links = [f"[{title.lower()}](#{re.sub('[^a-z ]', '', title.lower()).replace(' ', '-')})" for title in groups]
        parts += [f"## {name}", markdown(commands.description_of(name)), table(["Argument", "Meaning"], own)]
        parts += [f"It also takes the options of: {'; '.join(links)}."] if links else []
    for title, rows in shared.items():
        parts += [f"## {title}", table(["Option", "Meaning"], rows)]
    opening = (
        "`aqcal COMMAND --help` shows the same. `...` marks an argument that takes several values.\n\n"
        "For completion in bash, zsh or fish, run `aqcal --install-completion` and do as it says."
    )
    return "\n\n".join(["# Commands", NOTICE, opening, *parts]) + "\n"


SETUP = """import aqcal

fleet = aqcal.simulate.fleet(electrochemical=0, particle=2, colocation_days=14, field_days=14, step="1h")
calibration = aqcal.fit(fleet.colocation, fleet.reference)
values = calibration.apply(fleet.field)"""
EXAMPLES = {
    "demo": 'aqcal.demo(output="aqcal-demo", report=False)',
    "inspect": 'aqcal.inspect(fleet.field).tables["columns"]',
    "convert": 'daily = aqcal.convert(fleet.field, average="1d")',
    "fit": """from sklearn.linear_model import Ridge

ridge = aqcal.fit(fleet.colocation, fleet.reference, pollutant=["pm25"], model=Ridge(alpha=10))
ridge.held_out  # the reference beside each held-out value and its interval""",
    "apply": 'published = aqcal.apply("barkjohn2021", fleet.field)',
    "evaluate": 'aqcal.evaluate(values, fleet.truth, timezone="UTC").summary()["results"][0]["mae"]',
    "compare": 'aqcal.compare(fleet.colocation, fleet.reference, model=["default", "huber"]).tables["ranking"]',
    "explain": 'figures = aqcal.explain(calibration, fleet.field, pollutant=["pm25"], rows=20).figures',
    "network": """town = aqcal.simulate.network(sensors=5, stations=3, days=14)
corrected = aqcal.network(list(town.parts()), town.stations, town.sites).calibrated""",
    "monitor": "aqcal.monitor(calibration, fleet.field).headline",
    "summarize": 'aqcal.summarize(values, timezone="UTC").tables["daily"]',
    "export": 'aqcal.export(calibration, as_="equation", output="equations.txt")',
    "fetch": 'wind = aqcal.fetch("weather", near=(52.37, 4.89), start="2025-03-01", end="2025-03-31", output="wind")',
    "init": """import polars as pl

aqcal.init("town", timezone="UTC")
pl.concat(town.parts()).write_csv("town/sensors/march.csv")
town.stations.write_csv("town/stations/march.csv")
town.sites.write_csv("town/sites/sites.csv")""",
    "run": 'aqcal.run("town").problems',
    "trace": 'aqcal.trace("town", device="sensor1", time="2025-03-10T14:00").summary()["values"][0]["made_by"]',
    "values": 'aqcal.values("town", by="site", start="2025-03-10")',
    "load": 'again = aqcal.load(calibration.save("model.aqcal"))',
}
"""One example for each function. A test runs them in this order, after `SETUP`."""
TYPES = {"Sources": Sources, "Source": Source, "ModelSource": ModelSource, "PathName": PathName, "Frame": Frame}


def type_text(annotation):
    """A type as the page shows it, with the long unions under their short names."""
    options = list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]
    names = []
    for name, members in ((name, get_args(union)) for name, union in TYPES.items()):
        if all(member in options for member in members):
            names, options = [*names, name], [option for option in options if option not in members]
    texts = [inspect.formatannotation(option).replace("NoneType", "None") for option in options]
    return " | ".join([*names, *(re.sub(r"(?:\w+\.)+(?=\w)", "", text) for text in texts)])


def code(text):
    return f"```python\n{text}\n```"


def meanings(documented):
    return {
        item.arg_name: item.description for item in parse(inspect.getdoc(documented), DocstringStyle.NUMPYDOC).params
    }


def function_parts(name, function, groups):
    """A function's section. The groups of shared options that it takes are added to `groups`."""
    signature, text, rows, links = inspect.signature(function, eval_str=True), meanings(function), [], []
    for found in signature.parameters.values():
        if found.kind is found.VAR_KEYWORD:
            lineage = commands.lineage(get_args(found.annotation)[0])
            groups |= dict.fromkeys(lineage)
            links = [f"[{group.__name__}](#{group.__name__.lower()})" for group in lineage]
        else:
            default = "" if found.default is found.empty else f"={found.default!r}"
            rows.append(
                (f"`{found.name}{default}`", f"`{type_text(found.annotation)}`", markdown(text.get(found.name)))
            )
    about = parse(inspect.getdoc(function), DocstringStyle.NUMPYDOC)
    returns = f"It returns `{type_text(signature.return_annotation)}`."
    returns += f" {' '.join(about.returns.description.split())}" if about.returns else ""
    return [
        f"## aqcal.{name}",
        markdown(about.short_description),
        code(EXAMPLES[name]),
        table(["Parameter", "Type", "Meaning"], rows),
        " ".join([f"It also takes {', '.join(links)}."] * bool(links) + [markdown(returns)]),
    ]


def class_parts(kind):
    rows = []
    for name, member in vars(kind).items():
        if not name.startswith("_") and isinstance(member, property):
            rows.append((f"`.{name}`", markdown(inspect.getdoc(member))))
        elif not name.startswith("_") and inspect.isfunction(member):
            bare = [found.replace(annotation=found.empty) for found in inspect.signature(member).parameters.values()]
            rows.append((f"`.{name}{inspect.Signature(bare[1:])}`", markdown(inspect.getdoc(member))))
    about = parse(inspect.getdoc(kind), DocstringStyle.NUMPYDOC)
    attributes = [(f"`.{item.arg_name}`", markdown(item.description)) for item in about.params]
    opening = f"{about.short_description} {about.long_description or ''}".strip()
    return [f"## aqcal.{kind.__name__}", markdown(opening), table(["Member", "Meaning"], [*rows, *attributes])]


API_OPENING = f"""The examples on this page run one after the other, on simulated sensors:

{code(SETUP)}

Each [command](commands.md) but `serve` is a function with the same options: `--date-order` is `date_order`, `-o` is
`output`, `--as` is `as_`, and `--no-report` is `report=False`. Without `output`, nothing is written. Where a function
returns a bare table, its notes come as warnings.

| Type | Meaning |
| --- | --- |
| `Source`, `Sources` | A file, a folder, or a polars or pandas frame; one, or a list of them |
| `ModelSource` | A `Calibration`, its file, or the name of a published equation |
| `PathName` | A path, as text or a `Path` |
| `Frame` | A pandas frame if the input was one, else a polars frame |

See also the [simulator](simulator.md), the [published equations](equations.md#in-python) as plain functions, and the
models as a [scikit-learn estimator](models.md)."""


def api_page():
    parts, groups = ["# Python API", NOTICE, API_OPENING], {}
    for name in (*(name for name in COMMANDS if name != "serve"), "load"):
        parts += function_parts(name, getattr(aqcal, name), groups)
    for kind in (aqcal.Result, aqcal.Calibration, aqcal.Project, aqcal.InputError):
        parts += class_parts(kind)
    for group in groups:
        rows = [
            (f"`{name}`", f"`{type_text(group.__annotations__[name])}`", text) for name, text in meanings(group).items()
        ]
        parts += [f"## {group.__name__}", group.__doc__.partition("\n")[0], table(["Keyword", "Type", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def flags_page():
    opening = "A flag column is empty when all is well. Several flags are joined by `;`."
    rows = [(f"`{flag}`", meaning) for flag, meaning in MEANINGS.items()]
    return "\n\n".join(["# Flags", NOTICE, opening, table(["Flag", "Meaning"], rows)]) + "\n"


PAGES = {"commands.md": commands_page, "api.md": api_page, "flags.md": flags_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
