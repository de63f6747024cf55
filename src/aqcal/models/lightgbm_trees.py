"""Boosted trees grown by LightGBM, as formulas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aqcal.arrays import Floats
from aqcal.formula import Formula
from aqcal.formula.graph import constant
from aqcal.formula.trees import trees

REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}
"""Settings under which the same rows always give the same trees."""


def grow(rows: Floats, target: Floats, rounds: int, **settings: Any) -> Any:
    """A ``lightgbm.Booster`` fitted to finite features. `settings` are LightGBM's parameters."""
    import lightgbm

    parameters = {"objective": "l2", "use_missing": False, "feature_pre_filter": False, **REPEATABLE, **settings}
    booster = lightgbm.Booster(parameters, lightgbm.Dataset(rows, target, params=parameters))
    for _ in range(rounds):
        booster.update()
    return booster


def boosted(features: Sequence[Formula], rows: Floats, target: Floats, rounds: int, **settings: Any) -> Formula:
    """Trees grown on `rows`, the values of `features`, as a formula."""
    return from_booster(grow(rows, target, rounds, **settings), features)


def from_booster(booster: Any, features: Sequence[Formula]) -> Formula:
    """A fitted ``lightgbm.Booster`` with numeric splits, as the sum of its trees."""
    text = booster.model_to_string().partition("end of trees")[0]
    parts = [_nodes(_fields(block)) for block in text.split("\nTree=")[1:]]
    if not parts:
        return constant(0)
    sizes = [len(feature) for feature, _, _ in parts]
    roots = np.cumsum(sizes) - sizes
    feature, value, children = (np.concatenate(column) for column in zip(*parts, strict=True))
    children = (children + np.repeat(roots, sizes)[:, None]) * (feature >= 0)[:, None]
    return trees(features, roots=roots, feature=feature, value=value, children=children)


def _fields(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _nodes(tree: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One tree's splits, then its leaves. LightGBM numbers leaf k as ``-k - 1``."""
    splits = list(map(int, tree["split_feature"].split()))
    leaves = list(map(float, tree["leaf_value"].split()))
    sides = zip(map(int, tree["left_child"].split()), map(int, tree["right_child"].split()), strict=True)
    children = np.array([*sides, *[(0, 0)] * len(leaves)])
    return (
        np.array(splits + [-1] * len(leaves)),
        np.array([*map(float, tree["threshold"].split()), *leaves]),
        np.where(children < 0, len(splits) - children - 1, children),
    )
