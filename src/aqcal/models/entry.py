"""A model bound to the device and the time that it serves."""

from dataclasses import dataclass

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
