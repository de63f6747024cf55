"""Published equations, which need no co-location. Their sources give no error, so their intervals are empty."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from aqcal.errors import require_choice
from aqcal.formula import build as f
from aqcal.models.contract import Model
from aqcal.models.published import gases, particles
from aqcal.models.published.settings import Settings

_BUILDERS = particles.BUILDERS | gases.BUILDERS
NAMES = tuple(_BUILDERS)


def models_for(
    name: str, headers: Sequence[str], settings: Mapping[str, str] | None = None, formats: Collection[str] = ()
) -> list[Model]:
    """A published equation as one model per pollutant, for a table with these columns.

    Parameters
    ----------
    settings : mapping
        The equation's constants and choices. ``clip=yes`` raises negative values to zero. Each model records the
        settings that it used in ``facts["settings"]``.
    formats : collection of str
        The names of the files' formats, which say what a plain ``pm25`` column holds.

    Examples
    --------
    >>> models_for("barkjohn2021", ["pm25_a (ug/m3)", "pm25_b (ug/m3)", "humidity (%)"])[0].value
    <Formula where of humidity (%), pm25_a (ug/m3), pm25_b (ug/m3)>
    """
    require_choice(name, NAMES, what="equation")
    chosen = Settings(name, settings or {}, formats)
    models, clip = _BUILDERS[name](list(headers), chosen), chosen.switch("clip")
    chosen.refuse_unused()
    return [_finished(model, clip, chosen) for model in models]


def _finished(model: Model, clip: bool, settings: Settings) -> Model:
    value = f.maximum(model.value, 0) if clip else model.value
    flags = {**model.flags, "clipped" if clip else "negative": model.value < 0}
    return replace(model, value=value, equation=value, flags=flags, facts={**model.facts, "settings": settings.used})
