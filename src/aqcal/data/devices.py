"""Which device a name means: names that people type, and those that file names suggest."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from aqcal.readers.devices import device_meant
from aqcal.readers.findings import listed

# A word for a device, and then its number, letter or serial: unit7, Sensor_B, node-3fa2. A logger numbers its files.
_NAMED_DEVICE = re.compile(
    r"(?<![A-Za-z])(?P<word>(?i:unit|sensor|device|node|box|kit|pod|logger(?![-_]?0\d+\.)|serial|sn"
    r"|(?:aqy?|pa|lcs|ramp)(?=[-_ ]?\d)))"
    r"(?:[-_ #]?(?P<number>[0-9a-fA-F]*\d[0-9a-fA-F]*)|(?:[-_ ]|(?=[A-Z]))(?P<letter>[A-Za-z]))"
    r"(?![A-Za-z0-9])"
)
# Dates in figures or with a month's name, years, and Unix times.
_DATE = re.compile(
    r"(?i)(?<![\da-z])(?:(?:19|20)\d\d(?:[-_.]?\d\d){0,5}|(?:[0-3]?\d[-.]){1,2}20\d\d|(?:[0-3]\d_){1,2}20\d\d"
    r"|\d\d[-_.]?[0-3]\d[-_.]?[0-3]\d|1\d{9}|\d\d?(?:feb|dec)\d*)(?![\da-z])"
)
_LIKENESS = 0.75  # of difflib's ratio: one wrong letter in a name of four


def device_in(name: str) -> str | None:
    """The device that a file's or a device's name spells out, in one spelling; None if it spells out none.

    >>> [device_in(name) for name in ("Unit_07 March.csv", "sensorB.csv", "sensors.csv", "sensor_2025-03.csv")]
    ['unit7', 'sensorb', None, None]
    """
    found = _NAMED_DEVICE.search(_DATE.sub("@", name))
    return found and (found["word"] + (found["letter"] or found["number"].lstrip("0") or "0")).lower()


def devices_in(names: Iterable[str]) -> list[str]:
    """The different devices that these names spell out."""
    return sorted(set(filter(None, map(device_in, names))))


def names_differ(first: Iterable[str], second: Iterable[str], *, are_devices: bool) -> tuple[str, str] | None:
    """Two names, of files or devices, that spell out different devices; None if nothing speaks against one device.

    If some of them `are_devices`, any word before a number counts, and not only a word for a device.

    >>> names_differ(["AQ_88"], ["aq91_may.csv"], are_devices=True), names_differ(["log1"], ["log2"], are_devices=False)
    (('aq88', 'aq91'), None)
    """

    def spelt(names: Iterable[str]) -> dict[str, set[str]]:
        """For each word, the devices that the names spell out with it."""
        found = defaultdict(set)
        for name in (_DATE.sub("@", name) for name in names):
            if named := _NAMED_DEVICE.search(name):
                found[named["word"].lower()].add(device_in(name) or "")
            for word, number in re.findall(r"([a-z]+)[-_ ]?0*(\d+)", name.lower()) if are_devices else ():
                found[word].add(word + number)
        return found

    ours, theirs = spelt(first), spelt(second)
    shared = sorted(ours.keys() & theirs.keys())
    telling = [word for word in shared if device_in(f"{word}1")] or shared  # a word for a device outweighs the others
    if not telling or any(ours[word] & theirs[word] for word in telling):
        return None
    return min(ours[telling[0]]), min(theirs[telling[0]])


def matched(typed: Iterable[str], devices: Collection[str]) -> dict[str, str]:
    """The device that each typed name means, whatever its case and spacing. A name that means none is left out."""
    known, names = set(devices), list(devices)
    meant = {name: name if name in known else device_meant(name, names) for name in typed}
    return {name: device for name, device in meant.items() if device in known}


def misspelt(typed: Iterable[str], devices: Iterable[str]) -> Mapping[str, str]:
    """The typed names that differ from a device's by a slip in the letters, or that are only its number.

    Another number is another device.

    >>> misspelt(["unti7", "07", "unit8", "unitB"], ["unit7", "unitA"])
    {'unti7': 'unit7', '07': 'unit7'}
    """

    def mark(name: str) -> tuple[str, ...]:
        ending = re.search(r"(?:[-_ ][A-Za-z]|(?<=[a-z])[A-Z])$", name)
        return *(digits.lstrip("0") for digits in re.findall(r"\d+", name)), ending[0][-1].lower() if ending else ""

    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for device in filter(None, devices):
        alike.setdefault(mark(device), {})[device.lower()] = device
    slips = {}
    for name in typed:
        known = alike.get(mark(name), {})
        is_bare = name.lstrip("#").isdigit() or any(map(str.isdigit, known))
        if close := get_close_matches(name.lower(), known, 1, 0 if is_bare else _LIKENESS):
            slips[name] = known[close[0]]
    return slips


def listing(devices: Iterable[str], most: int = 8) -> str:
    """The first few names, for a message."""
    return listed([name or "one with no name" for name in devices], most)
