import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

from aqcal.formula import build as f
from aqcal.formula import evaluate
from aqcal.formula.evaluate import look_back
from aqcal.formula.graph import inputs, walk
from aqcal.formula.trees import trees
from aqcal.records.clock import Period
from aqcal.records.signals import Signals

X, Y = f.signal("x"), f.signal("y")


def signals(**columns):
    columns = {name: np.asarray(values, dtype=float) for name, values in columns.items()}
    size = len(columns["x"])
    return Signals("", Period(), Period().start(np.arange(size)), columns, np.ones(size, dtype=bool))


def gappy(seed, size=200):
    random = np.random.default_rng(seed)
    return np.where(random.random(size) < 0.2, np.nan, random.normal(size=size))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (2 * X - Y / 2, [0.0, np.nan, np.nan]),
        (f.mean(X, Y), [2.5, 6, 3]),
        (f.first(X, Y, 0), [1, 6, 3]),
        (f.where(X > 2, Y, -1), [-1, -1, np.nan]),
        (~(X < 2) & ~f.missing(Y), [0, 1, 0]),
        (f.clip(Y, 5, 5.5), [5, 5.5, np.nan]),
        (f.interpolate(X, [0, 2], [0, 10]), [5, np.nan, 10]),
        (f.lag(Y), [np.nan, 4, 6]),
        (f.weighted_past(X, [1, 10]), [1, 10, 3]),
        (f.signal("absent"), [np.nan] * 3),
        (24 * (f.days("+02:00") % 1), [2, 3, 4]),
    ],
)
def test_operations(formula, expected):
    np.testing.assert_allclose(evaluate(formula, signals(x=[1, np.nan, 3], y=[4, 6, np.nan])), expected)


@given(st.integers(0, 1000), st.floats(0.5, 30))
def test_smoothing_weights_each_reading_by_its_age(seed, steps):
    x = gappy(seed, 60)
    ages = np.subtract.outer(np.arange(60), np.arange(60))
    weights = np.where((ages >= 0) & np.isfinite(x), np.exp(-np.abs(ages) / steps), 0)
    expected = weights @ np.nan_to_num(x) / np.where(np.isfinite(x), weights.sum(axis=1), np.nan)
    np.testing.assert_allclose(evaluate(f.smoothed(X, steps), signals(x=x)), expected, atol=1e-9)


@pytest.mark.parametrize("statistic", ["mean", "min", "max", "median"])
def test_rolling_matches_pandas(statistic):
    x = gappy(1)
    expected = pd.Series(x).rolling(7, min_periods=5).agg(statistic)
    np.testing.assert_allclose(evaluate(f.rolling(X, statistic, 7, 5), signals(x=x)), expected, atol=1e-12)


@pytest.mark.parametrize("wild", [1e20, -3.4e38, np.inf])
@pytest.mark.parametrize("statistic", ["mean", "median", "min", "max"])
def test_a_wild_reading_is_forgotten_once_it_leaves_the_window(statistic, wild):
    x = np.random.default_rng(0).uniform(size=200)
    formula = f.rolling(X, statistic, 7, 5)
    spoilt = evaluate(formula, signals(x=np.where(np.arange(200) == 20, wild, x)))
    np.testing.assert_allclose(spoilt[27:], evaluate(formula, signals(x=x))[27:], atol=1e-9)


def test_the_stated_history_is_enough():
    formula = f.rolling(X - f.smoothed(f.lag(X, 2), 3), "max", 5)
    whole, needed = signals(x=gappy(2)), look_back([formula])
    recent = evaluate(formula, whole.rows(slice(150 - needed, None)))[needed:]
    np.testing.assert_allclose(recent, evaluate(formula, whole)[150:], atol=1e-5)


def test_equal_parts_are_one_node():
    assert len(walk([f.signal("x") * 2 + f.signal("x") * np.float64(2)])) == 4
    assert inputs([Y + X]) == ["x", "y"]


@pytest.mark.parametrize("leaves", [2, 8, 9, 32, 33, 200])
def test_trees_of_any_size_match_scikit_learn(leaves):
    random = np.random.default_rng(leaves)
    x, y = random.normal(size=(2, 500)).astype(np.float32).astype(float)
    forest = ExtraTreesRegressor(7, max_leaf_nodes=leaves, random_state=0).fit(np.c_[x, y], x * y)
    grown = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in grown[:-1])])
    formula = trees(
        [X, Y],
        roots=roots,
        feature=np.concatenate([np.maximum(tree.feature, -1) for tree in grown]),
        value=np.concatenate([np.where(tree.feature < 0, tree.value[:, 0, 0] / 7, tree.threshold) for tree in grown]),
        children=np.vstack(
            [np.c_[t.children_left, t.children_right] + root for t, root in zip(grown, roots, strict=True)]
        ),
    )
    expected = forest.predict(np.c_[y, x])
    y[3] = expected[3] = np.nan
    np.testing.assert_allclose(evaluate(formula, signals(x=y, y=x)), expected, atol=1e-12)
