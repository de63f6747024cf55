"""How cells and headers look: patterns for numbers, dates and clocks, and names without their spelling.

The patterns are for lower-case text, and work in both Python and polars.
"""

import re
import unicodedata
from functools import lru_cache

MONTHS = {
    name: number
    for number, names in enumerate(
        [
            "jan ene gen jän",
            "feb fév fev",
            "mar mär mrz mrt maa",
            "apr avr abr",
            "may mai mag mei",
            "jun juin giu",
            "jul juil lug",
            "aug aoû aou ago",
            "sep set",
            "oct okt ott out",
            "nov",
            "dec dez déc dic",
        ],
        start=1,
    )
    for name in names.split()
}
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-zéû]*\.?"
DATE = (
    r"(?:\d{4}[-/._]\d{1,2}[-/._]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d{4}|\d{2})"
    r"|\d{4}\. \d{1,2}\. \d{1,2}\.?|\d{1,2}\. \d{1,2}\. \d{4}"
    rf"|\d{{1,2}} de {_MONTH} de \d{{4}}"
    r"|\d{4}[年년] ?\d{1,2}[月월] ?\d{1,2}[日일]"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d{{1,2}}|\d{{1,2}}(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/, ]*(?:\d{{4}}|\d{{2}})"
    rf"|{_MONTH}[-/ ]\d{{1,2}}(?:st|nd|rd|th)?[-/, ]+\d{{4}})"
)
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
HALF_DAY = r"[ap]\.?\s?m\.?"
CLOCK = rf"\d{{1,2}}[:.h]\d{{1,2}}(?:[:.]\d{{1,2}}(?:[.,]\d+)?)?(?:\s?{HALF_DAY})?"
AROUND_STAMP = " \t\r\"'[]"

_STAMP = re.compile(
    rf"(?:{WEEKDAY})?(?:(?:{CLOCK},? +)?{DATE}(?:[t ,_:@-].{{0,50}})?|\d{{8}}[t _-]\d\d:?\d\d.{{0,20}}"
    r"|[a-z]{3} +\d{1,2} \d\d:\d\d:\d\d (?:[a-z]+ )?\d{4})"
)
_NUMBER = re.compile(r"[-+−(]?(?:\d[\d.,'\s]*|[.,]\d+)(?:e[-+]?\d+)?[-)%]?")


def is_stamp(cell: str) -> bool:
    """Whether a cell looks like a date, with or without a time."""
    return 6 <= len(cell) < 80 and bool(_STAMP.fullmatch(cell.lower().strip(AROUND_STAMP)))


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, in anyone's notation."""
    return bool(_NUMBER.fullmatch(cell.lower()))


@lru_cache(maxsize=8192)
def key_of(name: str, keep: str = "") -> str:
    """A name without its case, accents and punctuation; safe as a column's name anywhere.

    >>> key_of(" Umidità Rel. "), key_of("PM2.5 (µg/m³)")
    ('umidita_rel', 'pm2_5_ug_m3')
    """
    letters = unicodedata.normalize("NFKD", name).casefold().replace("μ", "u")
    plain = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", letters))
    return "_".join(re.findall(rf"(?:[^\W_]|[{re.escape(keep)}])+" if keep else r"[^\W_]+", plain))


@lru_cache(maxsize=8192)
def wildcard(pattern: str) -> re.Pattern[str]:
    """What matches the keys of names like `pattern`, where ``*`` is any text and ``|`` parts alternatives."""
    choices = (_run_together(key_of(choice, "*")) for choice in pattern.split("|"))
    return re.compile("|".join(re.sub("(?<=[a-z])(?=[a-z])", "_?", choice).replace("*", "(.*)") for choice in choices))


@lru_cache(maxsize=8192)
def _run_together(key: str) -> str:
    """``Date Time`` is ``DateTime``, but ``PM1.0`` is not ``PM10``."""
    return re.sub("(?<=[a-z])_(?=[a-z])", "", key)


def starred(pattern: str, name: str) -> str | None:
    """What the pattern's first ``*`` stands for in `name`: empty if it has none, None if the name does not match.

    >>> starred("pm*_cf_1", "PM2.5_CF_1"), starred("RH|Humidity", "rh"), starred("RH", "T")
    ('2_5', '', None)
    """
    if "*" not in pattern and "|" not in pattern:
        return "" if _run_together(key_of(pattern)) == _run_together(key_of(name)) else None
    found = wildcard(pattern).fullmatch(key_of(name))
    return found and next((group for group in found.groups() if group is not None), "")
