"""The one input of a version 1 network model that no later model reads: its neighbours' median anomaly.

Such a file names the anomaly only by its place in a walk of the formula, which is why it is looked up that way here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aqcal.arrays import row_medians
from aqcal.calibration.deployment import Deployment
from aqcal.formula import evaluate
from aqcal.formula.graph import walk
from aqcal.models.contract import Model, StationColumns
from aqcal.parallel import each
from aqcal.records.signals import Signals

if TYPE_CHECKING:
    from aqcal.calibration.evidence.stations import StationInput

_FEWEST = 2


@dataclass(frozen=True)
class NeighbourInput:
    """The stations' background, and each sensor's neighbours with their anomalies."""

    background: "StationInput"
    neighbours: Mapping[str, Sequence[str]]
    anomalies: Mapping[str, np.ndarray]

    def added_to(self, signals: Signals) -> Signals:
        """The signals with both columns."""
        signals, stations = self.background.added_to(signals), self.background.stations
        present = [self.anomalies[name] for name in self.neighbours.get(signals.device, ()) if name in self.anomalies]
        if len(present) < _FEWEST:
            return signals
        shared = row_medians(np.column_stack(present), _FEWEST).astype(float)
        return signals.with_columns({StationColumns.of(stations.target).neighbours: stations.at(shared, signals.time)})


def with_neighbours(
    background: "StationInput", neighbours: Mapping[str, Sequence[str]], deployment: Deployment
) -> tuple[NeighbourInput, set[str]]:
    """The background with the neighbours' column beside it, and the neighbours that the sensor files lack."""
    stations, wanted = background.stations, {name for names in neighbours.values() for name in names}

    def anomaly(job: tuple[Model, Signals]) -> tuple[str, np.ndarray]:
        model, own = job[0], deployment.campaign.log.without_excluded(background.added_to(job[1]))[0]
        return own.device, stations.stored(evaluate(walk([model.value])[model.anomaly_node or 0], own), own.time)

    jobs = (
        (entry.model, signals)
        for signals in (deployment.signals() if wanted else ())
        for entry in deployment.own_entries(signals.device)
        if signals.device in wanted and entry.model.target == stations.target and entry.model.anomaly_node is not None
    )
    anomalies = dict(each(anomaly, jobs))
    lacking = wanted - set(deployment.campaign.sensors.devices)
    return NeighbourInput(background, neighbours, anomalies), lacking
