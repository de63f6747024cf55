"""The formula graph. A node is an operation, its arguments, and settings that are numbers, text or arrays."""

from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np

_NO_SETTINGS: Mapping[str, Any] = {}


class Formula:
    """A value for each row of a device's `Signals`. Build one with operators and `aqcal.formula.build`.

    NaN means missing, and arithmetic passes it on. A test gives 1 or 0, and a comparison with NaN gives 0.
    A formula never changes once it is made.

    Attributes
    ----------
    key : bytes
        A digest that equal formulas share, so that each is computed and stored once.
    """

    __slots__ = ("args", "key", "op", "settings")  # a network's models have millions of nodes
    __array_ufunc__ = None  # a numpy number on the left defers to the operators below

    def __init__(self, op: str, args: tuple["Formula", ...] = (), settings: Mapping[str, Any] | None = None) -> None:
        self.op, self.args, self.settings = op, args, settings or _NO_SETTINGS
        content = op.encode()
        for arg in args:
            content += arg.key
        for name, value in sorted(settings.items()) if settings else ():
            content += name.encode() + (value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
        self.key: bytes = blake2b(content, digest_size=16).digest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.op, self.args, self.settings)

    def __repr__(self) -> str:
        return f"<Formula {self.op} of {', '.join(inputs([self])) or 'no signal'}>"

    def __bool__(self) -> bool:
        raise TypeError("A formula has a value for each row. Use &, |, ~ or where() in place of and, or, not or if.")

    def __add__(self, other: "Operand") -> "Formula":
        return node("add", self, other)

    def __radd__(self, other: float) -> "Formula":
        return node("add", other, self)

    def __sub__(self, other: "Operand") -> "Formula":
        return node("subtract", self, other)

    def __rsub__(self, other: float) -> "Formula":
        return node("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Formula":
        return node("multiply", self, other)

    def __rmul__(self, other: float) -> "Formula":
        return node("multiply", other, self)

    def __truediv__(self, other: "Operand") -> "Formula":
        return node("divide", self, other)

    def __rtruediv__(self, other: float) -> "Formula":
        return node("divide", other, self)

    def __pow__(self, other: "Operand") -> "Formula":
        return node("power", self, other)

    def __rpow__(self, other: float) -> "Formula":
        return node("power", other, self)

    def __mod__(self, other: "Operand") -> "Formula":
        return node("modulo", self, other)

    def __lt__(self, other: "Operand") -> "Formula":
        return node("less", self, other)

    def __le__(self, other: "Operand") -> "Formula":
        return node("less_equal", self, other)

    def __gt__(self, other: "Operand") -> "Formula":
        return node("less", other, self)

    def __ge__(self, other: "Operand") -> "Formula":
        return node("less_equal", other, self)

    def __and__(self, other: "Operand") -> "Formula":
        return node("and", self, other)

    def __or__(self, other: "Operand") -> "Formula":
        return node("or", self, other)

    def __invert__(self) -> "Formula":
        return node("not", self)

    def __neg__(self) -> "Formula":
        return node("negative", self)

    def __abs__(self) -> "Formula":
        return node("abs", self)


Operand: TypeAlias = Formula | float


def constant(value: Operand) -> Formula:
    """A number as a formula; a formula as it is."""
    return value if isinstance(value, Formula) else Formula("constant", settings={"value": float(value)})


def node(op: str, *args: Operand, **settings: Any) -> Formula:
    """An operation on formulas or numbers."""
    if settings:
        settings = {name: value.item() if isinstance(value, np.generic) else value for name, value in settings.items()}
    return Formula(op, tuple(map(constant, args)), settings)


def walk(roots: Iterable[Formula]) -> list[Formula]:
    """Every distinct node, each after its arguments."""
    seen: dict[bytes, Formula] = {}
    _visit(roots, seen)
    return list(seen.values())


def _visit(formulas: Iterable[Formula], seen: dict[bytes, Formula]) -> None:
    for formula in formulas:
        if formula.key not in seen:
            if formula.args:
                _visit(formula.args, seen)
            seen[formula.key] = formula


def inputs(roots: Iterable[Formula]) -> list[str]:
    """The headers of the signals that the formulas read."""
    return sorted(formula.settings["header"] for formula in walk(roots) if formula.op == "signal")


def rewrite(roots: Iterable[Formula], change: Callable[[Formula], Formula]) -> list[Formula]:
    """The formulas with `change` applied to every node, arguments first."""
    roots = list(roots)
    changed: dict[bytes, Formula] = {}
    for formula in walk(roots):
        args = tuple([changed[arg.key] for arg in formula.args])
        changed[formula.key] = change(formula if args == formula.args else Formula(formula.op, args, formula.settings))
    return [changed[root.key] for root in roots]
