"""Tidy pieces, held in memory while they are few and in temporary files after that."""

import shutil
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import polars as pl

from aqcal.errors import InputError
from aqcal.readers import limits
from aqcal.readers.merging import in_order
from aqcal.records.clock import TIME

Key: TypeAlias = tuple[str, int]
"""A device and a time in microseconds: a place in the tidy table's order."""
_MARKS = 256  # in each file


class _Run(NamedTuple):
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
        self._runs: list[_Run] = []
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

    def _write(self, piece: pl.DataFrame) -> _Run:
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
        return _Run(path, piece.height, stride, keys.gather_every(stride).rows(), keys.row(-1))


def _place(rows: pl.DataFrame, key: Key) -> int:
    """How many of the sorted rows come before `key`."""
    is_earlier = (pl.col("device") == key[0]) & (pl.col("time") < pl.lit(key[1]).cast(TIME))
    return rows.select(((pl.col("device") < key[0]) | is_earlier).sum()).item()
