"""Everything that was read from one side's files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack

import polars as pl

from aqcal.readers.options import ReadOptions, Source, Sources
from aqcal.records.clock import TIME
from aqcal.records.table import UNNAMED, by_device


@dataclass
class Dataset:
    """The tidy rows of some files, and what the reader found out on the way."""

    table: pl.DataFrame
    paths: list[Path]
    label: str
    from_pandas: bool
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sites: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema={"device": str, "latitude": float, "longitude": float})
    )
    origins: dict[str, str] = field(default_factory=dict)
    unused_columns: set[str] = field(default_factory=set)
    bookkeeping: set[str] = field(default_factory=set)
    reference_like: set[str] = field(default_factory=set)

    @property
    def devices(self) -> list[str]:
        """The devices' names, in order."""
        return self.table["device"].unique(maintain_order=True).to_list()

    @property
    def columns(self) -> list[str]:
        """The headers of the readings."""
        return [name for name, kind in self.table.schema.items() if kind.is_float()]

    def parts(self) -> Iterator[pl.DataFrame]:
        """The table in parts of one device each, in device and time order."""
        return (rows for _, rows in by_device(self.table))


def frame_of(source: Source) -> pl.DataFrame:
    """A tidy file or frame, with its times parsed."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        is_parquet = path.suffix == ".parquet"
        frame = pl.read_parquet(path) if is_parquet else pl.read_csv(path, infer_schema=False)
    else:
        frame = source.lazy().collect() if isinstance(source, pl.DataFrame | pl.LazyFrame) else pl.from_pandas(source)
    for name in {"time", "start", "end"} & set(frame.columns):
        stamps = frame[name].str.to_datetime(time_zone="UTC") if frame[name].dtype == pl.String else frame[name]
        frame = frame.with_columns(stamps.cast(TIME))
    device = pl.col("device").cast(pl.String).fill_null(UNNAMED) if "device" in frame.columns else pl.lit(UNNAMED)
    return frame.with_columns(device.alias("device"))


def read(
    sources: Sources, *, role: Literal["sensor", "reference"] = "sensor", **options: Unpack[ReadOptions]
) -> Dataset:
    """Read tidy files or frames."""
    listed = list(sources) if isinstance(sources, list | tuple) else [sources]
    paths = [Path(source) for source in listed if isinstance(source, str | PathLike)]
    table = pl.concat([frame_of(source) for source in listed], how="diagonal_relaxed")
    values = pl.exclude("time", "device", "^.*_flag$").cast(pl.Float64).fill_nan(None)
    table = table.select("time", "device", values, pl.col("^.*_flag$")).sort("device", "time")
    from_pandas = any(type(source).__module__.startswith("pandas") for source in listed)
    return Dataset(table, paths, ", ".join(path.name for path in paths) or f"the {role} table", from_pandas)
