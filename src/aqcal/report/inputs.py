"""What a summary says of the files that were read."""

from collections.abc import Mapping
from typing import Any

import polars as pl


def dropped_rows(summary: Mapping[str, Any]) -> list[tuple[str, str, int]]:
    """The side, the reason and the number of rows, for all that was dropped while reading.

    >>> dropped_rows({"dropped": {"sensor": {"no time": 3}, "reference": {}}})
    [('sensor', 'no time', 3)]
    """
    sides = {side: reasons for side, reasons in summary.get("dropped", {}).items() if isinstance(reasons, Mapping)}
    return [(side, reason, rows) for side, reasons in sides.items() for reason, rows in reasons.items()]


def input_files(summary: Mapping[str, Any]) -> pl.DataFrame:
    """Each file's name and hash."""
    files = summary.get("provenance", {}).get("inputs", [])
    return pl.DataFrame([{"file": file["name"], "SHA-256": file["sha256"]} for file in files])
