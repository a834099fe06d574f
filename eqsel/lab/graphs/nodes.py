"""The plain data that the API hands to users' code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import float_value
from eqsel.ir.text.render import show
from eqsel.ir.types import signed


@dataclass(frozen=True, eq=False)
class _Priced:
    op: str
    type: str
    flags: tuple[str, ...]
    detail: Any  # a predicate's name, a constant's value, an input's name, a mask, or None
    cost: float

    def __str__(self) -> str:
        words = () if self.op in ("input", "const") else (self.op, *self.flags)
        return " ".join([*words, *([] if self.detail is None else [str(self.detail)])])


@dataclass(frozen=True, eq=False)
class Operation(_Priced):
    """What a cost function is asked about. `cost` is the CPU model's own."""

    operands: tuple[Operation, ...]


@dataclass(frozen=True, eq=False)
class Node(_Priced):
    """One way to compute the value of the class `eclass` from the classes `operands`."""

    operands: tuple[int, ...]
    eclass: int


class Form(NamedTuple):
    text: str
    cost: float


class Iteration(NamedTuple):
    """The graph's size after it, and the matches in it of each rule that had any."""

    classes: int
    nodes: int
    matches: dict[str, int]


def described(term: Term) -> tuple[str, str, tuple[str, ...], Any]:
    """The `op`, `type`, `flags` and `detail` of a term."""
    type, detail = term.type, term.detail
    if term.op in F.PREDICATES:
        detail = F.PREDICATE_NAMES[term.op][detail]
    elif (word := term.splat) is not None and type.kind == "float":
        detail = float_value(type.scalar, word)
    elif word is not None:
        detail = signed(word, type.bits) if type.bits > 1 else word
    elif not term.args:
        detail = show(term)
    return term.op, str(type), tuple(F.flag_names(term.flags)), detail
