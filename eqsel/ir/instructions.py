"""What an instruction does, as data. `ir.text.parse` reads these, and `ir.text.render` prints them.

Whatever the parser does not fully recognize is `Opaque`: it promises nothing and never moves.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, NamedTuple

from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term
from eqsel.ir.types import Type

Operand = tuple[Type, str]  # a name or a constant, as LLVM writes it


class Effects(Flag):
    NONE = 0
    TRAPS = auto()  # undefined behaviour for some operands
    READS = auto()
    WRITES = auto()
    PINNED = auto()  # its place is part of its meaning: control flow, volatile, atomic, unknown
    ALL = TRAPS | READS | WRITES | PINNED


class Attribute(NamedTuple):
    """`range(i8 0, 9)` is ("range", "i8 0, 9"), and `align 4` is ("align", "4")."""

    name: str
    argument: str = ""


Attributes = tuple[Attribute, ...]


@dataclass(frozen=True)
class Operation:
    """An instruction or intrinsic call that the operator table describes."""

    op: str
    type: Type
    operands: tuple[Operand, ...]
    flags: int = 0
    detail: Any = None
    # Call-site promises such as `range(i8 0, 9)` or `noundef`: the result's, then each operand's.
    # A term leaves them out, so it may be more defined than its instruction.
    attributes: tuple[Attributes, ...] = ()

    def term(self, args: tuple[Term, ...]) -> Term:
        return Term(self.op, self.type, args, self.flags, self.detail)


@dataclass(frozen=True)
class Address:
    """A `getelementptr` that gives one pointer."""

    element: Type
    base: Operand
    indices: tuple[Operand, ...]
    flags: tuple[str, ...] = ()  # of "inbounds", "nusw" and "nuw"


@dataclass(frozen=True)
class AddressCast:
    op: str  # "ptrtoint" or "inttoptr"
    type: Type
    operand: Operand


@dataclass(frozen=True)
class Alloca:
    element: Type
    align: int
    count: Operand | None = None


@dataclass(frozen=True)
class Load:
    """Never volatile or atomic: those are `Opaque`, as are such stores and copies."""

    type: Type
    address: Operand
    align: int


@dataclass(frozen=True)
class Store:
    value: Operand
    address: Operand
    align: int


@dataclass(frozen=True)
class Argument:
    value: Operand
    attributes: Attributes = ()


@dataclass(frozen=True)
class Call:
    """A `call`, or an `invoke` if it has targets."""

    type: Type
    callee: str
    arguments: tuple[Argument, ...]
    attributes: Attributes = ()  # of the result
    flags: int = 0
    tail: str = ""  # "tail", "musttail" or "notail"
    convention: str = ""
    signature: str = ""  # the parameter types of a variadic callee
    group: str = ""  # the call's own function attributes, such as "#3"
    bundles: str = ""
    targets: tuple[str, ...] = ()  # normal, unwind

    @property
    def intrinsic(self) -> str:
        """The callee's name after `llvm.`, with its type suffixes."""
        return self.callee[6:] if self.callee.startswith("@llvm.") else ""


@dataclass(frozen=True)
class Copy:
    """An `llvm.memcpy` of a fixed size."""

    destination: Operand
    source: Operand
    size: int
    aligns: tuple[int, int]  # the destination's and the source's
    call: Call | None = None  # as it was written, with whatever else it promises


@dataclass(frozen=True)
class Phi:
    type: Type
    incoming: tuple[tuple[str, str], ...]  # (value, block)
    flags: int = 0


@dataclass(frozen=True)
class Branch:
    targets: tuple[str, ...]  # with a condition: where it is true, and where it is false
    condition: str | None = None


@dataclass(frozen=True)
class Switch:
    value: Operand
    default: str
    cases: tuple[tuple[str, str], ...]  # (constant, block)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.default, *(block for _, block in self.cases)


@dataclass(frozen=True)
class Return:
    value: Operand | None


@dataclass(frozen=True)
class Unreachable:
    pass


@dataclass(frozen=True)
class Opaque:
    pass


Parsed = (
    Operation
    | Address
    | AddressCast
    | Alloca
    | Load
    | Store
    | Copy
    | Call
    | Phi
    | Branch
    | Switch
    | Return
    | Unreachable
    | Opaque
)

_EFFECTS = {
    Address: Effects.NONE,
    AddressCast: Effects.NONE,
    Load: Effects.TRAPS | Effects.READS,
    Store: Effects.TRAPS | Effects.WRITES,
    Copy: Effects.TRAPS | Effects.READS | Effects.WRITES,
    **dict.fromkeys((Alloca, Phi, Branch, Switch, Return, Unreachable), Effects.PINNED),
}


def effects_of(parsed: Parsed) -> Effects:
    """The most that it can do, whatever its operands, once its promises are dropped."""
    if isinstance(parsed, Operation):
        return Effects.TRAPS if OPERATORS[parsed.op].traps else Effects.NONE
    return _EFFECTS.get(type(parsed), Effects.ALL)


def argument_of(attributes: Attributes, name: str) -> str | None:
    """None if the attribute is absent, and "" if it takes no argument."""
    return next((each.argument for each in attributes if each.name == name), None)


_MARKER = re.compile(
    r"(assume|donothing|pseudoprobe|sideeffect|experimental\.noalias\.scope\.decl)"
    r"|(lifetime\.(?:start|end))\.p0"
)
# Without these, more would be promised of the code around them. It does no harm to run them early.
BINDING_MARKERS = ("experimental.noalias.scope.decl", "sideeffect")


def marker_of(parsed: Parsed) -> str:
    """The name of an intrinsic that has no result and emits no code, or ""."""
    found = isinstance(parsed, Call) and not parsed.targets and _MARKER.fullmatch(parsed.intrinsic)
    return found[1] or found[2] if found else ""


def assumed_by(parsed: Parsed) -> str | None:
    """The condition of an `llvm.assume`."""
    is_assume = isinstance(parsed, Call) and parsed.intrinsic == "assume"
    return parsed.arguments[0].value[1] if is_assume else None  # type: ignore[union-attr]
