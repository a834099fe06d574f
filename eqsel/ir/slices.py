"""Slices, which are what eqsel optimizes, the choices that they are cut around, and their sites."""

from __future__ import annotations

from dataclasses import dataclass

from eqsel.ir import flags as F
from eqsel.ir.instructions import Store
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, transform
from eqsel.ir.text.module import Instruction

Program = tuple[Term, ...]  # one term for each root of a slice
HIDDEN_SELECTS = frozenset(
    [
        *("smin", "smax", "umin", "umax", "abs", "scmp", "ucmp", "fabs", "copysign"),
        *("uadd.sat", "usub.sat", "sadd.sat", "ssub.sat"),
        *("minnum", "maxnum", "minimum", "maximum", "minimumnum", "maximumnum"),
    ]
)
_ON_TRUTH_VALUES = {"and", "or", "xor", "sext", "zext"}
_SHIFTS = {"ashr", "lshr"}
CHOOSING_OPCODES = {"select", "call", *_ON_TRUTH_VALUES, *_SHIFTS}


@dataclass(frozen=True)
class Slice:
    """Inputs are numbered in order of use, so equal code anywhere gives an equal slice."""

    roots: tuple[Term, ...]  # in program order
    staying: tuple[Term, ...] = ()
    facts: tuple[Term, ...] = ()  # each is true or poison
    only_stored: bool = False  # the roots go to memory, which takes any type of their size
    runs_to_its_end: bool = False  # so a divide under a later root does not trap for an earlier one


@dataclass(eq=False)
class Site:
    """Where a slice stands in a function."""

    slice: Slice
    block: str
    roots: tuple[str, ...]
    operands: dict[Term, str]  # how each input is written
    terms: dict[str, Term]  # the instructions that a replacement may reuse
    members: tuple[str, ...]
    loop_depth: int = 0
    hoisted: frozenset[Term] = frozenset()  # staying values that are computed outside its loop
    carried: frozenset[Term] = frozenset()  # inputs that are phis of its loop


def is_plain_store_of(user: Instruction, name: str) -> bool:
    """Whether `user` is an ordinary store whose value, and nothing else, is `name`."""
    store = user.opcode == "store" and user.parsed
    return isinstance(store, Store) and store.value[1] == name != store.address[1]


def sheds_its_cast(piece: Slice, root: Term) -> bool:
    """Whether `root` is a bitcast that a store can do without."""
    is_cast = piece.only_stored and root.op == "bitcast"
    return is_cast and not (root.type.bits | root.args[0].type.bits) % 8


def without_flags(roots: tuple[Term, ...] | list[Term]) -> list[Term]:
    """A refinement with no flags, in which partly defined constants are defined in every lane."""

    def plain(term: Term) -> Term:
        if term.op != "const":
            return term.with_flags(0) if term.flags else term
        defined = [lane for lane in term.detail if isinstance(lane, int)]
        if not term.type.lanes or len(defined) in (0, len(term.detail)):
            return term
        lanes = tuple(lane if isinstance(lane, int) else defined[0] for lane in term.detail)
        return Term("const", term.type, detail=lanes)

    return transform(roots, plain)


def is_free_to_vary(term: Term) -> bool:
    """Whether two executions of this one operation may give different results."""
    return bool(term.args) and (OPERATORS[term.op].hazard == "choice" or bool(term.flags & F.NSZ))


def is_choice(term: Term) -> bool:
    """A select, an operator that hides one, logic on truth values, or a shift down to the sign."""
    if term.op in _SHIFTS:
        return term.args[1].op == "const" and term.type.bits - 1 in term.args[1].detail
    if term.op in _ON_TRUTH_VALUES:
        return term.args[0].type.is_bool
    return term.op == "select" or term.op in HIDDEN_SELECTS
