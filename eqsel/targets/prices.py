"""Find the form that describes an operation best, and so its price."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from operator import le

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, compare, variable
from eqsel.ir.types import Type, int_type
from eqsel.targets.rows import FREE, Cost, Row, Signature, look_up, parse_row
from eqsel.targets.words import (
    ALWAYS_FREE,
    COMPARISONS,
    INTEGER_TESTS,
    Words,
    is_conversion,
    operand_words,
    operator_word,
)

_Ranks = tuple[int, ...]  # for each operand, how exact a form's word is; 0 is the most

_TESTS = (*INTEGER_TESTS, "fcmp")
_ONE_INSTRUCTION = Cost(1, 1, 0.5)


class PriceList:
    """A model's `[operations]`. Rows are parsed, and prices worked out, on first use."""

    def __init__(
        self, texts: Mapping[str, str], vector_bits: int, overrides: Mapping[str, str] = {}
    ) -> None:
        self._overrides = {
            (form, types) for form, row in overrides.items() for types in parse_row(row)
        }
        self._texts, self._vector_bits = texts, vector_bits
        self.rows: dict[str, Row] = {}
        self._beginnings: set[str] = set()  # each form's first word, first two words, and so on
        for form in texts:
            self._learn(form)
        self._entries: dict[tuple[str, Signature], Cost | None] = {}
        self._known: dict[Hashable, Cost] = {}

    def add(self, form: str, row: Row) -> None:
        """For calibration, which prices each form with those that came before."""
        self.rows[form] = row
        self._learn(form)
        self._entries.clear()
        self._known.clear()

    def _learn(self, form: str) -> None:
        while form and form not in self._beginnings:
            self._beginnings.add(form)
            form = form.rpartition(" ")[0]

    def price(self, term: Term) -> Cost:
        args = term.args
        if not args:
            return FREE
        key = (operator_word(term), term.type, args[0].type, args[-1].type, *map(_describe, args))
        cost = self._known.get(key)
        if cost is None:
            cost = self._known[key] = self._work_out(term)
        return cost

    def in_register(self, term: Term) -> Cost:
        """What it takes to put a constant, or the outcome of a comparison, in a register."""
        if term.op != "const" and term.op not in COMPARISONS:
            return FREE
        key = (term.type, _describe(term))
        if key not in self._known:
            if term.args:
                head, operands = _oriented(term)
                cost = self._best([f"value.{head}"], operands, signature_of(term), charge=False)
            else:
                signature = (_priced_as(term.type),)
                forms = [f"const {word}" for word in operand_words(term)]
                forms.sort(key=lambda form: (form, signature) not in self._overrides)
                costs = (self._entry(form, signature) for form in forms)
                cost = next(filter(None, costs), None)
            self._known[key] = cost or FREE
        return self._known[key]

    def copying(self, term: Term) -> Cost:
        """What the operation costs extra when it must leave its operands as they are."""
        words = "x c" if term.args[-1].op == "const" and term.op != "select" else "x x"
        return self._entry(f"copy.{term.op} {words}", signature_of(term)) or FREE

    def _work_out(self, term: Term) -> Cost:
        if term.op in ALWAYS_FREE:
            return FREE
        if term.op == "ptradd":
            return self.price(Term("add", term.args[1].type, term.args))
        if term.type.fields and term.op == "select":
            lanes = [(_priced_as(type),) for type in term.type.lane_types]
            costs = [self._entry("select x x x", lane) or _ONE_INSTRUCTION for lane in lanes]
            return max(costs).repeated(len(costs))
        head, operands = _oriented(term)
        signature = signature_of(term)
        cost = self._best(dict.fromkeys([head, term.op]), operands, signature)
        if cost is None:
            return self._improvise(term, signature)
        return cost.plus(self._mask_resize(term)) if term.op == "select" else cost

    def _best(
        self,
        heads: Collection[str],
        operands: tuple[Term, ...],
        signature: Signature,
        charge: bool = True,
    ) -> Cost | None:
        """The price under the first of `heads` that has one. An override beats every other form."""
        costs = (
            self._lowest(head, operands, signature, charge, only_overrides)
            for only_overrides in ((True, False) if self._overrides else (False,))
            for head in heads
        )
        return next(filter(None, costs), None)

    def _lowest(
        self,
        head: str,
        operands: tuple[Term, ...],
        signature: Signature,
        charge: bool,
        only_overrides: bool,
    ) -> Cost | None:
        """The lowest price among the forms that fit and that no other form refines."""
        costs: list[Cost] = []
        taken: list[_Ranks] = []
        for ranks, step, form in self._fitting(head, operands):
            if any(other != ranks and all(map(le, other, ranks)) for other in taken):
                continue
            order, words, typed = operands[::step], form.split()[1:], signature
            if len(typed) == 2 and words[0] in _TESTS:
                typed = (_priced_as(order[0].args[0].type), typed[1])
            if only_overrides and (form, typed) not in self._overrides:
                continue
            if (cost := self._entry(form, typed)) is None:
                continue
            for place, word in enumerate(words if charge else ()):
                chooses = not place and head.startswith("select") and typed[0].bits > 1
                cost = cost.plus(self._unpaid(order[place], word, chooses))
            costs.append(cost)
            taken.append(ranks)
        return min(costs, default=None)

    def _fitting(self, head: str, operands: tuple[Term, ...]) -> list[tuple[_Ranks, int, str]]:
        """Each form that fits, after all that refine it; with -1 if it turns the operands round."""
        operator = OPERATORS.get(head)
        forms = []
        for step in (1, -1) if operator and operator.commutative else (1,):
            begun: list[tuple[_Ranks, str]] = [((), head)]
            for operand in operands[::step]:
                begun = [
                    ((*ranks, rank), longer)
                    for ranks, form in begun
                    for rank, word in enumerate((*operand_words(operand), "x"))
                    if (longer := f"{form} {word}") in self._beginnings
                ]
            forms += [(ranks[::step], step, form) for ranks, form in begun]
        return sorted(forms)

    def _unpaid(self, operand: Term, word: str, is_condition: bool) -> Cost:
        """What `operand` needs that a form which calls it `word` has not allowed for."""
        if word == "x":
            cost = self.in_register(operand)
            return cost._replace(latency=0) if operand.op == "const" else cost
        if word in COMPARISONS and not is_condition:
            # Such forms are measured with "greater than", whose outcome is the cheapest to get.
            type = operand.args[0].type
            predicate = F.GREATER | (F.SIGNED if word == "icmp" else 0)
            plain = compare(word, predicate, variable("%a", type), variable("%b", type))
            return self.in_register(operand).beyond(self.in_register(plain))
        return FREE

    def _entry(self, form: str, signature: Signature) -> Cost | None:
        if form not in self.rows:
            if form not in self._texts:
                return None
            self.rows[form] = parse_row(self._texts[form])
        if (form, signature) not in self._entries:
            self._entries[form, signature] = look_up(self.rows[form], signature, self._vector_bits)
        return self._entries[form, signature]

    def _mask_resize(self, select: Term) -> Cost:
        """A vector comparison's lanes are as wide as its operands, not as the select's arms."""
        condition = select.args[0]
        if not condition.type.lanes or condition.op not in COMPARISONS:
            return FREE
        lanes, compared = select.type.lanes, condition.args[0].type.bits
        if select.type.bits in (1, compared):
            return FREE
        tested, chosen = int_type(compared, lanes), int_type(select.type.bits, lanes)
        resized = self._entry("sext icmp", (tested, chosen)) or FREE
        return resized.beyond(self._entry("sext icmp", (tested, tested)) or FREE)

    def _improvise(self, term: Term, signature: Signature) -> Cost:
        """For a type unlike any that was measured: as on bytes, or else an instruction a lane."""
        widened = tuple(int_type(8, type.lanes) if type.bits == 1 else type for type in signature)
        cost = self._best([operator_word(term)], term.args, widened)
        return cost or _ONE_INSTRUCTION.repeated(max(1, *(type.lanes for type in signature)))


def signature_of(term: Term) -> Signature:
    """The types by which an operation is filed."""
    shape = OPERATORS[term.op].shape
    if is_conversion(term.op):
        return _priced_as(term.args[0].type), _priced_as(term.type)
    return (_priced_as(term.args[-1 if shape in ("select", "reduce") else 0].type),)


def _priced_as(type: Type) -> Type:
    return int_type(64, type.lanes) if type.kind == "ptr" else type


def _oriented(term: Term) -> tuple[str, tuple[Term, ...]]:
    """The operator's word and its operands, with a compared constant on the right."""
    if term.op in COMPARISONS and term.args[0].op == "const":
        predicate = F.PREDICATE_NAMES[term.op][F.swapped(term.detail)]
        return f"{term.op}.{predicate}", term.args[::-1]
    return operator_word(term), term.args


def _describe(operand: Term) -> Words | tuple[Hashable, ...]:
    """All that the price of its user can depend on."""
    if operand.op in COMPARISONS:
        left, right = operand.args
        return operand.detail, left.type, operand_words(left), operand_words(right)
    return operand_words(operand)
