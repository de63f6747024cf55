"""Start-up is most of a small job. What the command may do about it, and a library may not."""

import sys
from importlib import import_module

_OPTIONAL_FOR_LIGHTGBM = ("pandas", "sklearn", "pyarrow", "matplotlib", "dask")


def import_lightgbm_alone() -> None:
    """Import LightGBM without the libraries that it loads only to offer wrappers, which take a second."""
    hidden = [name for name in _OPTIONAL_FOR_LIGHTGBM if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("lightgbm")
    finally:
        for name in hidden:
            del sys.modules[name]
