"""Units as files spell them, and the conversions that the tidy table makes."""

import re
import unicodedata
from functools import lru_cache

_SIGN = r"(?:\?|[^ -~])"  # µ, ³ or °, or what a program that lacks them wrote instead
_PER_VOLUME = rf"g(?:rams?)?(?:/|per|\.)?(?:m\^?-?3|m{_SIGN}|cubicmet(?:er|re))(?:lc|stp|2[05]°?c|29[38]k|[ls])?"
_SPELLINGS = {
    "ug/m3": rf"(?:u|mc|micro|{_SIGN}){_PER_VOLUME}",
    "mg/m3": rf"m(?:illi)?{_PER_VOLUME}",
    "ng/m3": r"ng[/.]?m-?3",
    "g/m3": r"g/m3",
    "ppb": r"ppbv?|partsperbillion|nmol/mol",
    "pphm": r"pphm",
    "ppm": r"ppmv?|partspermillion|umol/mol",
    "degC": rf"(?:{_SIGN}|o|deg\.?|degrees?|grad)?(?:c|celsius|celcius|centigrade)°?",
    "degF": rf"(?:{_SIGN}|o|deg\.?|degrees?)?(?:f|fahrenheit)°?",
    "K": r"k|kelvin",
    "%": r"%(?:rh|hr|rf|r\.h\.)?|rh%|pct|percent(?:relativehumidity)?",
    "hPa": r"hpa|mbar|mb|millibars?",
    "Pa": r"pa|pascals?",
    "kPa": r"kpa",
    "mmHg": r"mmhg|torr",
    "inHg": r"inhg",
    "mV": r"mv|millivolts?",
    "V": r"v|volts?",
    "nA": r"na",
    "kohm": r"k(?:ohms?|ω)",
    "ohm": r"ohms?|ω",
    "m/s": r"m/s|mps|ms-1",
    "km/h": r"km/h|kph",
    "mph": r"mph",
    "knots": r"knots?",
    "deg": r"°|deg|degrees?(?:compass)?",
    "W/m2": r"w(?:atts)?/m2",
    "L/min": r"l/min|lpm",
    "lux": r"lux",
    "dBA": r"dba",
    "counts": r"counts",
    "particles": r"particles",
}
_PATTERN = re.compile("|".join(f"({pattern})" for pattern in _SPELLINGS.values()))

CONVERSIONS = {
    "degF": ("degC", -32.0, 5 / 9),
    "pphm": ("ppb", 0.0, 10.0),
    "K": ("degC", -273.15, 1.0),
    "Pa": ("hPa", 0.0, 0.01),
    "kPa": ("hPa", 0.0, 10.0),
    "mmHg": ("hPa", 0.0, 1.33322387415),
    "inHg": ("hPa", 0.0, 33.8638864),
}
"""For a unit that the tidy table does not use: the one it does, what to add, and then what to multiply by."""


@lru_cache(maxsize=4096)
def known_unit(text: str) -> str | None:
    """The tidy spelling of a unit, or None for text that is no known unit.

    >>> [known_unit(text) for text in ("µg/m³", "Micrograms/cubic meter (LC)", "C°", "in HG", "raw")]
    ['ug/m3', 'ug/m3', 'degC', 'inHg', None]
    """
    plain = unicodedata.normalize("NFKC", re.sub("[˚º]", "°", text)).casefold().replace("μ", "u").replace("−", "-")
    found = _PATTERN.fullmatch(re.sub(r"[\s_()\[\]·â]", "", plain))  # â: UTF-8 that a spreadsheet opened as Latin-1
    return list(_SPELLINGS)[found.lastindex - 1] if found and found.lastindex else None


def unit_of(text: str) -> str:
    """The tidy spelling of a cell that states a unit. An unknown one is kept, and a dash is none."""
    if unit := known_unit(text):
        return unit
    plain = " ".join(re.sub(r"[()\[\]]", " ", text).split())
    return plain[:30] if re.search(r"[^\W\d]", plain) and plain.lower() not in ("none", "n/a", "unitless") else ""
