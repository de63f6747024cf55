"""A first declaration of a file's format, for its owner to correct."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from aqcal.readers.dataset import Dataset
from aqcal.readers.declaration import GENERAL


def draft_declaration(dataset: Dataset, options: Mapping[str, Any], doubted: Collection[str] = ()) -> str:
    """TOML that reads the first files of `dataset` as they were read now. A `doubted` option is left to fill in."""
    layout = dataset.layouts[0]
    declared = layout["format"]
    if declared is not GENERAL and dataset.declaration:
        return dataset.declaration
    lines = ["# Correct what is wrong, then pass this file with --format.", 'title = "My logger"']
    if declared is not GENERAL:
        lines.append(f"like = {_quoted(declared.name)}")
    lines.append("# missing = [-1]  # more codes that stand for no value")
    if options.get("decimal"):
        lines.append(_setting("decimal", options["decimal"], "decimal" in doubted))
    lines += ["", "[time]", f"stamps = {_quoted(layout['stamps'])}  # or the other end of the interval"]
    if layout["zone"]:
        lines.append(_setting("zone", layout["zone"], "timezone" in doubted))
    if options.get("date_order"):
        lines.append(_setting("order", options["date_order"], "date_order" in doubted))
    meanings = {name: role for role, name in layout["roles"]} | layout["headers"]
    lines += ["", '# A header in the file, then "name (unit in the file)", "time", "device" or "ignore".', "[columns]"]
    lines += [
        f"{_quoted(name)} = {_quoted(meaning)}" for name, meaning in meanings.items() if name and not {*"*|"} & {*name}
    ]
    return "\n".join(lines) + "\n"


def _setting(key: str, value: str, is_doubted: bool) -> str:
    line = f"{key} = {_quoted(value)}"
    return f"# {line}  # the file does not say: fill this in" if is_doubted else line


def _quoted(text: str) -> str:
    """A TOML string. JSON's escapes are TOML's too, but JSON leaves the delete character as it is."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
