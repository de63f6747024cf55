"""Checks on a node that comes from a file, so that running it can neither fail nor go on for ever."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aqcal.formula.graph import Formula
from aqcal.records.clock import parse_zone

LONGEST_MEMORY = 10_000_000
"""Rows that one operation may look back."""

_UNARY = ("negative", "abs", "sqrt", "log", "exp", "sin", "floor", "not", "missing")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "modulo", "minimum", "maximum", "less", "less_equal")
_ARRAY = np.ndarray

SIGNATURES: dict[str, tuple[int | None, Mapping[str, type]]] = {
    **dict.fromkeys(_UNARY, (1, {})),
    **dict.fromkeys((*_BINARY, "and", "or"), (2, {})),
    "constant": (0, {"value": float}),
    "signal": (0, {"header": str}),
    "days": (0, {"zone": str}),
    "where": (3, {}),
    "mean": (None, {}),
    "interpolate": (1, {"knots": _ARRAY, "values": _ARRAY}),
    "linear": (None, {"weights": _ARRAY, "intercept": float}),
    "lag": (1, {"steps": int}),
    "smoothed": (1, {"steps": float}),
    "rolling": (1, {"statistic": str, "steps": int, "least": int}),
    "weighted_past": (1, {"weights": _ARRAY}),
    "airpls": (1, {"smoothness": float, "order": int, "passes": int, "pin_ends": bool}),
    "trees": (None, {"roots": _ARRAY, "feature": _ARRAY, "value": _ARRAY, "children": _ARRAY}),
}
"""Each operation's number of arguments (None for any) and its settings."""


def is_sound(formula: Formula) -> bool:
    """Whether the node is a known operation with fitting arguments and settings."""
    (arity, types), settings = SIGNATURES.get(formula.op, (-1, {})), formula.settings
    if arity not in (None, len(formula.args)) or len(settings) != len(types):
        return False
    return not types or (
        all(map(isinstance, map(settings.get, types), types.values()))
        and _fits(formula.op, len(formula.args), settings)
    )


def _fits(op: str, count: int, settings: Mapping[str, Any]) -> bool:
    if (
        "steps" in settings
        and not (op == "lag" and settings["steps"] == 0)
        and not 0 < settings["steps"] <= LONGEST_MEMORY
    ):
        return False
    match op:
        case "days":
            return parse_zone(settings["zone"]) is not None
        case "interpolate":
            return settings["knots"].shape == settings["values"].shape == (settings["knots"].size or -1,)
        case "linear":
            return settings["weights"].shape == (count,)
        case "weighted_past":
            return settings["weights"].shape == (settings["weights"].size or -1,)
        case "rolling":
            return settings["statistic"] in ("mean", "min", "max", "median") and settings["least"] >= 0
        case "airpls":
            return settings["order"] in (1, 2, 3) and 0 < settings["passes"] <= 1000
        case "trees":
            return _are_trees(count, **settings)
    return True


def _are_trees(count: int, *, roots: np.ndarray, feature: np.ndarray, value: np.ndarray, children: np.ndarray) -> bool:
    """Children follow their parent within its tree, so every walk ends."""
    size = feature.size
    if not (feature.shape == value.shape == (size,) and children.shape == (size, 2) and roots.shape == (roots.size,)):
        return False
    if not count or not roots.size or any(array.dtype.kind != "i" for array in (roots, feature, children)):
        return False
    sizes = np.diff(roots, append=size)
    if roots[0] != 0 or (sizes <= 0).any() or feature.max() >= count:
        return False
    splits = np.flatnonzero(feature >= 0)
    ends = np.repeat(roots + sizes, sizes)[splits, None]
    return bool(((children[splits] > splits[:, None]) & (children[splits] < ends)).all())
