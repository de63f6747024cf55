"""Files and frames to the tidy table.

`tables` gets names and cells out of each kind of file. `plan` decides what every column is for, from the user's
options, a format's `declaration` and the `vocabulary`. `rows` and `tidying` turn the cells into times and values,
and `merging` joins the pieces.
"""

from aqcal.readers.dataset import Dataset
from aqcal.readers.reading import read
from aqcal.readers.side_tables import read_intervals, read_sites

__all__ = ["Dataset", "read", "read_intervals", "read_sites"]
