"""The small tables beside the readings: sites, logs and checks."""

from typing import Unpack

import polars as pl

from aqcal.readers.dataset import frame_of
from aqcal.readers.options import ReadOptions, Source


def read_intervals(source: Source, **options: Unpack[ReadOptions]) -> pl.DataFrame:
    """Read rows that each have a start and an end."""
    return frame_of(source).with_columns(pl.col(r"^.* \(.*\)$").cast(pl.Float64))


def read_sites(source: Source) -> pl.DataFrame:
    """Read where each device stands."""
    return frame_of(source).with_columns(pl.col("^(latitude|longitude|height)$").cast(pl.Float64))
