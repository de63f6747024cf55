"""From the words of a command line to a command and its function's arguments. Only that command is loaded."""

import os
import re
import sys
from argparse import Action, ArgumentError, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from aqcal import __version__
from aqcal.cli.commands import COMMANDS, INPUTS, OPTIONS, Argument, arguments_of, description_of
from aqcal.errors import InputError

_HELP = ("-h", "--help")
_BELOW_ZERO = r"-[\d.][\d.]*[^\d.].*"  # -1h, -05:00 or -33.9,18.4, which argparse would take for an option
_PLACEHOLDERS = {str: "TEXT", int: "N", float: "NUMBER", os.PathLike: "PATH"}
_COMPLETIONS = {
    "bash": (".local/share/bash-completion/completions/aqcal", "Open a new terminal."),
    "zsh": (".zsh/completions/_aqcal", "Add 'fpath=(~/.zsh/completions $fpath)' to ~/.zshrc, above compinit."),
    "fish": (".config/fish/completions/aqcal.fish", "Open a new terminal."),
}


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(add_help=False, allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:].rstrip('.')}. See '{self.prog} --help'.")


class _Once(Action):
    """Refuses a second value, which would silently take the place of the first."""

    def __call__(self, parser: ArgumentParser, given: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(given, self.dest) is not None:
            raise ArgumentError(self, "given twice, and it takes one value")
        setattr(given, self.dest, value)


def parsed(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the arguments that were given for it. Help and the version are printed, and raise SystemExit."""
    if "_ARGCOMPLETE" in os.environ:
        _complete()
    if not words or words[0] not in COMMANDS:
        _without_command(words)
    command, *rest = words
    parser, arguments = _Parser(prog=f"aqcal {command}"), list(arguments_of(command))
    _add_arguments(parser, command, arguments, with_help=not set(_HELP).isdisjoint(rest))
    given, unknown = parser.parse_known_intermixed_args(_with_values_attached(rest))
    if unknown:
        flags = [flag for argument in arguments for flag in argument.flags]
        parser.error(_unknown("option" if unknown[0].startswith("-") else "input", unknown[0], flags))
    return command, {name: value for name, value in vars(given).items() if value is not None}


def _with_values_attached(words: Sequence[str]) -> list[str]:
    """The words, with a value that starts with a minus joined to its option.

    >>> _with_values_attached(["--shift", "-1h", "--near", "-33.9,18.4", "--radius", "-5", "-o", "-"])
    ['--shift=-1h', '--near=-33.9,18.4', '--radius', '-5', '-o', '-']
    """
    joined: list[str] = []
    for word in words:
        is_value = joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.fullmatch(_BELOW_ZERO, word)
        joined.append(f"{joined.pop()}={word}" if is_value else word)
    return joined


def _unknown(kind: str, word: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word.partition("=")[0].lower(), known, n=1, cutoff=0.7)
    return f"Unknown {kind} '{word}'" + (f"; the nearest is '{close[0]}'" if close else "")


def _add_arguments(parser: ArgumentParser, command: str, arguments: Sequence[Argument], *, with_help: bool) -> None:
    """Reading the docstrings takes longer than the parsing does, so only the help has them."""
    headings = dict.fromkeys([INPUTS, OPTIONS, *(argument.group for argument in arguments)])
    groups = {heading: parser.add_argument_group(heading) for heading in headings}
    for argument in arguments:
        names = [argument.name] if argument.group == INPUTS else argument.flags
        text = argument.help.replace("%", "%%") if with_help else None
        groups[argument.group].add_argument(*names, help=text, **_settings(argument))
    groups[OPTIONS].add_argument(*_HELP, action="help", help="Show this help.")
    inputs = [_in_usage(argument) for argument in arguments if argument.is_required or argument.group == INPUTS]
    parser.usage = " ".join(["%(prog)s", *inputs, "[OPTIONS]"])
    parser.description = description_of(command) if with_help else None


def _in_usage(argument: Argument) -> str:
    words = [] if argument.group == INPUTS else argument.flags[-1:]
    text = " ".join([*words, argument.name.upper()]) + "..." * argument.is_list
    return text if argument.is_required else f"[{text}]"


def _settings(argument: Argument) -> dict[str, Any]:
    """What argparse needs to know. Whatever is left out stays None, so that the function's own default holds."""
    if argument.group == INPUTS:
        count = "+" if argument.is_list else None if argument.is_required else "?"
        return {"metavar": argument.name.upper(), "nargs": count}
    if argument.word is bool:
        return {"dest": argument.name, "action": "store_const", "const": not argument.default}
    return {
        "dest": argument.name,
        "required": argument.is_required,
        "action": "extend" if argument.is_list else _Once,
        "nargs": "+" if argument.takes_several else 1 if argument.is_list else None,
        "type": argument.word if argument.word in (int, float) else str.lower if argument.choices else str,
        "choices": argument.choices or None,
        "metavar": None if argument.choices else _PLACEHOLDERS[argument.word],
    }


def _program(wanted: str = "") -> ArgumentParser:
    """The parser that lists the commands. It knows the arguments of the `wanted` one alone."""
    parser = _Parser(prog="aqcal", usage="aqcal COMMAND ...", epilog="See 'aqcal COMMAND --help' for its options.")
    parser.description = "Calibrate low-cost air-quality sensors, with an interval on every value."
    commands = parser.add_subparsers(title="Commands", metavar="COMMAND")
    for command, summary in COMMANDS.items():
        own = commands.add_parser(command, help=summary)
        if command == wanted:
            _add_arguments(own, command, list(arguments_of(command)), with_help=True)
    options = parser.add_argument_group(OPTIONS)
    options.add_argument(*_HELP, action="help", help="Show this help.")
    options.add_argument("--version", action="version", version=__version__, help="Show the version.")
    options.add_argument("--install-completion", action="store_true", help="Write completion for your shell.")
    options.add_argument("--shell", choices=_COMPLETIONS, help="The shell to write it for, if not your usual one.")
    return parser


def _without_command(words: Sequence[str]) -> NoReturn:
    parser = _program()
    if words and not words[0].startswith("-"):
        parser.error(_unknown("command", words[0], list(COMMANDS)))
    if words and words[0] not in (*_HELP, "--version", "--install-completion"):
        parser.error("The command comes first, and then its options")
    given = parser.parse_args(words or ["--help"])
    _install_completion(given.shell or Path(os.environ.get("SHELL", "")).name)
    sys.exit(0)


def _install_completion(shell: str) -> None:
    from argcomplete import shellcode

    from aqcal.files import staged_file, write_text

    if shell not in _COMPLETIONS:
        raise InputError(f"Say which shell you use: aqcal --install-completion --shell {'|'.join(_COMPLETIONS)}")
    name, next_step = _COMPLETIONS[shell]
    with staged_file(Path.home() / name) as scratch:
        write_text(shellcode(["aqcal"], shell=shell), scratch)
    print(f"Wrote {Path.home() / name}. {next_step}")


def _complete() -> None:
    """Answer the shell's question, and end the process."""
    from argcomplete import autocomplete

    autocomplete(_program([*os.environ.get("COMP_LINE", "").split(), "", ""][1]))
