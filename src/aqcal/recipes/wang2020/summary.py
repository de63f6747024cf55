"""The study as the plain values of ``summary.json``."""

from typing import Any

from aqcal.recipes.wang2020.seasons import over_sensors
from aqcal.recipes.wang2020.studies import NAME
from aqcal.recipes.wang2020.study import Study


def facts_of(done: Study) -> dict[str, Any]:
    """A line for each corrected sensor, the validation, and the paper's tables."""
    target = done.layout.stations.target
    common = {"pollutant": target.name, "unit": target.unit}
    results = [
        {"device": device, **common, "model": model.name, "mae": model.facts["mae"], **done.lines[device]}
        | {"nearest_station": done.links[device].name, "km": done.links[device].km}
        | {"problem": "Fitted to another sensor, not to a station" if "anchored" in model.flags else ""}
        for device, model in done.models.items()
    ]
    error = results[0]["mae"]
    statement = (
        f"On dates that it was not fitted on, the forest misses the nearest station by {error:.3g} {target.unit} "
        "on average. No station was hidden, so its error at the sensors themselves is unvalidated."
    )
    validation = {"method": "blocks", "validated": False, "mae_before": None, "mae": error, "statement": statement}
    return {
        "results": results,
        "validation": [common | validation],
        "radius": done.layout.radius,
        "recipe": {
            "name": NAME,
            "pooled_rows": done.pool_rows,
            "trees": done.trees,
            "tree_sweep": done.sweep,
            "models": done.comparison.table,
            "scored_against": done.against,
            "seasonal_levels": done.levels,
            "seasonal_scores": over_sensors(done.scores),
        },
    }
