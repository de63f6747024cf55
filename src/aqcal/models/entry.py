"""A model bound to the device and the time that it serves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aqcal.models.contract import Model
from aqcal.records.spans import Span


@dataclass(frozen=True)
class Entry:
    """One line of a calibration.

    Attributes
    ----------
    device : str or None
        None for a model that serves any device: the fleet's pooled model, or a published equation.
    fitted : spans
        The times that the model was fitted on; output rows in them are flagged ``fitted``.
    since, until : datetime64, optional
        The swaps between which the model holds. None leaves a side open.
    """

    device: str | None
    model: Model
    fitted: tuple[Span, ...] = ()
    since: np.datetime64 | None = None
    until: np.datetime64 | None = None

    def ended_by(self, swaps: Sequence[np.datetime64]) -> "Entry":
        """The entry limited to the time between the swaps on either side of its fit."""
        if not self.fitted:
            return self
        since = [when for when in (*swaps, self.since) if when is not None and when <= self.fitted[0][0]]
        until = [when for when in (*swaps, self.until) if when is not None and when > self.fitted[0][0]]
        return replace(self, since=max(since, default=None), until=min(until, default=None))
