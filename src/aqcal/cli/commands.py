"""Each public function as a command: the same name, options and help, with words in place of frames."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from os import PathLike
from typing import Any, Literal, NamedTuple, get_args, get_origin, is_typeddict

import aqcal
from aqcal.errors import as_flag

COMMANDS = {
    "demo": "Run the main job on a simulated fleet.",
    "inspect": "Say what was recognised in files, and what is wrong with them.",
    "convert": "Write any supported file as the tidy table.",
    "fit": "Calibrate sensors against a reference monitor.",
    "apply": "Turn readings into concentrations, with intervals and flags.",
    "evaluate": "Judge values by metrics and by EPA and EU standards.",
    "summarize": "Give means, exceedances, indices, and which places and times are worst.",
    "compare": "Rank models on the same splits.",
    "explain": "Show what a model's values depend on.",
    "network": "Correct sensors from nearby stations.",
    "monitor": "List the sensors that need attention.",
    "export": "Write a model as an equation, a workbook, Python or C.",
    "fetch": "Download stations', sensors' or weather data.",
    "init": "Start a project: a folder that keeps a network's values and their history.",
    "run": "Bring a project up to date.",
    "trace": "Say what made one of a project's values.",
    "values": "Write a project's values, by device or site, as they stand or stood.",
    "serve": "Do the same jobs in a browser.",
}
INPUTS, OPTIONS = "Inputs", "Options"
_REPEATED = ("column", "reference_column")  # their values hold spaces; one flag takes one
_OPTIONAL_OUTPUT = ("demo", "inspect", "trace")


class Argument(NamedTuple):
    """A function's parameter on the command line.

    Attributes
    ----------
    word : type
        What each of its words is read as: str, PathLike, int, float or a Literal; bool for a flag that takes none.
    is_list : bool
        Whether the function takes a list.
    group : str
        Its heading in the help. Those of `INPUTS` are given by position.
    documented : function or TypedDict
        Whose docstring explains it.
    """

    name: str
    word: Any
    is_list: bool
    default: Any
    group: str
    documented: Any

    @property
    def is_required(self) -> bool:
        """Whether it has no default."""
        return self.default is inspect.Parameter.empty

    @property
    def takes_several(self) -> bool:
        """Whether several words may follow one flag."""
        return self.is_list and self.name not in _REPEATED

    @property
    def choices(self) -> tuple[str, ...]:
        """The words that it allows; none if it takes any."""
        return get_args(self.word)

    @property
    def flags(self) -> list[str]:
        """How it is written."""
        if self.group == INPUTS:
            return [self.name.upper()]
        return [as_flag(self.name, False if self.default is True else None), *["-o"] * (self.name == "output")]

    @property
    def help(self) -> str:
        """What it means."""
        text = _meanings(self.documented).get(self.name, "")
        if self.default is True:
            return f"Do not {text[0].lower()}{text[1:]}"
        return text if self.is_required or self.default in (None, False) else f"{text} Default: {self.default}."


def workflow_of(command: str) -> Callable[..., Any]:
    """The function that a command calls."""
    return getattr(import_module("aqcal.app.serve") if command == "serve" else aqcal, command)


def description_of(command: str) -> str:
    """The opening of its function's docstring."""
    return (inspect.getdoc(workflow_of(command)) or "").partition("\nParameters\n")[0].strip()


def arguments_of(command: str) -> Iterator[Argument]:
    """Its function's parameters in order, and then the keys of the TypedDict of its other options."""
    workflow = workflow_of(command)
    for found in inspect.signature(workflow, eval_str=True).parameters.values():
        if found.kind is found.VAR_KEYWORD:
            yield from _grouped_arguments(get_args(found.annotation)[0])
            continue
        is_input = found.name == "folder" or (found.kind is not found.KEYWORD_ONLY and found.default is found.empty)
        default = found.empty if found.name == "output" and command not in _OPTIONAL_OUTPUT else found.default
        yield Argument(found.name, *_words_for(found.annotation), default, INPUTS if is_input else OPTIONS, workflow)


def _grouped_arguments(options: type) -> Iterator[Argument]:
    """The keys of a TypedDict, each under the heading of the class that declares it."""
    classes = lineage(options)
    declarers = {name: declared for declared in classes for name in declared.__annotations__}
    for declared in classes:
        heading = (declared.__doc__ or "More options").partition("\n")[0].rstrip(".")
        for name, annotation in declared.__annotations__.items():
            if declarers[name] is declared:
                yield Argument(name, *_words_for(annotation), False if annotation is bool else None, heading, declared)


def lineage(options: type) -> list[type]:
    """A TypedDict and those that it extends, the most particular first. Python 3.11 does not record its bases."""
    modules = map(import_module, (options.__module__, "aqcal.data.options"))
    declared = {found for module in modules for found in vars(module).values() if is_typeddict(found)}
    extended = [found for found in declared if found.__annotations__.keys() <= options.__annotations__.keys()]
    return sorted(extended, key=lambda found: (-len(found.__annotations__), found.__name__))


def _words_for(annotation: Any) -> tuple[Any, bool]:
    """What the command line can give for a Python type, and whether that is a list. Text stands for any type."""
    choices = (annotation,) if get_origin(annotation) in (Literal, Sequence) else get_args(annotation) or (annotation,)
    for choice in choices:
        if get_origin(choice) is Sequence:
            return _words_for(get_args(choice)[0])[0], True
    if any(get_origin(choice) is PathLike for choice in choices):
        return PathLike, False
    typed = (choice for choice in choices if choice in (bool, int, float) or get_origin(choice) is Literal)
    return str if str in choices else next(typed, str), False


@cache
def _meanings(documented: Any) -> dict[str, str]:
    from docstring_parser import DocstringStyle, parse

    parsed = parse(documented.__doc__ or "", DocstringStyle.NUMPYDOC)
    return {item.arg_name: " ".join((item.description or "").split()) for item in parsed.params}
