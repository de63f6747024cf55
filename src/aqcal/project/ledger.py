"""The stored values, in one Parquet file a month, and their earlier versions in another."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from aqcal.errors import InputError
from aqcal.pollutants import Header
from aqcal.project.store import schema_of
from aqcal.records.clock import TIME
from aqcal.records.spans import Span
from aqcal.records.table import long_names

By: TypeAlias = Literal["device", "site"]

VALUES = schema_of("time device site pollutant unit value low high flag calibration run reason")
"""A value, the run that stored it and, if it took the place of another, why."""
HISTORY = schema_of(f"{' '.join(VALUES)} replaced_by replaced_because")
STORED = "values"
"""The sheets that say what each device's stored month was made from."""
KEY = ("device", "pollutant", "time")
_NUMBERS, _TEXTS = ("value", "low", "high"), ("site", "unit", "flag", "calibration")
_BATCH_ROWS, _MOST_BATCHES = 30_000, 16
_ROUNDING = 1.5e-6  # values have six decimals, and the last may fall either way


class Differences(NamedTuple):
    """A month's rows against the stored ones.

    Attributes
    ----------
    fresh : polars.DataFrame
        The rows that are new or differ.
    stale : polars.DataFrame
        The stored rows that those replace, and the ones that are no more.
    """

    fresh: pl.DataFrame
    stale: pl.DataFrame
    kept: pl.DataFrame


def compared(old: pl.DataFrame, new: pl.DataFrame, key: Sequence[str] = KEY) -> Differences:
    """Sort stored rows and newly made ones by whether they agree."""
    same = [
        *(pl.col(name).eq_missing(pl.col(f"{name}_right")) for name in ("device", *_TEXTS) if name not in key),
        *(
            ((pl.col(name) - pl.col(f"{name}_right")).abs() < _ROUNDING).fill_null(
                pl.col(name).is_null() & pl.col(f"{name}_right").is_null()
            )
            for name in _NUMBERS
        ),
    ]
    pairs = old.lazy().with_row_index("old").join(new.lazy().with_row_index("new"), on=key).filter(same)
    rows = pairs.select("old", "new").collect()
    is_kept, is_known = (
        pl.repeat(False, table.height, eager=True).scatter(rows[side], True)
        for table, side in ((old, "old"), (new, "new"))
    )
    return Differences(new.filter(~is_known), old.filter(~is_kept), old.filter(is_kept))


@dataclass(frozen=True)
class Ledger:
    """The values in a store's folder."""

    folder: Path

    @property
    def months(self) -> list[str]:
        """The months that have or had values."""
        return sorted({path.stem for path in (self.folder / "values").glob("*.parquet")})

    def current(self, month: str, *wanted: pl.Expr) -> pl.DataFrame:
        """A month's values as they stand."""
        return self._read("values", month, VALUES, wanted)

    def versions(self, month: str, *wanted: pl.Expr) -> pl.DataFrame:
        """A month's values with all their earlier versions."""
        current = self.current(month, *wanted)
        return pl.concat([self._earlier(month, current, wanted), current], how="diagonal")

    def as_of(self, month: str, run: int | None, *wanted: pl.Expr) -> pl.DataFrame:
        """A month's values as they stood after a run; with None, as they stand."""
        if run is None:
            return self.current(month, *wanted)
        stood = pl.col("run") <= run, (pl.col("replaced_by") > run).fill_null(True)
        return self.versions(month, *wanted).filter(stood).select(VALUES.names())

    def rewrite(self, month: str, before: pl.DataFrame, after: pl.DataFrame, replaced: pl.DataFrame) -> None:
        """Put new values in place of those `before`. The `replaced` ones go into the history first."""
        earlier = self._earlier(month, before, ())
        if replaced.height or earlier.height != self._read("history", month, HISTORY, ()).height:
            self._write("history", month, pl.concat([earlier, replaced.select(HISTORY.names())]).sort(*KEY, "run"))
        self._write(
            "values", month, pl.concat(rows.select(VALUES.names()).sort(KEY) for rows in _batches(after, "device"))
        )

    def _earlier(self, month: str, current: pl.DataFrame, wanted: Sequence[pl.Expr]) -> pl.DataFrame:
        """A run that was stopped between a month's two files left rows in the history that still stand."""
        return self._read("history", month, HISTORY, wanted).join(current, on=[*KEY, "run"], how="anti")

    def _read(self, part: str, month: str, schema: pl.Schema, wanted: Sequence[pl.Expr]) -> pl.DataFrame:
        if not (path := self.folder / part / f"{month}.parquet").exists():
            return pl.DataFrame(schema=schema)
        try:
            return pl.scan_parquet(path, glob=False).filter(True, *wanted).select(schema.names()).collect()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{path} is damaged. Restore {self.folder} from a backup.") from error

    def _write(self, part: str, month: str, rows: pl.DataFrame) -> None:
        rows.write_parquet(parquet := BytesIO(), row_group_size=50_000)
        with durably(self.folder, f"{part}/{month}.parquet") as path:
            path.write_bytes(parquet.getbuffer())


@contextmanager
def durably(store: Path, name: str) -> Iterator[Path]:
    """Give a scratch file, and move it into the store once it is on the disk, so that it survives a power cut too."""
    scratch, path = store / "scratch.part", store / name
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def during(span: Span) -> pl.Expr:
    """Whether a row starts in a span."""
    start, end = (pl.lit(int(instant.view(np.int64))).cast(TIME) for instant in span)
    return pl.col("time").is_between(start, end, "left")


def _batches(values: pl.DataFrame, by: By) -> Iterator[pl.DataFrame]:
    """The rows of some devices or sites at a time, in order. A sort or a join takes many times their memory."""
    if (count := min(values.height // _BATCH_ROWS, _MOST_BATCHES)) < 2:
        yield values
        return
    names = values[by].unique().sort()
    for some in names.to_frame().iter_slices(len(names) // count + 1):
        yield values.filter(values[by].is_in(some[by].implode(), nulls_equal=True))


def by_site(values: pl.DataFrame) -> pl.DataFrame:
    """One series for each site. Where devices stand there together, the first by name that has a value speaks."""
    key = ["site", "pollutant", "time"]
    return pl.concat(
        rows.sort(*key, pl.col("value").is_null(), "device").unique(key, keep="first", maintain_order=True)
        for rows in _batches(values.drop_nulls("site"), "site")
    )


def wide(values: pl.DataFrame, by: By = "device", *, calibrations: bool = False) -> pl.DataFrame:
    """Stored rows in the layout of calibrated output, where the column `device` holds the device or the site.

    With `calibrations`, each pollutant gets a fifth column, such as ``no2_calibration``.
    """
    targets = sorted(values.group_by("pollutant", "unit").agg().rows())

    def widened(rows: pl.DataFrame) -> pl.DataFrame:
        table = rows.select("time", "device").unique()
        for name, unit in targets:
            names = long_names(Header(name, unit))
            names |= {"calibration": f"{name}_calibration"} if calibrations else {}
            own = rows.filter(pollutant=name, unit=unit).select("time", "device", *names).rename(names)
            table = table.join(own, on=["time", "device"], how="left", suffix=f" ({unit})")
        return table.sort("device", "time")

    return pl.concat(map(widened, _batches(values.with_columns(device=pl.col(by)), "device")))
