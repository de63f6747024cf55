"""Files and frames to the tidy table."""

from aqcal.readers.dataset import Dataset, read
from aqcal.readers.side_tables import read_intervals, read_sites

__all__ = ["Dataset", "read", "read_intervals", "read_sites"]
