"""What is known on one path, and terms simplified by it.

Every simplification is exact, poison and undef included, so both sides may use it.
"""

from __future__ import annotations

from collections.abc import Iterable

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS, can_make_poison
from eqsel.ir.terms import FALSE, TRUE, Term, postorder
from eqsel.verify.programs import makes_choices

# Operators that only these proofs use. `ptrtoint` and `inttoptr` keep their own names.
ADDRESS = "address"  # a `getelementptr`; its detail is the element type
OFFSET = "offset"  # the same by a constant; its detail is the number of bytes
LOAD = "load"  # the detail counts the source's writes that come before it
RESULT = "result"  # of a call; the detail is its place among the source's writes
SLOT = "slot"  # the address of a private alloca; the detail is its name
PROMISED = "promised"  # poison where the promises in its detail fail

_RIGHT_IDENTITIES = {
    **dict.fromkeys(("add", "sub", "or", "xor", "shl", "lshr", "ashr"), 0),
    **{"mul": 1, "udiv": 1, "and": -1},
}
_ABSORBING = {"and": 0, "mul": 0, "or": -1}
_UNDONE_BY_TRUNC = {"zext": F.NUW, "sext": F.NSW}
_UNEQUAL = F.LESS | F.GREATER


class Impossible(Exception):
    """No input takes this path without undefined behaviour in the source."""


def truth(value: bool) -> Term:
    return TRUE if value else FALSE


def is_condition(term: Term) -> bool:
    return term.type is TRUE.type


class Path:
    def __init__(self, big_endian: bool) -> None:
        self.big_endian = big_endian
        self.facts: dict[Term, bool] = {}  # as they were given; each is neither poison nor undef
        self.defined: set[Term] = set()
        self.known: dict[Term, Term] = {}
        # A condition whose `freeze` gave this: the condition is poison, or it can be the same.
        self.frozen_as: dict[Term, Term] = {}
        # For two operands and a way to order them: the outcomes that are still possible.
        self._outcomes: dict[tuple[Term, Term, int], int] = {}
        self._safe_flags: dict[tuple[Term, Term], int] = {}

    def assume(self, condition: Term, outcome: bool) -> None:
        if condition.op != "const":
            self.facts.setdefault(condition, outcome)
        self._learn(condition, truth(outcome))

    def propagate(self) -> None:
        """Read each known term again in the light of the others."""
        for term, value in list(self.known.items()):
            if (settled := self._settle_operands(term, 4)) is not term:
                self._learn(self.make(settled), value)

    def _settle_operands(self, term: Term, depth: int) -> Term:
        if not depth or term.op not in OPERATORS or makes_choices(term):
            return term
        args = tuple(
            self.frozen_as.get(arg) or self.make(self._settle_operands(arg, depth - 1))
            for arg in term.args
        )
        return term if args == term.args else term.with_args(args)

    def _learn(self, term: Term, value: Term) -> None:
        earlier = term if term.op == "const" else self.known.get(term)
        if earlier:
            if earlier is not value:
                raise Impossible
            return
        self.known[term] = value
        if not is_condition(term):
            return
        holds, args = value is TRUE, term.args
        if term.op == "xor" and args[1] is TRUE:
            self._learn(args[0], truth(not holds))
        elif term.op == ("and" if holds else "or"):
            for arg in args:
                self._learn(arg, value)
        elif term.op == "select" and truth(not holds) in args[1:]:
            first = args[2] is truth(not holds)
            self._learn(args[0], truth(first))
            self._learn(args[1 if first else 2], value)
        elif term.op == "freeze":
            self.frozen_as.setdefault(args[0], value)
            if args[0].op == "xor" and args[0].args[1] is TRUE:
                self.frozen_as.setdefault(args[0].args[0], truth(not holds))
        elif term.op in F.PREDICATES:
            self._learn_order(term, term.detail if holds else F.inverse(term.op, term.detail))

    def _learn_order(self, test: Term, predicate: int) -> None:
        a, b = test.args
        for x, y, code in ((a, b, predicate), (b, a, F.swapped(predicate))):
            self._safe_flags[x, y] = self._safe_flags.get((x, y), 0) | test.flags
            if test.op == "fcmp":
                allowed = {0: code}
            else:
                same = code & 7 in (F.EQUAL, _UNEQUAL) or test.flags & F.SAMESIGN
                other = code & 7 if same else 7 if code & F.EQUAL else _UNEQUAL
                allowed = {code & F.SIGNED: code & 7, ~code & F.SIGNED: other}
            for order, outcomes in allowed.items():
                self._outcomes[x, y, order] = self._outcomes.get((x, y, order), 15) & outcomes
                if not self._outcomes[x, y, order]:
                    raise Impossible
        if predicate == F.EQUAL and a.type.kind == "int" and b.splat is not None:
            self._learn(a, b)

    def is_defined(self, term: Term, depth: int = 8) -> bool:
        """Whether it is plainly neither poison nor undef."""
        if term.op in ("freeze", SLOT) or term in self.defined or term in self.known:
            return True
        if not depth or (term.args and term.op not in OPERATORS) or term.op == RESULT:
            return False
        return not can_make_poison(term) and all(self.is_defined(a, depth - 1) for a in term.args)

    def make(self, term: Term) -> Term:
        """Simplify one operation, whose operands are simplified already."""
        if term in self.known:
            return self.known[term]
        if term.op not in OPERATORS:
            return term
        simpler = self._simplify(term)
        return self.known.get(simpler, simpler)

    def _simplify(self, term: Term) -> Term:
        op, args = term.op, term.args
        first, last = args[0], args[-1]
        if op == "select":
            if first is TRUE or first is FALSE:
                arm = args[1 if first is TRUE else 2]
                return term.with_args((TRUE, arm, arm)) if term.flags else arm
            same = args[1] is last and not term.flags and self.is_defined(first)
            return last if same else term
        if op == "freeze":
            return first if self.is_defined(first) else term
        if all(arg.splat is not None for arg in args) and not makes_choices(term):
            return fold(term, self.big_endian)
        if op in F.PREDICATES:
            return self._compare(term)
        if op == "bitcast" == first.op and first.type.lanes == term.type.lanes:
            return first.args[0] if first.args[0].type is term.type else term
        if op == "trunc" and first.op in _UNDONE_BY_TRUNC and first.args[0].type is term.type:
            is_exact = not first.flags and not term.flags & ~_UNDONE_BY_TRUNC[first.op]
            return first.args[0] if is_exact else term
        if op in _RIGHT_IDENTITIES:
            if OPERATORS[op].commutative and first.op == "const":
                first, last = last, first
                term = term.with_args((first, last))
            is_minus_one = op == "mul" and term.type.bits == 1
            if last.splat == _RIGHT_IDENTITIES[op] & term.type.mask and not is_minus_one:
                return first
            absorbs = op in _ABSORBING and last.splat == _ABSORBING[op] & term.type.mask
            if absorbs and not term.flags and self.is_defined(first):
                return last
        return term

    def _compare(self, term: Term) -> Term:
        a, b = term.args
        order, asked = (
            (term.detail & F.SIGNED, term.detail & 7) if term.op == "icmp" else (0, term.detail)
        )
        outcomes = self._outcomes.get((a, b, order))
        if outcomes is None or term.flags & ~self._safe_flags[a, b]:
            return term
        return TRUE if not outcomes & ~asked else FALSE if not outcomes & asked else term


def open_conditions(terms: Iterable[Term]) -> list[Term]:
    """The conditions of the selects that are left, outermost first."""
    tests = [term.args[0] for term in reversed(postorder(terms)) if term.op == "select"]
    return [test for test in dict.fromkeys(tests) if is_condition(test) and test.op != "const"]


def bases(address: Term) -> list[tuple[Term, int]]:
    """An address and each that it is a constant distance from, with that distance."""
    found = [(address, 0)]
    while address.op == OFFSET:
        found.append((address.args[0], found[-1][1] + address.detail))
        address = address.args[0]
    return found
