"""The errors that users are meant to read."""

from collections.abc import Collection, Sequence


class InputError(ValueError):
    """The input or options cannot be used. The message names the file, the cause and the remedy."""


class Doubt(InputError):
    """Something that aqcal never guesses, and the option that settles it.

    Attributes
    ----------
    option : str
        The keyword of the public function that settles the doubt, such as ``"timezone"``.
    question : str
        The doubt in plain words, for a page to ask.
    answers : list of str
        Values for the option, the likeliest first. May be empty.
    """

    def __init__(self, message: str, option: str = "", question: str = "", answers: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.option = option
        self.question = question
        self.answers = list(answers)


def require_choice(value: str, choices: Collection[str], *, what: str) -> None:
    """Refuse a value that is not one of the choices, and list them."""
    if value not in choices:
        raise InputError(f"Unknown {what} '{value}'. Choose one of: {', '.join(choices)}.")
