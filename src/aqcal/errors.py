"""The errors that users are meant to read. Each carries its remedies as data, and each interface words them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

OptionValue: TypeAlias = str | float | bool | None
Spelling: TypeAlias = Callable[[str, OptionValue], str]
"""Writes an option, and a value for it unless that is None, as one interface's users would give it."""


def as_keyword(option: str, value: OptionValue = None) -> str:
    """An option as Python takes it.

    >>> as_keyword("date_order", "dmy"), as_keyword("pooled", True), as_keyword("log")
    ("date_order='dmy'", 'pooled=True', '`log`')
    """
    return f"`{option}`" if value is None else f"{option}={value!r}"


def as_flag(option: str, value: OptionValue = None) -> str:
    """An option as the shell takes it.

    >>> as_flag("date_order", "dmy"), as_flag("pooled", True), as_flag("shift", "-1h"), as_flag("column", "a b=no2")
    ('--date-order dmy', '--pooled', '--shift=-1h', '--column "a b=no2"')
    """
    flag = "--" + option.removesuffix("_").replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag.replace("--", "--no-") if value is False else flag
    word = str(value)
    if re.search(r'["$`\\!]', word):
        word = "'" + word.replace("'", "'\\''") + "'"
    elif not re.fullmatch(r"[\w+:/.,=@%-]+", word):
        word = f'"{word}"'
    return f"{flag}{'=' if str(value).startswith('-') else ' '}{word}"


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


@contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    """Have errors and notes name options in an interface's own way."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def current_spelling() -> Spelling:
    """How the running interface names options."""
    return _spelling.get()


def spelled(option: str, value: OptionValue = None) -> str:
    """An option as the running interface names it, for a note or the cause of an error."""
    return current_spelling()(option, value)


class Remedy(NamedTuple):
    """One way out of an error.

    Attributes
    ----------
    advice : str
        A sentence, with ``{}`` where the option is named: "If the logger's clock is wrong, pass {}."
    option : str
        The keyword of the public function, such as ``"timezone"``.
    value : optional
        The value that the advice shows.
    question : str
        For what aqcal never guesses: the doubt in plain words, for a page to ask.
    answers : list of str
        Values that answer the question, the likeliest first. May be empty.
    """

    advice: str
    option: str
    value: OptionValue = None
    question: str = ""
    answers: Sequence[str] = ()

    def __str__(self) -> str:
        return self.advice.replace("{}", spelled(self.option, self.value), 1)


class InputError(ValueError):
    """The input or options cannot be used.

    Attributes
    ----------
    cause : str
        What is wrong and in which file, with any way out that needs no option.
    remedies : tuple of Remedy
        The options that settle it, the likeliest first.

    Examples
    --------
    >>> error = InputError("The stamps in a.csv have no zone.", Remedy("Pass {}.", "timezone", "UTC"))
    >>> print(error)
    The stamps in a.csv have no zone. Pass timezone='UTC'.
    """

    def __init__(self, cause: str, *remedies: Remedy) -> None:
        super().__init__(cause, *remedies)
        self.cause, self.remedies = cause, remedies

    def __str__(self) -> str:
        return " ".join(filter(None, [self.cause, *map(str, self.remedies)]))

    @property
    def doubt(self) -> Remedy | None:
        """The first remedy that can be put to the user as a question."""
        return next((remedy for remedy in self.remedies if remedy.question), None)

    def about(self, subject: str) -> "InputError":
        """The same error, led by the file, device or pollutant that it concerns."""
        return InputError(f"{subject}: {self.cause}", *self.remedies)


def require_choice(value: str, choices: Collection[str], *, what: str) -> None:
    """Refuse a value that is not one of the choices, and list them."""
    if value not in choices:
        raise InputError(f"Unknown {what} '{value}'. Choose one of: {', '.join(choices)}.")
