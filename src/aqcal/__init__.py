"""Calibrate low-cost air-quality sensors, with an interval on every value."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import aqcal` costs nothing.
_HOMES = {
    "Calibration": "workflows.calibration",
    "InputError": "errors",
    "Result": "workflows.result",
    "load": "workflows.calibration",
} | {
    command: f"workflows.{command}"
    for command in (
        *("apply", "compare", "convert", "demo", "evaluate", "explain"),
        *("export", "fit", "inspect", "monitor", "network"),
    )
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aqcal' has no attribute {name!r}")
    return getattr(import_module(f"aqcal.{_HOMES[name]}"), name)
