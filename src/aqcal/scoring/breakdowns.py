"""The metrics table: one row of scores per group of pairs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl
from numpy.typing import ArrayLike

from aqcal.scoring.metrics import METRICS, scores


def metrics_table(
    cases: Iterable[tuple[Mapping[str, Any], ArrayLike, ArrayLike]], metrics: Sequence[str] = tuple(METRICS)
) -> pl.DataFrame:
    """One row per case of ``(labels, sensor, reference)``: its labels, then the metrics, empty where undefined.

    >>> metrics_table([({"model": "raw"}, [12, 22], [10, 20])], ["n", "mbe", "r"]).rows()
    [('raw', 2, 2.0, None)]
    """
    rows = []
    for labels, sensor, reference in cases:
        found = scores(sensor, reference, ranks="spearman" in metrics)
        rows.append({**labels, **{name: found[name] for name in metrics}})
    return pl.DataFrame(rows, schema=None if rows else list(metrics), infer_schema_length=None).fill_nan(None)
