"""Calibrate low-cost air-quality sensors, with an interval on every value."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors; at run time each name loads on first use, so that `import aqcal` costs nothing
    from aqcal import simulate
    from aqcal.errors import InputError
    from aqcal.workflows.apply import apply
    from aqcal.workflows.calibration import Calibration, load
    from aqcal.workflows.compare import compare
    from aqcal.workflows.convert import convert
    from aqcal.workflows.demo import demo
    from aqcal.workflows.evaluate import evaluate
    from aqcal.workflows.explain import explain
    from aqcal.workflows.export import export
    from aqcal.workflows.fit import fit
    from aqcal.workflows.inspect import inspect
    from aqcal.workflows.monitor import monitor
    from aqcal.workflows.network import network
    from aqcal.workflows.result import Result

__version__ = "0.1.0"
__all__ = [
    "Calibration",
    "InputError",
    "Result",
    "apply",
    "compare",
    "convert",
    "demo",
    "evaluate",
    "explain",
    "export",
    "fit",
    "inspect",
    "load",
    "monitor",
    "network",
    "simulate",
]

_HOMES = {
    "Calibration": "workflows.calibration",
    "InputError": "errors",
    "Result": "workflows.result",
    "load": "workflows.calibration",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'aqcal' has no attribute {name!r}")
    if name == "simulate":
        return import_module("aqcal.simulate")
    home = _HOMES.get(name, f"workflows.{name}")
    return getattr(import_module(f"aqcal.{home}"), name)


def __dir__() -> list[str]:
    return list(__all__)
