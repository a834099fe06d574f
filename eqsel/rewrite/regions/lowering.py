"""From an extracted form to code that can be written, with its slots, alignments and names."""

from __future__ import annotations

from dataclasses import dataclass, field

from eqsel.ir.regions.forms import CODE, SLOT, VALUES, if_, names_in, negated, select, values_of
from eqsel.ir.regions.region import Region, as_one_compare
from eqsel.ir.terms import FALSE, TRUE, Term, arms_of, postorder, substitute


@dataclass(eq=False)
class Lowering:
    region: Region
    # Loads have a slot to themselves, or each would wait for the last store that went there.
    read_slot: Term
    write_slot: Term
    most_align: int  # that a slot can have
    slots: dict[Term, tuple[int, int]] = field(default_factory=dict)  # the size and alignment used
    reads_floats: bool = False
    _values: dict[Term, Term] = field(default_factory=dict)

    def lower(self, code: Term, same: dict[Term, Term]) -> Term:
        """`same` maps each name of a melded load to the first."""
        if code.op == "if":
            condition = self._value(code.args[0], same)
            yes, no = (self.lower(arm, same) for arm in code.args[1:])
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
        rest = self.lower(rest, same | dict.fromkeys(names[1:], names[0]) if names else same)
        return Term(code.op, CODE, (*operands, *names[:1], rest), 0, detail)

    def _align(self, address: Term) -> int:
        """What holds for every address that it can take."""
        aligns = self.region.aligns
        return min((aligns[each] for each in arms_of(address) if each in aligns), default=0)

    def _value(self, term: Term, same: dict[Term, Term]) -> Term:
        return self._without_idle_selects(substitute([term], same)[0])

    def _without_idle_selects(self, term: Term) -> Term:
        """A conversion selects each operand, whether or not the arms differ in it. All that is
        more than undoing this is left to the rules for expressions."""
        if term.args and term not in self._values and term not in self.region.computed:
            args = list(map(self._without_idle_selects, term.args))
            is_choice = term.op == "select" and not args[0].type.lanes and not term.flags
            new = _select(*args) if is_choice else term.with_args(args)
            self._values[term] = as_one_compare(new) or new  # as `Path.surprise` priced it
        return self._values.get(term, term)


def _select(condition: Term, yes: Term, no: Term) -> Term:
    if inner := negated(condition):
        return _select(inner, no, yes)
    if yes.type is VALUES:
        return values_of(
            [_select(condition, *each) for each in zip(yes.args, no.args, strict=True)]
        )
    yes = yes.args[1] if yes.op == "select" and yes.args[0] is condition else yes
    no = no.args[2] if no.op == "select" and no.args[0] is condition else no
    if yes is no or _is_poison(no):
        return yes
    if _is_poison(yes):
        return no
    return condition if (yes, no) == (TRUE, FALSE) else select(condition, yes, no)


def _is_poison(term: Term) -> bool:
    return term.op == "const" and set(term.detail) == {"poison"}
