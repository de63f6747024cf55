"""What the reader finds out on the way, besides the rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

from aqcal.errors import InputError


class NoTable(InputError):
    """A file holds no table of readings. Inside a folder, archive or workbook it is passed over, with a note."""


class NoRows(NoTable):
    """A file is empty or has only a header. Among other files it is passed over, with a note."""


class IntervalTable(InputError):
    """A file holds means over long intervals, such as diffusion tubes, and so no time series."""


@dataclass
class Findings:
    """Counts, notes and facts that grow while files are read. `Dataset` describes the fields."""

    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    bookkeeping: set[str] = field(default_factory=set)
    reference_like: set[str] = field(default_factory=set)
    used_columns: set[str] = field(default_factory=set)
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)
    other_sites: set[str] = field(default_factory=set)
    date_orders: dict[tuple[str, ...], str] = field(default_factory=dict)
    layouts: list[dict] = field(default_factory=list)

    def drop(self, reason: str, count: SupportsInt) -> None:
        """Count rows or values that are left out."""
        if int(count):
            self.dropped[reason] += int(count)

    def note(self, text: str) -> None:
        """Say something once."""
        if text not in self.notes:
            self.notes.append(text)


def listed(names: list[str], most: int = 3) -> str:
    """Some names for a message.

    >>> listed(["a", "b", "c", "d", "e"])
    'a, b, c and 2 more'
    """
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
