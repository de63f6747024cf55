"""Pieces to one table, in order, with one row for each device and time. Large ones wait in temporary files."""

import shutil
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from aqcal.arrays import Ints, Mask
from aqcal.errors import InputError, spelled
from aqcal.readers import limits
from aqcal.readers.clocks import TABLE
from aqcal.readers.findings import Findings, listed
from aqcal.readers.request import Request
from aqcal.readers.stamps import SECOND
from aqcal.records.averaging import typical_step
from aqcal.records.clock import TIME, times_of
from aqcal.records.table import UNNAMED, by_device, calibrated_in

_PART_ROWS = 1 << 17
_MINUTE = timedelta(minutes=1)
_PAIRING = 60 * SECOND  # two channels of one reading are stamped less than this apart


def in_order(table: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """The table by device and time, and whether no stamp comes twice. Rows that are in order are not sorted."""
    devices, (stalls, are_back) = table["device"], _stalls(table["time"])
    if table.height < 2000 and not len(stalls) and len(set(devices.to_list())) == 1:
        return table, True
    runs = devices.rle()
    names, lengths = runs.struct.field("value"), runs.struct.field("len").to_numpy().astype(np.int64)
    starts = np.cumsum(lengths) - lengths
    are_inside = ~np.isin(stalls, starts)
    if (len(names) == 1 or names.n_unique() == len(names)) and not (are_back & are_inside).any():
        if len(names) > 1 and not names.is_sorted():
            table = pl.concat([table.slice(starts[at], lengths[at]) for at in names.arg_sort()])
        return table, not are_inside.any()
    table = table.sort(pl.col("device").cast(pl.Enum(names.unique().sort())), "time", maintain_order=True)
    return in_order(table)


def _stalls(times: pl.Series) -> tuple[Ints, Mask]:
    """The rows that are no later than the one before, and whether each is earlier. Taken in parts, to copy little."""
    rows, are_back, ticks = [np.empty(0, int)], [np.empty(0, bool)], times.to_physical()
    for first in range(0, len(ticks), _PART_ROWS):
        gaps = np.diff(ticks.slice(first, _PART_ROWS + 1).to_numpy())
        rows.append((stalled := np.flatnonzero(gaps <= 0)) + first + 1)
        are_back.append(gaps[stalled] < 0)
    return np.concatenate(rows), np.concatenate(are_back)


@dataclass(frozen=True)
class Merger:
    """Joins pieces. `names` are the tables' names by number, and `schema` the result's."""

    schema: dict[str, pl.DataType]
    names: Sequence[str]
    request: Request
    found: Findings

    def merge(self, pieces: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """One tidy table."""
        table, is_unique = in_order(pieces[0] if len(pieces) == 1 else pl.concat(pieces, how="diagonal"))
        measured = [
            name for name in table.columns if self.schema.get(name) == pl.Float64 and name not in self.found.bookkeeping
        ]
        if not is_unique:
            table = self._collapsed(table, measured)
        is_mixed = len({tuple(piece.columns) for piece in pieces}) > 1
        if len(self.names) > 1 and not is_mixed and not self.request.device_from:
            self._check_interleaved(table)
        while (paired := _paired(table, measured, is_mixed)) is not None:
            table = self._collapsed(paired, measured)
        present = set(table.columns)
        blank = {name: kind for name, kind in self.schema.items() if name not in present}
        table = table.with_columns(pl.lit(None, kind).alias(name) for name, kind in blank.items()) if blank else table
        return pl.DataFrame([table[name] for name in self.schema])

    def _check_interleaved(self, table: pl.DataFrame) -> None:
        """Files of one device whose stamps take turns never clash. Readings are joined; two calibrations are not."""
        bounds = calibrated_in(table.columns)
        for device, rows in by_device(table if bounds else table.filter(pl.col("device") == UNNAMED)):
            tables = rows[TABLE]
            if (tables != tables.shift()).sum() <= 2 * tables.n_unique() + len(tables) / 10:
                continue
            names = listed([self.names[at] for at in tables.unique().sort()])
            if bounds:
                question, answers = "Should the files be kept apart?", ["filename", "none"]
                raise InputError(
                    f"{names} hold calibrated values of {device or 'one device'} for the same period, at different "
                    "stamps. Give only one of them.",
                    self.request.remedy("To keep them apart, pass {}.", "device_from", "filename", question, answers),
                    self.request.remedy("To join them, pass {}.", "device_from", "none"),
                )
            self.found.note(
                f"{names} name no device and overlap in time, so they are read as one. If they are from different "
                f"devices, pass {spelled(self.request.option('device_from'), 'filename')}."
            )

    def _collapsed(self, table: pl.DataFrame, measured: list[str]) -> pl.DataFrame:
        """Rows of one time as one: repeats count once, columns fill each other's gaps, and the rest is averaged."""
        is_new = (pl.col("time") != pl.col("time").shift()) | (pl.col("device") != pl.col("device").shift())
        table = table.with_columns(is_new.fill_null(True).cum_sum().set_sorted().alias("\tgroup"))
        is_shared = table["\tgroup"].is_duplicated()
        shared = table.filter(is_shared)
        measured = [name for name in measured if shared[name].count()]
        counts = shared.group_by("\tgroup", maintain_order=True).agg(
            pl.col("device", "time").first(),
            extra=pl.max_horizontal(1, *(pl.col(name).count() for name in measured)) - 1,
            differs=pl.any_horizontal(False, *(pl.col(name).min() != pl.col(name).max() for name in measured)),
        )
        clashes = counts.filter("differs")
        self.found.drop("row repeats another", counts.filter(~pl.col("differs"))["extra"].sum())
        floats = [name for name, kind in table.schema.items() if kind == pl.Float64]
        value = pl.col(floats).min()
        if clashes.height:
            self._require_one_device(table, clashes, measured)
            self.found.drop("row averaged with another of the same time", clashes["extra"].sum())
            value = pl.col(floats).drop_nulls().unique().sort().mean()
        merged = shared.group_by("\tgroup").agg(value, pl.exclude(*floats, "\tgroup").min())
        return pl.concat([table.filter(~is_shared), merged.select(table.columns)]).sort("\tgroup").drop("\tgroup")

    def _require_one_device(self, table: pl.DataFrame, clashes: pl.DataFrame, measured: list[str]) -> None:
        """Refuse different values for one time, where they look like two instruments."""
        if self.request.device_from == "none":
            return
        rows = table.filter(pl.col("\tgroup").is_in(clashes["\tgroup"].implode()))
        unnamed = rows.filter(pl.col("device") == UNNAMED)
        for name in measured if unnamed[TABLE].n_unique() > 1 else ():
            each = unnamed.drop_nulls(name).group_by("\tgroup", TABLE).agg(pl.col(name).unique().sort())
            disputed = each.filter(pl.col(name).n_unique().over("\tgroup") > 1)
            if disputed.height:
                raise self._several_files(disputed[TABLE].unique().sort().to_list(), name)
        devices = dict(by_device(table))
        for device, own in by_device(clashes):
            stamps = np.unique(times_of(devices[device]))
            is_coarse = (typical_step(stamps) or _MINUTE) <= _MINUTE  # stamps without seconds, on a faster logger
            if own.height > max(3, len(stamps) / 10) and not is_coarse:
                names = [self.names[at] for at in rows.filter(pl.col("device") == device)[TABLE].unique().sort()]
                advice = "If they are from several instruments, tell them apart with {} or a column."
                raise InputError(
                    f"{listed(names)} gives {device or 'one device'} different values for {own.height:,} times, the "
                    f"first at {own['time'][0]:%Y-%m-%d %H:%M} UTC.",
                    self.request.remedy(
                        advice, "device_from", "filename", "What tells the devices apart?", ["filename", "none"]
                    ),
                    self.request.remedy("To average them, pass {}.", "device_from", "none"),
                )

    def _several_files(self, numbers: list[int], name: str) -> InputError:
        names, question = [self.names[number] for number in numbers], "Are these files from different devices?"
        files = {name.rpartition(" (")[0] or name for name in names}
        source = "folder" if len(set(names)) < len(names) else "sheet" if len(files) == 1 else "filename"
        return InputError(
            f"{listed(names)} name no device, and give '{self.found.origins.get(name, name)}' different values at "
            "the same times.",
            self.request.remedy(
                "If they are from different devices, pass {}.", "device_from", source, question, [source, "none"]
            ),
            self.request.remedy("If they are from one, {} averages them.", "device_from", "none"),
        )


def _paired(table: pl.DataFrame, measured: list[str], is_mixed: bool) -> pl.DataFrame | None:
    """The table with the two halves of each reading under the earlier stamp; None if it has no such halves.

    Halves follow each other within half a step and share no column. Within one table, they must be common.
    """
    counts = {name: count for name in measured if (count := table.height - table[name].null_count())}
    if len(counts) < 2 or max(counts.values()) > (table.height - 1 if is_mixed else 0.8 * table.height):
        return None
    ticks = table["time"].to_physical().to_numpy()
    present = np.column_stack([table[name].is_not_null().to_numpy() for name in counts])
    steps = np.diff(ticks[present[:, np.argmax(list(counts.values()))]])
    reach = min(_PAIRING, np.median(steps[steps > 0]) / 2) if (steps > 0).any() else _PAIRING
    filled, same = present.sum(axis=1) > 0, (table["device"][1:] == table["device"][:-1]).to_numpy()
    gaps = np.diff(ticks).astype(float)
    gaps[~(same & filled[1:] & filled[:-1]) | (present[1:] & present[:-1]).any(axis=1) | (gaps >= reach)] = np.inf
    around = np.pad(gaps, 1, constant_values=np.inf)
    firsts = np.flatnonzero((gaps < around[:-2]) & (gaps <= around[2:]))
    if len(firsts) < (1 if is_mixed else max(2, table.height / 5)):
        return None
    moved = ticks.copy()
    moved[firsts + 1] = ticks[firsts]
    return table.with_columns(pl.Series("time", moved).cast(table["time"].dtype))


Key: TypeAlias = tuple[str, int]
"""A device and a time in microseconds: a place in the tidy table's order."""
_MARKS = 256  # in each file


class _SortedFile(NamedTuple):
    """A sorted piece on disk, with the key of every `stride`-th row."""

    path: Path
    height: int
    stride: int
    marks: list[Key]
    last: Key

    def between(self, low: Key | None, high: Key | None) -> pl.DataFrame | None:
        if (low and self.last < low) or (high and self.marks[0] >= high):
            return None
        first = max(0, bisect_left(self.marks, low) - 1) * self.stride if low else 0
        last = bisect_left(self.marks, high) * self.stride if high else self.height
        rows = pl.scan_ipc(self.path, glob=False).slice(first, last - first).collect()
        rows = rows[_place(rows, low) if low else 0 : _place(rows, high) if high else None]
        return rows if rows.height else None


class Spool:
    """Takes pieces in any order, and gives them back in windows of bounded size, by device and time."""

    def __init__(self, *, on_disk: bool = False) -> None:
        self.on_disk = on_disk
        self._held: list[pl.DataFrame] = []
        self._runs: list[_SortedFile] = []
        self._cells = 0
        self._folder: Path | None = None

    def add(self, piece: pl.DataFrame) -> None:
        """Keep a piece."""
        self._held.append(piece)
        self._cells += piece.height * (piece.width - 1)
        self.on_disk |= self._cells > limits.MEMORY_CELLS
        while self.on_disk and self._held:
            self._runs.append(self._write(self._held.pop(0)))

    def mapped(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Spool":
        """A spool of the changed pieces."""
        changed = Spool(on_disk=self.on_disk)
        for piece in self.pieces():
            if (piece := change(piece)).height:
                changed.add(piece)
        return changed

    def pieces(self) -> Iterator[pl.DataFrame]:
        """The pieces, in the order in which they came."""
        yield from self._held
        yield from (pl.scan_ipc(run.path, glob=False).collect() for run in self._runs)

    def windows(self, width: int) -> Iterator[list[pl.DataFrame]]:
        """For one stretch of devices and times after another, the rows that each piece has in it."""
        if not self.on_disk:
            yield self._held
            return
        edges: list[Key | None] = [None]
        rows = 0
        for mark, stride in sorted((mark, run.stride) for run in self._runs for mark in run.marks):
            if rows * width >= limits.BATCH_CELLS and mark != edges[-1]:
                edges.append(mark)
                rows = 0
            rows += stride
        for low, high in zip(edges, [*edges[1:], None], strict=True):
            if pieces := [piece for run in self._runs if (piece := run.between(low, high)) is not None]:
                yield pieces

    def _write(self, piece: pl.DataFrame) -> _SortedFile:
        piece, _ = in_order(piece)
        stride = max(1, piece.height // _MARKS)
        keys = pl.DataFrame([piece["device"], piece["time"].to_physical()])
        try:
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="aqcal-"))
                weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
            path = self._folder / f"{len(self._runs)}.arrow"
            piece.write_ipc(path, compression="lz4", record_batch_size=max(stride, 16_384))
        except (OSError, pl.exceptions.ComputeError) as error:
            raise InputError(
                f"Input this large needs temporary files, and {tempfile.gettempdir()} cannot take them: {error}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        return _SortedFile(path, piece.height, stride, keys.gather_every(stride).rows(), keys.row(-1))


def _place(rows: pl.DataFrame, key: Key) -> int:
    """How many of the sorted rows come before `key`."""
    is_earlier = (pl.col("device") == key[0]) & (pl.col("time") < pl.lit(key[1]).cast(TIME))
    return rows.select(((pl.col("device") < key[0]) | is_earlier).sum()).item()
