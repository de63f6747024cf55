"""Writing outputs: whole or not at all, and never over an input."""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from aqcal.errors import InputError

PathName: TypeAlias = str | PathLike[str]

FORMULA_START = r"'*[=+\-@\t\r]"
"""Text that a spreadsheet would run. CSV cells that start so get a leading apostrophe, which the reader removes."""


@contextmanager
def staged_folder(folder: PathName, inputs: Iterable[PathName] = ()) -> Iterator[Path]:
    """Give a scratch folder, and move its files into `folder` once all of them are written."""
    folder = Path(folder)
    try:
        home = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
        with tempfile.TemporaryDirectory(prefix=".aqcal-", dir=home) as scratch:
            yield Path(scratch)
            written = [path for path in sorted(Path(scratch).rglob("*")) if path.is_file()]
            targets = [folder / path.relative_to(scratch) for path in written]
            refuse_overwrite(targets, inputs)
            for path, target in zip(written, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Choose another place with -o, or free some space."
        ) from error


@contextmanager
def staged_file(path: PathName, inputs: Iterable[PathName] = ()) -> Iterator[Path]:
    """Give a scratch file, and move it to `path` once it is written."""
    path = Path(path)
    refuse_overwrite([path], inputs)
    with staged_folder(path.parent) as scratch:
        yield scratch / path.name


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[PathName]) -> None:
    """Refuse an output that is one of the inputs, or that is no ordinary file."""
    inputs = [Path(path) for path in inputs if Path(path).exists()]
    for output in filter(Path.exists, outputs):
        if not output.is_file():
            raise InputError(f"Cannot write {output}: it exists and is not a file. Choose another name with -o.")
        if any(map(output.samefile, inputs)):
            raise InputError(f"Writing {output} would overwrite an input. Choose another name with -o.")


def write_table(parts: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """Write a table, or its parts in turn, as CSV or Parquet according to the extension. Parts share one schema."""
    parts = [parts] if isinstance(parts, pl.DataFrame) else parts
    if path.suffix.lower() == ".csv":
        with path.open("wb") as file:
            for number, part in enumerate(parts):
                _inert(part).write_csv(file, include_header=number == 0, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")
    elif path.suffix.lower() in (".parquet", ".pq"):
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            spooled = []
            for number, part in enumerate(parts):
                spooled.append(Path(scratch) / f"{number}.arrow")
                part.write_ipc(spooled[-1])
            pl.scan_ipc(spooled, glob=False).sink_parquet(path)
    else:
        raise InputError(f"Cannot tell the format of {path.name}. End the output's name in .csv or .parquet.")


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """Keep text as text in a spreadsheet."""
    guard = f"^({FORMULA_START})"
    names = pl.Series(table.columns, dtype=pl.String).str.replace(guard, "'$1")
    table = table.with_columns(pl.col(pl.String).str.replace(guard, "'$1"))
    return table.rename(dict(zip(table.columns, names, strict=True)))


def plain(value: Any) -> Any:
    """Turn a nest of values into what JSON holds: NaN becomes None, times become ISO text in UTC."""
    match value:
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case pl.DataFrame():
            return plain(value.to_dicts())
        case list() | tuple() | np.ndarray():
            return [plain(item) for item in value]
        case np.datetime64():
            return f"{np.datetime_as_string(value, unit='s')}Z"
        case np.generic():
            return plain(value.item())
        case float() if not math.isfinite(value):
            return None
        case date():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return value.total_seconds()
        case PathLike():
            return str(value)
    return value


def write_json(value: Any, path: Path) -> None:
    """Write a nest of values as strict JSON."""
    path.write_text(json.dumps(plain(value), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
