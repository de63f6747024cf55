"""Cells to measurements: numbers in any notation, in a known unit, without codes and impossible values."""

import fnmatch
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import TypeVar, cast

import numpy as np
import polars as pl

from aqcal.errors import InputError, Remedy
from aqcal.pollutants import HUMIDITY, PARTICLES, POLLUTANTS, TEMPERATURE, Header
from aqcal.readers.clocks import TABLE
from aqcal.readers.findings import Findings
from aqcal.readers.plan import Check, tidy_header
from aqcal.readers.spelling import CONVERSIONS, regex
from aqcal.readers.stamps import DAY_TICKS
from aqcal.readers.vocabulary import is_difference

_Degrees = TypeVar("_Degrees", float, pl.Expr)
_BLANK = (
    r"(?i)^(?:|-+|\.|\*+|\?|n[/.]?a\.?|nan|nd|null|none|nil|no ?data|missing|#n/a|#nv|<na>"
    r"|undefined|unavailable|unknown)$"
)
_UNIT = r"(?i)\s*(?:%|°\s?[cf]?|pp[bm]|[uμm]g/m3|hpa|m?v)$"
_DOUBTFUL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_COMMA = r"^[+-]?[\d.]*,\d[\d,.eE+-]*$"
_PROOF = {  # a number that only this decimal mark can explain
    "point": r"^[+-]?(?:\d*\.\d+|\d{1,3}(?:,\d{3})+\.\d*|\d{1,3}(?:,\d{3}){2,})(?:[eE][+-]?\d+)?$",
    "comma": r"^[+-]?(?:\d*,\d+|\d{1,3}(?:\.\d{3})+,\d*|\d{1,3}(?:\.\d{3}){2,})(?:[eE][+-]?\d+)?$",
}

_CODES = (
    *(-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999),
    *(-6999, -7999),  # Campbell loggers
    *(-(2**15), -(2**31), 2**31 - 1, 2**32 - 1),
)
_CONCENTRATION_CODES = (-99, -99.9, -99.99)
# All nines, and the last two values of a 16-bit register, whole or in tenths. CO, CO2 and ng/m3 do reach some.
_HIGH_CODES = (9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 32767, 65534, 65535, 6553.4, 6553.5)
_MILLIGRAM_CODES = (9.999, 99.999)
_CHIP_CODES = (85, -45, -46.85, -50)  # °C: a DS18B20 after a reset, and a register of zeros in an SHT3x, SHT2x, AHT20
_POSSIBLE: dict[str, tuple[str, float, float]] = {
    "temperature": ("degC", -90, 125),
    "dewpoint": ("degC", -90, 125),
    "humidity": ("%", 0, 110),
    "pressure": ("hPa", 300, 1200),
    "latitude": ("", -90, 90),
    "longitude": ("", -180, 360),
}
# What numbers with one mark for thousands may be, in the units in which the air never gives small ones.
_NEVER_SMALL = {
    ("pressure", "Pa"): (30_000, 120_000),
    ("pressure", "hPa"): (1000, 1200),
    ("co2", "ppm"): (1000, 10_000),
}
_PRESSURES = {"hPa": (500, 1100), "Pa": (50_000, 110_000), "kPa": (50, 110), "inHg": (20, 33)}
CODE = "value is a missing-value code"
_CODE_LIKE = regex(r"-(?:(\d)\1+(?:\.\1+)?|[1-9]00+|9+[0-8])")
_LOWEST_NOISE = -50  # a working instrument reaches lower values only by way of those between
_HUGE = 1e30  # what an overflowed float shows
_LOWEST_MASS = -100  # µg/m³; a monitor's noise is far smaller, so anything below is some maker's code
_HOTTEST_AIR = 60  # °C, in a sunlit housing
_HOT_AIR = 32  # °C; outdoor air rarely has a higher median, and winter in °F often does
_WARM_WINTER = 25  # °C; warmer than a room, or a housing in a North American winter
_MILD_WINTER, _DAMP = 15, 60  # °C, %; heated air is dry, so such air is outdoors, where it is rare in that winter
_US_ZONE = regex(
    r"US/\w+|America/(?:New_York|Chicago|Denver|Los_Angeles|Phoenix|Detroit|Anchorage|Boise|Indiana.*)|-0[5-8]:00"
)
_HIGHEST_DEW_POINT = 30  # °C; only the shores of the warmest seas stay above it
_GOOD = regex(
    r"0|1|v|y|t|r|p|ok|okay|yes|true|good|pass(?:ed)?|normal|none|nan?|null|valid.*|v - .*|.*ready|calibrated"
)


def to_numbers(
    columns: dict[int, pl.Series], decimal: str | None, label: str
) -> dict[int, tuple[pl.Series, pl.Series]]:
    """Each column as Float64, with the cells that hold something but no number.

    The decimal mark is the one that a column's own numbers prove, else the one that the other columns prove.
    """
    found, untidy, with_commas = {}, {}, set[int]()
    for at, cells in columns.items():
        if cells.dtype.is_temporal():
            cells = cells.cast(pl.String)
        if (
            cells.dtype == pl.String
            and decimal != "point"
            and (plain := _with_plain_commas(cells, decimal)) is not None
        ):
            found[at], with_commas = (plain, cells.clear()), with_commas | {at}
            continue
        numbers = _floats(cells)
        found[at] = numbers, cells.clear()
        if cells.dtype == pl.String and numbers.null_count() > cells.null_count():
            untidy[at] = _cleaned(cells)
    has_commas = with_commas or any(cells.str.contains(_WITH_COMMA).any() for cells in untidy.values())
    if has_commas or decimal == "comma":  # a column that parsed may still hold thousands points
        parsed = {at: cells for at, cells in columns.items() if at not in {*untidy, *with_commas}}
        untidy |= {at: cells for at, cells in parsed.items() if cells.dtype == pl.String and _has(cells, ".")}
    proofs = {at: _proven(cells) if has_commas else {"point"} for at, cells in untidy.items()}
    overall = set().union(*proofs.values(), ["point"] if any(map(_has_fraction, columns.values())) else [])
    overall |= {"comma"} if with_commas else set()
    for at, cells in untidy.items():
        marks = {decimal} if decimal else proofs[at] or overall
        if len(marks) != 1 and len(doubtful := cells.filter(cells.str.contains(_DOUBTFUL))):
            raise _doubt(doubtful[0], label)
        numbers = _with_mark(cells, "comma" if "comma" in marks else "point")
        found[at] = numbers, columns[at].filter(numbers.is_null() & ~cells.str.contains(_BLANK))
    return found


def _with_plain_commas(cells: pl.Series, decimal: str | None) -> pl.Series | None:
    """The fast way, for a column of numbers that have a decimal comma and no other mark."""
    top = cells.head(200)
    if not _has(top, ",") or not (decimal or "comma" in _proven(top)) or _has(cells, "."):
        return None
    numbers = pl.first().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    found = cells.to_frame().lazy().select(numbers).collect(engine="streaming").to_series()  # on every core
    return found if found.null_count() == cells.null_count() else None


def _has(cells: pl.Series, mark: str) -> bool:
    return cells.str.contains(mark, literal=True).any()


def with_thousands(values: pl.Series, header: Header) -> pl.Series | None:
    """The values, if the mark in numbers such as 1.360 parts thousands. Else None.

    Whole numbers such as 870 and 950 beside them show that, and so does air that never has 97 Pa or 1.4 ppm of CO2.
    """
    least, most = _NEVER_SMALL.get((header.quantity, header.unit), (math.inf, 0))
    if not values.count() or (not most and not (1 <= values.min() < 1.5 and 700 <= values.max() <= 999)):  # type: ignore[operator]
        return None
    is_small = values.is_between(least / 1000, most / 1000) if most else values < 100
    large, small = values.filter(~is_small & (values >= 100)), values.filter(is_small)
    is_whole = (large % 1 == 0).all() and ((small * 1000).round(6) % 1 == 0).all()
    if not is_whole or not len(small) or (small % 1 == 0).mean() > 0.5:  # type: ignore[operator]
        return None
    if not most and (large.n_unique() < 2 or small.max() >= 10):  # type: ignore[operator]
        return None
    return pl.select(pl.when(is_small).then((values * 1000).round()).otherwise(values)).to_series()


def _floats(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Float64:
        return cells
    is_plain = cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean, pl.Null)
    return (cells if is_plain else cells.cast(pl.String)).cast(pl.Float64, strict=False)


def _has_fraction(cells: pl.Series) -> bool:
    return cells.dtype.is_float() and bool((cells.head(1000) % 1 != 0).any())


def _cleaned(cells: pl.Series) -> pl.Series:
    text = pl.lit(cells).str.normalize("NFKC").str.strip_chars(" \t\r\"';").str.replace(_UNIT, "")
    text = text.str.replace(r"^[−–]", "-").str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", "-${1}${2}")
    is_grouped = text.str.contains(r"^[+-]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?$")
    return pl.select(pl.when(is_grouped).then(text.str.replace_all("[ '’]", "")).otherwise(text)).to_series()


def _proven(cells: pl.Series) -> set[str]:
    sure = cells.filter(~cells.str.contains(_DOUBTFUL))
    marks = {mark for mark, pattern in _PROOF.items() if sure.str.contains(pattern).any()}
    whole = sure.filter(sure.str.contains(r"^\d+$"))
    # Beside 870, 950 and 990, the comma of 1,360 parts thousands, whatever the other columns do.
    is_grouped = whole.n_unique() > 2 and whole.str.contains(r"^[1-9]\d\d$").all() and cells.str.contains(",").any()
    return marks or ({"point"} if is_grouped else set())


def _with_mark(cells: pl.Series, mark: str) -> pl.Series:
    """The other mark is dropped only where it parts thousands."""
    own, other = (",", ".") if mark == "comma" else (".", ",")
    text = pl.lit(cells)
    is_grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{own}]\d*)?$")
    text = pl.when(is_grouped).then(text.str.replace_all(other, "", literal=True)).otherwise(text)
    return pl.select(text.str.replace(own, ".", literal=True).cast(pl.Float64, strict=False)).to_series()


def _doubt(cell: str, label: str) -> InputError:
    whole, fraction = cell.replace(".", "").replace(",", ""), cell.replace(",", ".")
    question = f"In '{cell}', is the decimal mark a point or a comma?"
    return InputError(
        f"The number '{cell}' in {label} can mean {fraction} or {whole}, and no other number decides.",
        Remedy("Say which is the decimal mark with {} or comma.", "decimal", "point", question, ["comma", "point"]),
    )


def voided(status: pl.Series, check: Check) -> pl.Series:
    """The rows that a status column marks as invalid. An empty status marks none."""
    text = status.cast(pl.String)
    return text.is_in([cell for cell in text.drop_nulls().unique() if _is_void(cell, check)]).fill_null(False)


def unknown_statuses(status: pl.Series, check: Check) -> list[str]:
    """The cells of a status column that void nothing, and yet do not plainly say that all is well."""
    cells = status.cast(pl.String).drop_nulls().unique().sort().to_list()
    kept = {_word(cell): cell.strip() for cell in cells if _word(cell) and not _is_void(cell, check)}
    return [cell for word, cell in kept.items() if not _GOOD.fullmatch(word) or (word == "1" and "0" in kept)]


def _word(cell: str) -> str:
    word = unicodedata.normalize("NFKC", cell).strip(' \t"').rstrip(".").lower()
    try:
        return f"{float(word):.15g}"
    except ValueError:
        return word


def _is_void(cell: str, check: Check) -> bool:
    if not (word := _word(cell)):
        return False
    if check.bits:
        return word.isdigit() and bool(int(word) & check.bits)

    codes = {word, *re.findall(r"(?:^|[,;] ?)(\w{1,2})(?= - |[,;]|$)", word)}  # as in "AN - Malfunction, V - Validated"

    def fits(patterns: Sequence[str]) -> bool:
        return any(fnmatch.fnmatchcase(code, pattern.lower()) for pattern in patterns for code in codes)

    return fits(check.invalid) or (bool(check.valid) and not fits(check.valid))


def blanked(values: pl.Series, rows: pl.Series, reason: str, found: Findings) -> pl.Series:
    """The values with these rows emptied and counted."""
    hits = (rows & values.is_not_null()).arg_true()
    found.drop(reason, len(hits))
    return values.clone().scatter(hits, None) if len(hits) else values


def without_codes(values: pl.Series, header: Header, codes: Sequence[float], found: Findings) -> pl.Series:
    """A column without what loggers write for no value: NaN, infinity, the usual codes and these `codes`."""
    if math.isnan(values.sum()):
        values = values.fill_nan(None)
    low, high = _range(values)
    known = [*codes, *_CODES]
    if header.is_concentration:
        known += _CONCENTRATION_CODES
        known += _HIGH_CODES if header.quantity not in ("co", "co2") and header.unit != "ng/m3" else _HIGH_CODES[3:9]
        known += _MILLIGRAM_CODES if header.quantity in PARTICLES and header.unit == "mg/m3" else ()
    if reached := [float(code) for code in known if low <= code <= high]:
        values = blanked(values, values.is_in(reached), CODE, found)
    if max(-low, high) > _HUGE:
        values = blanked(values, values.abs() > _HUGE, "value is impossible", found)
    if (header.is_concentration or header.quantity == "temperature") and not is_difference(header.channel):
        chips = [code for code in _CHIP_CODES if low <= code <= high and not header.is_concentration]
        if lone := _lone_codes(values, chips) if chips or low < _LOWEST_NOISE else []:
            values = blanked(values, values.is_in(lone), CODE, found)
    return values


def _lone_codes(values: pl.Series, chips: Sequence[float]) -> list[float]:
    """Numbers that look like a maker's code, such as -200 or -88.8, and that no other value comes near."""
    below = values.filter(values < _LOWEST_NOISE).unique()
    odd = [code for code in below if _CODE_LIKE.fullmatch(f"{code:g}")] if len(below) < 5 else []
    others = values.filter(~values.is_in([float(code) for code in (*odd, *chips)]))
    if not others.count():
        return []
    return [float(code) for code in (*odd, *chips) if (others - code).abs().min() > abs(code) / 3]  # type: ignore[operator]


def in_tidy_unit(values: pl.Series, header: Header, found: Findings) -> tuple[Header, pl.Series]:
    """A column in the tidy table's unit, without the values that its quantity cannot have."""
    if header.unit in CONVERSIONS:
        _, offset, factor = CONVERSIONS[header.unit]
        header, values = tidy_header(header), ((values + offset) * factor).round(8)
    unit, least, most = _POSSIBLE.get(header.name if header.quantity == "pressure" else header.quantity, (None, 0, 0))
    if header.quantity in PARTICLES:
        unit, least, most = "ug/m3", _LOWEST_MASS, math.inf
    if header.quantity in POLLUTANTS and POLLUTANTS[header.quantity].clean_air and header.is_concentration:
        unit, least, most = header.unit, 0, math.inf  # noise never takes it from its background to below zero
    if unit == header.unit and not is_difference(header.channel):
        low, high = _range(values)
        if low < least or high > most:
            values = blanked(values, ~values.is_between(least, most), "value is impossible", found)
    return header, values


def is_marker(values: pl.Series) -> bool:
    """Whether -1 stands for no value: it recurs, and is the only negative one, and 0 and 1 together are rarer."""
    if values.min() != -1:
        return False
    count = (values == -1).sum()
    return count > max(2, values.is_between(-1, 1, closed="right").sum()) and not values.is_between(-1, 0, "none").any()


def in_percent(humidity: pl.Series, series: pl.DataFrame) -> pl.Series | None:
    """The humidity, if it is a fraction in a whole table or for a day on end: no air stays below 1% for so long.

    `series` has each row's time, device and table. A stuck 0 or 1 is no fraction.
    """
    if not humidity.count() or humidity.min() > 1:  # type: ignore[operator]
        return None
    value, time, keys = pl.col("value"), pl.col("time").cast(pl.Int64), ["device", TABLE]
    looks_so = (value.quantile(0.99) <= 1.1) & (value.median() > 0.05) & (value % 1 != 0).any()
    table = series.with_columns(value=humidity).with_columns(
        spell=(value.forward_fill() <= 1.1).rle_id().over(keys, order_by="time")
    )
    lasts = looks_so & (time.max() - time.min() >= DAY_TICKS)
    is_fraction = table.select(looks_so.over(keys) | lasts.over(*keys, "spell")).to_series()
    if not is_fraction.any():
        return None
    return table.select(pl.when(is_fraction).then((value * 100).round(8)).otherwise(value)).to_series()


def _range(values: pl.Series) -> tuple[float, float]:
    """The lowest and highest value."""
    return (values.min(), values.max()) if values.count() else (0.0, 0.0)  # type: ignore[return-value]


def with_evident_unit(values: pl.Series, header: Header, label: str, origin: str) -> Header:
    """Temperature with no unit is in degC if its values allow. Air pressure shows its unit by its size.

    `label` and `origin` name the file and the column, for messages.
    """
    if header.quantity != "pressure" and (header.quantity != "temperature" or header.unit):
        return header
    usual, high = np.quantile(values.drop_nulls().to_numpy(), [0.5, 0.9]) if values.count() else (0, 0)
    if header.unit == "mmHg":  # air never weighs 820 mmHg, and agencies do put hPa under that label
        return Header(header.name, "hPa") if 820 < usual <= 1100 else header
    if header.quantity == "pressure":
        evident = next((unit for unit, (low, top) in _PRESSURES.items() if low <= usual <= top), header.unit)
        return header if header.unit and header.channel else Header(header.name, evident)
    if usual <= _HOTTEST_AIR - 10 and high <= _HOTTEST_AIR:
        return Header(header.name, "degC")
    if header.channel:
        return header
    raise temperature_doubt(label, origin, f"values around {high:.0f} are too high for air in °C", usual > 200)


def sign_of_fahrenheit(rows: pl.DataFrame, zones: Collection[str]) -> str | None:
    """What speaks against one device's temperatures being in °C, although air can be as warm. Else None.

    A logged dew point decides, since only one unit makes it fit the humidity. A warm housing leaves the dew point as
    it is, so humidity alone can show it too. So can winter in the one country that logs Fahrenheit, which shows in
    the coordinates or the `zones`.
    """
    if unit := _unit_by_dew_point(rows):
        return "only in °F does it fit the dew point and the humidity" if unit == "degF" else None
    usual = cast(float, rows[TEMPERATURE].median() or 0)
    damp = cast(float | None, rows[HUMIDITY].median()) if HUMIDITY in rows else None
    if usual < (_MILD_WINTER if damp and damp > _DAMP else _WARM_WINTER):
        return None
    is_winter = (rows["time"].dt.month().is_in([12, 1, 2]).mean() or 0) > 0.9  # type: ignore[operator]
    in_us = any(map(_US_ZONE.fullmatch, zones))
    if {"latitude", "longitude"} <= set(rows.columns) and rows["latitude"].count():
        in_us = rows.select((pl.col("latitude").median() > 30) & (pl.col("longitude").median() < -60)).item()
    if is_winter and in_us:
        return f"values around {usual:.0f} in a North American winter may be °F"
    if damp is None:
        return f"values around {usual:.0f} may be a cold season in °F" if usual > _HOT_AIR else None
    dew_point = rows.select(_dew_point(pl.col(TEMPERATURE)).quantile(0.9)).item() or 0
    return f"as °C it would mean dew points of {dew_point:.0f} °C" if dew_point > _HIGHEST_DEW_POINT else None


def from_fahrenheit(degrees: _Degrees) -> _Degrees:
    """The same temperatures in °C."""
    return (degrees - 32) / 1.8


def _dew_point(celsius: pl.Expr) -> pl.Expr:
    """By the Magnus formula. [°C]"""
    magnus = (pl.col(HUMIDITY).clip(1, 100) / 100).log() + 17.62 * celsius / (243.12 + celsius)
    return 243.12 * magnus / (17.62 - magnus)


def _unit_by_dew_point(rows: pl.DataFrame) -> str | None:
    """The one unit in which the temperature and the humidity give the logged dew point, within a degree."""
    name = next((name for name in rows.columns if Header.parse(name).name == "dewpoint"), None)
    if name is None or HUMIDITY not in rows:
        return None
    logged, temperature = pl.col(name), pl.col(TEMPERATURE)
    converted = logged if Header.parse(name).unit else from_fahrenheit(logged)
    gaps = rows.select(degC=_dew_point(temperature) - logged, degF=_dew_point(from_fahrenheit(temperature)) - converted)
    fitting = [gap.name for gap in gaps if gap.count() and cast(float, gap.abs().median()) < 1]
    return fitting[0] if len(fitting) == 1 else None


def temperature_doubt(label: str, origin: str, reason: str, is_kelvin: bool = False) -> InputError:
    """The question about a temperature's unit."""
    answers = [f"{origin}=temperature ({unit})" for unit in (("K", "degF") if is_kelvin else ("degF", "degC"))]
    question = f"In which unit is the temperature '{origin}'?"
    return InputError(
        f"The column '{origin}' of {label} has no unit, and {reason}.",
        Remedy("Pass {} with the right unit.", "column", answers[0], question, [*answers, f"{origin}=ignore"]),
        Remedy("To leave it out, pass {}.", "column", f"{origin}=ignore"),
    )
