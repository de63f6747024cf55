"""The model file: a zip of JSON and plain arrays. Reading one runs no code. See docs/model-file.md."""

import hashlib
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from aqcal.errors import InputError
from aqcal.files import plain
from aqcal.formula import Formula
from aqcal.formula.graph import walk
from aqcal.formula.validation import is_sound
from aqcal.models.contract import Entry, Model
from aqcal.pollutants import Header
from aqcal.records.clock import Period, parse_duration, parse_zone


def has_shape(value: Any, shape: Any) -> bool:
    """Whether a JSON value has a shape.

    A shape is None, a type, a test, ``[shape]`` for a list, ``[a, b]`` for a list of that length, a tuple of
    alternatives, or a dict of shapes for the keys that an object may have, where the key `str` stands for any.

    >>> has_shape({"range": [0, None]}, {str: [float, (float, None)]}), has_shape({"range": "0"}, {str: [float]})
    (True, False)
    """
    match shape:
        case None:
            return value is None
        case type():
            return isinstance(value, int | float if shape is float else shape)
        case tuple():
            return any(has_shape(value, choice) for choice in shape)
        case list():
            shapes = shape * len(value) if isinstance(value, list) and len(shape) == 1 else shape
            return isinstance(value, list) and len(value) == len(shapes) and all(map(has_shape, value, shapes))
        case dict():
            return isinstance(value, dict) and all(
                has_shape(item, shape.get(key, shape.get(str, object))) for key, item in value.items()
            )
    return bool(shape(value))


def _text_for(parse: Callable[[str], object]) -> Callable[[Any], bool]:
    def is_read(value: Any) -> bool:
        try:
            return isinstance(value, str) and parse(value) is not None
        except InputError:
            return False

    return is_read


def _is_target(entry: dict[str, Any]) -> bool:
    """A pollutant's name, with a unit that it can be stated in."""
    return Header(entry["pollutant"], entry["unit"]).is_concentration


def _with(*keys: str, **shapes: Any) -> Callable[[Any], bool]:
    """An object that has these keys, and whose parts have these shapes."""
    return lambda value: has_shape(value, shapes) and all(key in value for key in keys)


_NUMBER, _TEXT = (float, None), (str, None)
_FACTS = {
    **dict.fromkeys(["mae", "validation_mae", "equation_mae"], _NUMBER),
    "ranges": {str: [_NUMBER, _NUMBER]},
    "raw_limits": {str: [_NUMBER, _NUMBER, [str]]},
    "own_signals": [str],
    "anomaly_node": int,
}
_ENTRY = {"device": _TEXT, "model": str, "pollutant": str, "unit": str, "facts": _FACTS}
_READING = {
    **dict.fromkeys(["stamps", "date_order", "decimal", "encoding", "device_from", "format"], _TEXT),
    "timezone": (None, _text_for(parse_zone)),
    "shift": (None, lambda shift: shift == 0, _text_for(parse_duration)),
    "column": (str, [str], {str: str}),
    "headers": [str],
}
_SUMMARY = {
    "command": str,
    "results": [_with("device", "pollutant", device=_TEXT, pollutant=str, validation=(None, {str: _NUMBER}))],
    "failed": [_with("device", device=_TEXT)],
    "provenance": {"inputs": [_with("name", name=str)]},
}
_SITES = {str: [float, float, str, str]}
_STATIONS = {
    "radius": float,
    "sites": _SITES,
    "station_sites": {str: _SITES},
    "constants": {str: {str: _NUMBER}},
    "pollutants": {str: {"weights": {str: {str: float}}, "neighbours": {str: [str]}}},
}
DOCUMENT = {
    "entries": [lambda entry: has_shape(entry, _ENTRY) and _is_target(entry)],
    "reading": _READING,
    "summary": _SUMMARY,
    "stations": _STATIONS,
}


FORMAT = "aqcal-model"
VERSION = 2
LARGEST = 2 << 30
"""Bytes that a model file may hold once unpacked."""
LARGEST_JSON = 512 << 20
DEEPEST = 250
"""Levels to which a formula may nest."""
_STEERING = ("raw_limits", "anomaly_node")
_FIELDS = (*_STEERING, "mae", "validation_mae", "equation_mae", "ranges", "own_signals", "advice")
_POOLS = {"floats": "<f8", "integers": "<i4"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass(frozen=True)
class ModelFile:
    """Everything that a calibration remembers.

    Attributes
    ----------
    reading : mapping
        The options that the sensor files were read with, and their headers.
    summary : mapping
        What ``summary.json`` holds, provenance included.
    stations : mapping
        How a network model gets its columns from stations; empty for any other.
    """

    entries: Sequence[Entry]
    period: Period
    reading: Mapping[str, Any] = field(default_factory=dict)
    summary: Mapping[str, Any] = field(default_factory=dict)
    stations: Mapping[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the file's bytes: formulas nest deeper than pickle likes."""
        write_model(self, file := BytesIO())
        return read_model, (BytesIO(file.getvalue()), "The pickled model")

    @cached_property
    def id(self) -> str:
        """A short hash of what gives the values: the models, whom and when they serve, and the period.

        The summary plays no part, so the same fit has the same id whenever and wherever it was made.
        """
        keys = {formula.key: formula.key.hex() for entry in self.entries for formula in _formulas(entry.model)}
        entries = [_entry_json(entry, keys) | {"facts": dict(entry.model.raw_limits) or None} for entry in self.entries]
        content = plain([self.period.length, self.period.offset, entries, dict(self.stations)])
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return f"c{digest[:11]}"  # with a letter first, no spreadsheet takes it for a number

    @cached_property
    def devices(self) -> list[str]:
        """The devices that the calibration has met, those that it could not fit included."""
        failed = [failure["device"] for failure in self.summary.get("failed", [])]
        return [
            name for name in dict.fromkeys([*(entry.device for entry in self.entries), *failed]) if name is not None
        ]

    @cached_property
    def reads_stations(self) -> bool:
        """Whether the calibration needs more than the sensor files."""
        return bool(self.stations) or any(entry.model.station_inputs for entry in self.entries)


def write_model(contents: ModelFile, path: Path | BytesIO) -> None:
    """Write the file. The same calibration always gives the same bytes."""
    nodes = walk(formula for entry in contents.entries for formula in _formulas(entry.model))
    numbers = {formula.key: number for number, formula in enumerate(nodes)}
    pools = {name: bytearray() for name in _POOLS}
    rows = [
        [node.op, [numbers[arg.key] for arg in node.args], {k: _packed(v, pools) for k, v in node.settings.items()}]
        for node in nodes
    ]
    document = {
        "period": {"seconds": contents.period.length, "offset": contents.period.offset},
        "entries": [_entry_json(entry, numbers) for entry in contents.entries],
        "reading": dict(contents.reading),
        "summary": dict(contents.summary),
        "stations": dict(contents.stations),
    }
    members = {
        "format.json": json.dumps({"format": FORMAT, "version": VERSION}).encode(),
        "model.json": json.dumps(plain(document) | {"nodes": rows}, separators=(",", ":"), allow_nan=False).encode(),
    } | {f"{name}.bin": bytes(pool) for name, pool in pools.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)


def read_model(path: Path | BytesIO, name: str) -> ModelFile:
    """Read the file, and refuse one that is foreign, damaged, oversized or from a later release, under `name`."""
    try:
        with zipfile.ZipFile(path) as archive:
            _require_readable(archive, name)
            document = json.loads(archive.read("model.json"))
            pools = {pool: np.frombuffer(archive.read(f"{pool}.bin"), kind) for pool, kind in _POOLS.items()}
        if not has_shape(document, DOCUMENT):
            raise ValueError("a part has the wrong type")
        nodes = _nodes(document["nodes"], pools)
        period = Period(*(timedelta(seconds=document["period"][key]) for key in ("seconds", "offset")))
        entries = [_entry(entry, nodes) for entry in document["entries"]]
        if period.length <= timedelta(0) or not entries:
            raise ValueError("no period or no models")
        return ModelFile(entries, period, *(dict(document[key]) for key in ("reading", "summary", "stations")))
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot open the model {name}: {error.strerror}. Give the model.aqcal that fit wrote."
        ) from error
    except (*_DAMAGE, RuntimeError) as error:
        raise InputError(
            f"{name} is not an aqcal model, or it is truncated or damaged. "
            "Copy the model.aqcal that fit wrote again, or fit anew."
        ) from error


def _require_readable(archive: zipfile.ZipFile, name: str) -> None:
    members = archive.infolist()
    if sum(member.file_size for member in members) > LARGEST or any(
        member.file_size > LARGEST_JSON for member in members if member.filename.endswith(".json")
    ):
        raise InputError(
            f"{name} is too large for a model: the limit is {LARGEST >> 30} GiB unpacked, of which "
            f"{LARGEST_JSON >> 20} MiB may be JSON. Fit fewer devices at a time."
        )
    stamp = json.loads(archive.read("format.json"))
    if stamp["format"] != FORMAT or stamp["version"] < 1:
        raise ValueError("another format")
    if stamp["version"] > VERSION:
        raise InputError(
            f"{name} has format version {stamp['version']}, from a newer aqcal; this one reads up to {VERSION}. "
            "Upgrade aqcal."
        )


def _formulas(model: Model) -> list[Formula]:
    return model.outputs if model.equation is None else [*model.outputs, model.equation]


def _packed(value: Any, pools: dict[str, bytearray]) -> Any:
    """A setting as JSON: an array goes to its pool, and so does a number that JSON cannot spell."""
    if not isinstance(value, np.ndarray) and not (isinstance(value, float) and not math.isfinite(value)):
        return value
    array = np.asarray(value)
    name = "floats" if array.dtype.kind == "f" else "integers"
    first = len(pools[name]) // np.dtype(_POOLS[name]).itemsize
    pools[name] += array.astype(_POOLS[name]).tobytes()
    return {"array": name, "first": first, "shape": list(array.shape)}


def _unpacked(value: Mapping[str, Any], pools: Mapping[str, np.ndarray]) -> Any:
    array = pools[value["array"]][value["first"] :][: math.prod(value["shape"])].reshape(value["shape"])
    return array if array.ndim else array.item()


def _nodes(rows: Sequence[Any], pools: Mapping[str, np.ndarray]) -> list[Formula]:
    nodes: list[Formula] = []
    depths: list[int] = []
    for op, args, settings in rows:
        for name, value in settings.items():
            if isinstance(value, dict):
                settings[name] = _unpacked(value, pools)
        nodes.append(Formula(sys.intern(op), tuple(map(nodes.__getitem__, args)), settings))
        depths.append(1 + max(map(depths.__getitem__, args)) if args else 1)
        if depths[-1] > DEEPEST or not is_sound(nodes[-1]):
            raise ValueError(f"unsound node {len(nodes) - 1}")
    return nodes


def _entry_json(entry: Entry, numbers: Mapping[bytes, int | str]) -> dict[str, Any]:
    model = entry.model
    return {
        "device": entry.device,
        "model": model.name,
        "pollutant": model.target.name,
        "unit": model.target.unit,
        **{part: numbers[getattr(model, part).key] for part in ("value", "low", "high")},
        "flags": {name: numbers[test.key] for name, test in model.flags.items()},
        "equation": None if model.equation is None else numbers[model.equation.key],
        "facts": {name: value for name in _STEERING if (value := getattr(model, name)) not in (None, {})}
        | model.reported,
        "fitted": entry.fitted,
        "since": entry.since,
        "until": entry.until,
    }


def _entry(stored: Mapping[str, Any], nodes: Sequence[Formula]) -> Entry:
    def instant(text: str) -> np.datetime64:
        return np.datetime64(text.removesuffix("Z"), "us")

    model = Model(
        str(stored["model"]),
        Header(str(stored["pollutant"]), str(stored["unit"])),
        nodes[stored["value"]],
        nodes[stored["low"]],
        nodes[stored["high"]],
        {name: nodes[number] for name, number in stored["flags"].items()},
        None if stored["equation"] is None else nodes[stored["equation"]],
        details={name: value for name, value in stored["facts"].items() if name not in _FIELDS},
        **{name: value for name, value in stored["facts"].items() if name in _FIELDS},
    )
    if model.anomaly_node is not None and not 0 <= model.anomaly_node < len(walk([model.value])):
        raise ValueError("no such node")
    return Entry(
        None if stored["device"] is None else str(stored["device"]),
        model,
        tuple((instant(start), instant(end)) for start, end in stored["fitted"]),
        *(instant(stored[side]) if stored[side] else None for side in ("since", "until")),
    )
