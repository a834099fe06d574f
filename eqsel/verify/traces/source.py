"""Follow the source down one path, and learn all that its being defined there implies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from eqsel.ir.instructions import Load
from eqsel.ir.terms import TRUE, Term
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.spelling import shown
from eqsel.ir.types import I1, Type
from eqsel.verify.attributes import plain_assumption
from eqsel.verify.programs import makes_choices
from eqsel.verify.traces.code import Code, Promises, Surroundings
from eqsel.verify.traces.path import LOAD, RESULT, SLOT, Impossible, Path
from eqsel.verify.traces.run import NOUNDEF, Access, Run, Test, is_access, is_pure
from eqsel.verify.traces.values import SOURCE
from eqsel.verify.verdict import Undecided

_MOST_ROUNDS = 4


def shape(term: Term) -> tuple[object, ...]:
    """All of a term but its flags."""
    return term.op, term.type, term.args, term.detail


class SourceRun(Run):
    """A *barrier* is a call, or anything else that is not modelled. It may never return, so what
    comes after one excuses nothing before it: a run ends at a barrier, and another goes further.
    """

    side = SOURCE

    def __init__(self, code: Code, around: Surroundings, path: Path) -> None:
        super().__init__(code, around, path)
        self.decisions: list[bool] = []
        self.ran: list[Instruction] = []
        self.writes: list[Instruction] = []  # stores, copies and barriers
        self.place: dict[Instruction, int] = {}  # how many writes come before it
        self.ends_at_barrier = False
        # What it computed, so that the target's value can take the same form.
        self.forms: dict[object, list[tuple[int, Promises, Term]]] = defaultdict(list)
        self.choices: list[Term] = []
        self._tests: list[tuple[Test, bool]] = []

    def forget(self) -> None:
        super().forget()
        self.forms.clear()
        self.choices.clear()

    def follow(self, decisions: Sequence[bool], barriers: int) -> None:
        """Go this way at the first open branches, and take the rest. Pass so many barriers."""

        def decide(test: Test) -> bool:
            condition = self.condition(test)
            outcome = condition is TRUE
            if condition.op != "const":
                outcome = len(self.decisions) >= len(decisions) or decisions[len(self.decisions)]
                self.decisions.append(outcome)
            self._assume(test, outcome)
            return outcome

        for instruction in self.walk(decide):
            if condition := plain_assumption(instruction):
                self._assume(((I1, condition), None), True)
                continue
            self.ran.append(instruction)
            if instruction.opcode == "phi" and not is_pure(instruction):
                raise Undecided(f"unsupported instruction: {shown(instruction)}")
            if is_pure(instruction):
                continue
            self.place[instruction] = len(self.writes)
            if not isinstance(instruction.parsed, Load):
                self.writes.append(instruction)
            if not is_access(instruction) and (barriers := barriers - 1) < 0:
                self.ends_at_barrier = True
                return
        if not self.exit:
            raise Impossible

    def _assume(self, test: Test, outcome: bool) -> None:
        self._tests.append((test, outcome))
        self.path.defined.add(self.value(test[0]))
        self.path.assume(self.condition(test), outcome)
        self.forget()

    def settle(self) -> None:
        """Compute every value with all that is known by the end of the path."""
        for _ in range(_MOST_ROUNDS):
            known = len(self.path.known)
            self.forget()
            for test, outcome in self._tests:
                self.path.defined.add(self.value(test[0]))
                self.path.assume(self.condition(test), outcome)
            self.path.propagate()
            if known == len(self.path.known):
                break
        self.forget()
        for instruction in self.ran:
            if is_access(instruction):
                for access in self.accesses(instruction):
                    self._address_is_defined(access.address)
            if is_pure(instruction) or isinstance(instruction.parsed, Load):
                self.value((I1, instruction.name))

    def _address_is_defined(self, address: Term) -> None:
        self.path.defined.add(address)
        if address.op == "select":
            first, second = address.args[1:]
            # Undef could pick either, and a slot equals no other pointer.
            if SLOT in (first.op, second.op) and not self.slots_of(first) & self.slots_of(second):
                self.path.defined.add(address.args[0])

    def _operation(self, term: Term, instruction: Instruction) -> Term:
        # Even a choice that the path has settled: the target's twin is then settled too.
        if makes_choices(term):
            self.choices.append(self._named(term, instruction))
        return super()._operation(term, instruction)

    def promise(self, term: Term, promises: Promises, instruction: Instruction) -> Term:
        result = super().promise(term, promises, instruction)
        if NOUNDEF in promises:
            self.path.defined.add(result)
        self.forms[shape(term)].append((term.flags, promises, result))
        return result

    def effect_result(self, instruction: Instruction, type: Type) -> Term:
        place = self.place[instruction]
        if not isinstance(instruction.parsed, Load):
            return Term(RESULT, type, detail=place)
        return self.read(self.accesses(instruction)[0], type, place)

    def read(self, load: Access, type: Type, place: int) -> Term:
        """What is in memory after so many of the source's writes."""
        count, stored = self.last_write(load, self.writes[:place])
        return stored or Term(LOAD, type, (load.address,), detail=count)
