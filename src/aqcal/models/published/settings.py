"""The constants that a user gives an equation with ``--set KEY=VALUE``."""

import math
from collections.abc import Collection, Mapping, Sequence

from aqcal.errors import InputError, require_choice


class Settings:
    """Checked access to the settings of one equation, which remembers what was used.

    Attributes
    ----------
    formats : collection of str
        The formats of the files, where they are known. Some defaults follow from them.
    used : dict
        Every setting that was asked for, with its value or default.
    """

    def __init__(self, equation: str, given: Mapping[str, object], formats: Collection[str] = ()) -> None:
        self.equation = equation
        self.formats = formats
        self.given = {key.strip().lower(): str(value).strip() for key, value in given.items()}
        self.used: dict[str, float | str] = {}

    def number(self, key: str, meaning: str, default: float | None = None, *, least: float = -math.inf) -> float:
        """A finite number of at least `least`; required unless it has a default."""
        text = self._text(key, meaning, None if default is None else repr(default))
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and value >= least):
            bound = f" of at least {least:g}" if math.isfinite(least) else ""
            raise InputError(f"--set {key} must be a number{bound} ({meaning}), not '{text}'.")
        self.used[key] = value
        return value

    def choice(self, key: str, meaning: str, choices: Sequence[str], default: str | None = None) -> str:
        """One of the choices, in any case; required unless it has a default."""
        text = self._text(key, f"{meaning}: {' or '.join(choices)}", default)
        text = next((choice for choice in choices if choice.lower() == text.lower()), text)
        require_choice(text, choices, what=f"value for --set {key}")
        self.used[key] = text
        return text

    def switch(self, key: str) -> bool:
        """Whether a setting that is off by default is on."""
        return self.choice(key, "a switch", ("yes", "no", "true", "false"), "no") in ("yes", "true")

    def refuse_unused(self) -> None:
        """A misspelt key must not pass for a default."""
        for key in sorted(self.given.keys() - self.used.keys()):
            raise InputError(f"{self.equation} does not use --set {key} here. It uses: {', '.join(self.used)}.")

    def _text(self, key: str, meaning: str, default: str | None) -> str:
        text = self.given.get(key, default)
        if text is None:
            raise InputError(f"{self.equation} needs --set {key}=VALUE ({meaning}).")
        return text
