"""From an extracted form to one that can be written: slots, alignments, and no needless select."""

from __future__ import annotations

from dataclasses import dataclass, field

from eqsel.ir.operators import OPERATORS
from eqsel.ir.regions.compares import as_one_compare
from eqsel.ir.regions.forms import CODE, SLOT, VALUES, if_, names_in, negated, select, values_of
from eqsel.ir.regions.region import Region
from eqsel.ir.terms import FALSE, TRUE, Term, arms_of, negation, postorder, substitute
from eqsel.ir.types import I1


@dataclass(eq=False)
class Settler:
    region: Region
    # Loads have a slot to themselves, or each would wait for the last store that went there.
    read_slot: Term
    write_slot: Term
    most_align: int  # that a slot can have
    melds: bool  # whether `c ? f(a) : f(b)` becomes `f(c ? a : b)`, beyond addresses
    slots: dict[Term, tuple[int, int]] = field(default_factory=dict)  # the size and alignment used
    reads_floats: bool = False
    _values: dict[Term, Term] = field(default_factory=dict)

    def settle(self, code: Term, same: dict[Term, Term]) -> Term:
        """`same` maps each name of a melded load to the first."""
        if code.op == "if":
            condition = self._value(code.args[0], same)
            yes, no = (self.settle(arm, same) for arm in code.args[1:])
            if inner := negated(condition):
                return if_(inner, no, yes, code.detail.negated())
            return if_(condition, yes, no, code.detail)
        if code.op == "goto":
            return code.with_args([self._value(code.args[0], same)])
        *operands, rest = code.args
        detail, names = code.detail, []
        if code.op in ("load", "divide"):
            names = names_in(operands.pop())
        if code.op != "divide":
            slots = {"load": [self.read_slot], "store": [self.write_slot]}
            roles = slots.get(code.op, [self.write_slot, self.read_slot])
            addresses = operands[: len(roles)]
            limit = [self.most_align] * (SLOT in postorder(addresses))
            detail = detail._replace(align=min([*map(self._align, addresses), *limit]))
            for index, slot in enumerate(roles):
                (address,) = substitute([operands[index]], {SLOT: slot})
                if address is not operands[index]:
                    size, align = self.slots.get(slot, (0, 1))
                    self.slots[slot] = max(size, detail.size), max(align, detail.align)
                    self.reads_floats |= code.op == "load" and detail.type.kind == "float"
                operands[index] = address
        operands = [self._value(operand, same) for operand in operands]
        rest = self.settle(rest, same | dict.fromkeys(names[1:], names[0]) if names else same)
        return Term(code.op, CODE, (*operands, *names[:1], rest), 0, detail)

    def _align(self, address: Term) -> int:
        """What holds for every address that it can take."""
        aligns = self.region.aligns
        return min((aligns[each] for each in arms_of(address) if each in aligns), default=0)

    def _value(self, term: Term, same: dict[Term, Term]) -> Term:
        return self._simplified(substitute([term], same)[0])

    def _simplified(self, term: Term) -> Term:
        if term.args and term not in self._values and term not in self.region.computed:
            args = list(map(self._simplified, term.args))
            is_choice = term.op == "select" and not args[0].type.lanes and not term.flags
            new = self._choose(*args) if is_choice else term.with_args(args)
            self._values[term] = as_one_compare(new) or new
        return self._values.get(term, term)

    def _choose(self, condition: Term, yes: Term, no: Term) -> Term:
        if inner := negated(condition):
            return self._choose(inner, no, yes)
        if yes.type is VALUES:
            pairs = zip(yes.args, no.args, strict=True)
            return values_of([self._choose(condition, *pair) for pair in pairs])
        if yes.op == "select" and yes.args[0] is condition:
            yes = yes.args[1]
        if no.op == "select" and no.args[0] is condition:
            no = no.args[2]
        if yes is no or _is_poison(no):
            return yes
        if _is_poison(yes):
            return no
        if (yes, no) == (TRUE, FALSE):
            return condition
        for outer, inner, test in ((yes, no, condition), (no, yes, negation(condition))):
            if inner.op == "select" and outer in inner.args[1:]:  # one arm, twice
                is_first = inner.args[1] is outer
                again = inner.args[0] if is_first else negation(inner.args[0])
                if again.type is I1 and (either := as_one_compare(select(test, TRUE, again))):
                    return self._choose(either, outer, inner.args[1 + is_first])
        if (place := self._only_difference(yes, no)) is None:
            return select(condition, yes, no)
        args = list(yes.args)
        args[place] = self._choose(condition, yes.args[place], no.args[place])
        detail = yes.detail
        if yes.op == "getelementptr":
            detail = detail[0], tuple(flag for flag in detail[1] if flag in no.detail[1])
        return Term(yes.op, yes.type, tuple(args), yes.flags & no.flags, detail)

    def _only_difference(self, yes: Term, no: Term) -> int | None:
        """The one operand in which two operations differ, if they had better be one operation."""
        if not yes.args or (yes.op, yes.type, len(yes.args)) != (no.op, no.type, len(no.args)):
            return None
        pairs = list(zip(yes.args, no.args, strict=True))
        places = [index for index, (a, b) in enumerate(pairs) if a is not b]
        if len(places) != 1 or any(a.type is not b.type for a, b in pairs):
            return None
        (place,) = places
        if yes.op == "getelementptr":
            fits = yes.detail[0] is no.detail[0] and place <= 1  # a field's index must be constant
            return place if fits and (self.melds or place == 0) else None
        operator = OPERATORS.get(yes.op)
        if not self.melds or not operator or operator.traps or yes.detail != no.detail:
            return None
        is_constant = any(each.op == "const" for each in pairs[place])
        return None if is_constant and yes.op not in ("add", "select") else place


def _is_poison(term: Term) -> bool:
    return term.op == "const" and set(term.detail) == {"poison"}
