"""Tables that already have names and types: polars and pandas frames, and Parquet files."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from aqcal.errors import InputError
from aqcal.readers import limits
from aqcal.readers.sources import File
from aqcal.readers.tables.sheet import Head, Sheet, head_of, positional
from aqcal.readers.vocabulary import is_tidy_table

PARQUET_START = b"PAR1"


def is_pandas(source: object) -> bool:
    """Whether this is a pandas object, without importing pandas."""
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(source).__mro__)


def frame_sheets(source: Any, name: str) -> Iterator[Sheet]:
    """A frame's rows. The caller's frame is left as it is."""
    if is_pandas(source):
        names, cells = _from_pandas(source)
        yield _sheet(names, cells, name)
    elif isinstance(source, pl.DataFrame):
        yield _sheet(source.columns, source, name)
    elif isinstance(source, pl.LazyFrame):
        rows = limits.BATCH_CELLS // max(1, source.collect_schema().len())
        for cells in source.collect_batches(chunk_size=rows):
            yield _sheet(cells.columns, cells, name)
    else:
        raise InputError(f"Cannot read a {type(source).__name__}. Pass paths, or polars or pandas frames.")


def parquet_sheets(file: File) -> Iterator[Sheet]:
    """A Parquet file's rows, a batch at a time."""
    try:
        scan = pl.scan_parquet(
            file.path.absolute() if file.path else file.whole(limits.PACKED_BYTES, "Unpack it first."), glob=False
        )
        names = scan.collect_schema().names()
        limits.require_columns(len(names), file.name)
        rows = max(1, limits.BATCH_CELLS // max(1, len(names)))
        for first in range(0, scan.select(pl.len()).collect().item(), rows):
            yield _sheet(names, scan.slice(first, rows).collect(), file.name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"Cannot read the Parquet file {file.name}: it is damaged. Write it again.") from error


def _sheet(names: list[str], cells: pl.DataFrame, name: str) -> Sheet:
    limits.require_columns(len(names), name)
    if _is_tidy_frame(names, cells.dtypes):  # its names say all, so it needs no sample
        return Sheet(Head(tuple(names), ("",) * len(names)), positional(cells))
    plain = [at for at, kind in enumerate(cells.dtypes) if not kind.is_nested() and kind not in (pl.Binary, pl.Object)]
    cells = positional(cells if len(plain) == len(names) else cells[:, plain])
    return Sheet(head_of([names[at] for at in plain], cells), cells)


def _is_tidy_frame(names: list[str], kinds: list[pl.DataType]) -> bool:
    return is_tidy_table(names) and all(
        isinstance(kind, pl.Datetime) if name == "time" else name == "device" or kind == pl.Float64
        for name, kind in zip(names, kinds, strict=True)
    )


def _from_pandas(frame: Any) -> tuple[list[str], pl.DataFrame]:
    """An index that holds times or has a name counts as a column."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    columns = [
        (level.name or "time", level.to_series())
        for level in levels
        if (level.name or level.dtype.kind in "MO") and (level.name or "time") not in frame.columns
    ]
    columns += list(frame.items())
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    return names, pl.DataFrame([_series(str(at), values) for at, (_, values) in enumerate(columns)])


def _series(name: str, values: Any) -> pl.Series:
    if values.dtype.kind == "f":
        return pl.Series(name, values.to_numpy(dtype=float, na_value=float("nan")), nan_to_null=True).clone()
    if values.dtype.kind == "M" and getattr(values.dtype, "tz", None) is not None:
        return pl.Series(name, values.to_numpy(dtype="datetime64[us]")).dt.replace_time_zone("UTC")
    return pl.Series(name, values.astype("string") if values.dtype.kind == "O" else values)
