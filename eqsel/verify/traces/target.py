"""Follow the target where the source went, and hold each thing it does against the source's."""

from __future__ import annotations

from dataclasses import replace

from eqsel.ir.instructions import Call, Copy, Load, Operand, Store
from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.terms import FALSE, TRUE, Term, apply, constant, variable
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.spelling import is_hold, shown, template
from eqsel.ir.types import I1, Type, parse_type
from eqsel.verify.attributes import may_return_twice, plain_assumption
from eqsel.verify.programs import makes_choices
from eqsel.verify.traces.code import Code, Promises
from eqsel.verify.traces.path import RESULT, bases, open_conditions
from eqsel.verify.traces.run import (
    Access,
    Mismatch,
    Run,
    Test,
    is_access,
    is_pure,
)
from eqsel.verify.traces.source import SourceRun, shape
from eqsel.verify.traces.values import TARGET, ValueProofs
from eqsel.verify.verdict import Undecided

_ONLY_POISON = ("range", "nonnull", "nofpclass", "!align")
_UNTYPED = parse_type("untyped")


class Fork(Exception):
    """The target's course depends on a defined condition that the path leaves open."""

    def __init__(self, condition: Term) -> None:
        self.condition = condition


class TargetRun(Run):
    side = TARGET

    def __init__(self, code: Code, source: SourceRun, values: ValueProofs) -> None:
        super().__init__(code, source.around, source.path)
        self.source, self.compared = source, values
        self._place = 0  # how many of the source's writes are accounted for
        self._dropped: list[Access] = []  # of those, the ones that a later store will overwrite
        self._slot_writes: list[Instruction] = []
        self._results: dict[Instruction, Term] = {}
        self._same_addresses: dict[tuple[Term, Term], bool] = {}
        self._stretches: list[list[Access]] = [[]]  # the source's accesses between barriers
        self._is_at_entry = True  # no barrier has had the chance to free memory
        self._hidden: set[Instruction] = set()  # the source's writes to slots

    def check(self) -> None:
        self._survey()
        for instruction in self.walk(self._decide):
            parsed = instruction.parsed
            if is_pure(instruction):
                self._check_pure(instruction)
            elif isinstance(parsed, Load):
                self._load(instruction, parsed.type)
            elif is_access(instruction):
                self._write(instruction)
            elif test := plain_assumption(instruction):
                self._refine(TRUE, self.value((I1, test)), f"the condition of {shown(instruction)}")
            elif self._barrier(instruction):
                return
        if not self.exit:
            raise Mismatch("the target reaches `unreachable`")
        if missing := self._next_write():
            raise Mismatch(f"the target leaves out {shown(missing)}")
        assert self.source.exit
        if lost := self.source.markers - self.markers:
            raise Mismatch(f"the target leaves out `{min(lost)}`")
        label, wanted = self.exit[1], self.source.exit[1]
        if label != wanted:
            raise Mismatch(f"the target leaves to {label} where the source leaves to {wanted}")
        before, after = self.source.code.exits[self.source.exit], self.code.exits[self.exit]
        if len(before) != len(after):
            raise Mismatch(f"the target hands {len(after)} values to {label}, not {len(before)}")
        for old, new in zip(before, after, strict=True):
            self._refine(self.source.value(old), self.value(new), f"the result {new[1]}", True)

    def _survey(self) -> None:
        source, observed = self.source, self.compared.observed
        for instruction in source.ran:
            parsed = instruction.parsed
            if is_access(instruction):
                accesses = source.accesses(instruction)
                self._stretches[-1] += accesses
                observed += [access.address for access in accesses]
                in_slots = list(map(source.is_in_slot, accesses))
                if in_slots[0]:
                    self._hidden.add(instruction)
                if isinstance(parsed, Store):
                    observed.append(source.value(parsed.value))
            elif not is_pure(instruction):
                self._stretches.append([])
                observed += map(source.value, _operands(instruction))
            elif trap := _trap(source, instruction):
                self.compared.trapping.append(trap)
        observed += map(source.value, source.code.exits[source.exit] if source.exit else ())

    def _decide(self, test: Test) -> bool:
        condition = self.condition(test)
        if condition is TRUE or condition is FALSE:
            return condition is TRUE
        value = self.value(test[0])
        if not self.path.is_defined(value):
            what = f"the branch on {test[0][1]}, which may be poison or undef,"
            self._refine(constant(value.type, 0), apply("xor", value, value), what)
        raise Fork(condition)

    def _refine(self, old: Term, new: Term, what: str, is_only_use: bool = False) -> None:
        if old.type is not new.type:
            raise Mismatch(f"{what} is {new.type} in the target and {old.type} in the source")
        if self.compared.matches(old, new):
            return
        for condition in open_conditions([new]):
            if condition.op == "freeze":
                raise Fork(condition)
        verdict = self.compared.solve(old, new, is_only_use)
        if not verdict.proved:
            reason = f"{what} does not refine the source: {verdict.reason}"
            raise Mismatch(reason, new, old, is_certain=verdict.status == "refuted")

    def _check_pure(self, instruction: Instruction) -> None:
        operation = instruction.operation
        if self.code.promises(instruction)[0] or (operation and operation.attributes):
            self.value((I1, instruction.name))
        trap = _trap(self, instruction)
        if trap and not any(self._traps_too(each, trap) for each in self.compared.trapping):
            self._fork_on(trap)
            verdict = self.compared.solve(constant(trap.type, "poison"), trap)
            if not verdict.proved:
                reason = f"{shown(instruction)} may trap where the source does not"
                raise Mismatch(reason, trap, is_certain=verdict.status == "refuted")

    def _traps_too(self, old: Term, new: Term) -> bool:
        first = 0 if new.op[0] == "s" else 1  # only a signed divide looks at its dividend
        is_alike = old.op[0] == new.op[0] and old.type is new.type
        return is_alike and all(map(self.compared.matches, old.args[first:], new.args[first:]))

    def _operation(self, term: Term, instruction: Instruction) -> Term:
        term = super()._operation(term, instruction)
        if not makes_choices(term) or term.detail != (TARGET, instruction.name):
            return term
        alike = [each for each in self.source.choices if each.op == term.op]
        alike.sort(key=lambda each: each.detail[1] != instruction.name)
        twin = next((each for each in alike if self.compared.is_same_operation(each, term)), term)
        return self.path.make(twin)

    def promise(self, term: Term, promises: Promises, instruction: Instruction) -> Term:
        """The source's form of the value, which may be poison more often, serves as well."""
        forms = [
            (flags != term.flags, len(made), index, result)
            for index, (flags, made, result) in enumerate(self.source.forms.get(shape(term), ()))
            if not term.flags & ~flags and promises <= made
        ]
        if forms:
            return self.path.make(min(forms)[-1])
        result = super().promise(term, promises, instruction)
        for name, _ in sorted(promises):
            if name not in _ONLY_POISON and not (
                name == "noundef" and self.path.is_defined(result)
            ):
                raise Mismatch(f"{shown(instruction)} claims {name}, and the source does not", term)
        return result

    def effect_result(self, instruction: Instruction, type: Type) -> Term:
        result = self._results[instruction]
        return Term(RESULT, type, detail=result.detail) if result.type is _UNTYPED else result

    def _load(self, instruction: Instruction, type: Type) -> None:
        (load,) = self.accesses(instruction)
        unknown = variable(f"what {instruction.name} loads", type)
        if self.is_in_slot(load):
            self._check_slot(load)
            value = self.last_write(load, self._slot_writes)[1] or unknown
        else:
            load = self._readable(load)
            is_stale = not all(self.are_apart(load, each) for each in self._dropped)
            value = unknown if is_stale else self.source.read(load, type, self._place)
            self._check_load_promises(load)
        self._results[instruction] = value
        if self.code.promises(instruction)[0]:
            self.value((type, instruction.name))

    def _check_load_promises(self, load: Access) -> None:
        if not self.code.promises(load.instruction)[1]:
            return
        source = self.source

        def last_write(place: int) -> int:
            return source.last_write(load, source.writes[:place])[0]

        twins = [
            each
            for each in self._stretches[0]
            if isinstance(each.instruction.parsed, Load)
            and last_write(source.place[each.instruction]) == last_write(self._place)
        ]
        self._check_promises(load, twins)

    def _check_promises(self, access: Access, candidates: list[Access]) -> None:
        claimed = self.code.promises(access.instruction)[1]
        made = [
            self.source.code.promises(each.instruction)[1]
            for each in candidates
            if each.address is access.address and each.size == access.size
        ]
        if extra := min((claimed - each for each in made), key=len, default=claimed):
            reason = (
                f"{shown(access.instruction)} claims {min(extra).name}, and the source does not"
            )
            raise Mismatch(reason, access.address)

    def _check_slot(self, access: Access) -> None:
        steps = bases(access.address)
        slot, offset = steps[-1]
        size, align = self.code.slots[slot.detail]
        if not _ascends(steps) or offset + access.size > size:
            raise Mismatch(f"{shown(access.instruction)} does not fit in {slot.detail}")
        if access.align > align or offset % access.align:
            reason = f"{shown(access.instruction)} claims more alignment than {slot.detail} has"
            raise Mismatch(reason)
        self._check_promises(access, self._stretches[0])

    def _readable(self, load: Access) -> Access:
        """The same load, at the source's form of its address if the source has one."""
        known = self._stretches[0]
        if not self.around.may_read_stored:
            known = [each for each in known if not each.writes]
        steps = bases(load.address)
        for index, (base, offset) in enumerate(steps):
            if offset % load.align or not _ascends(steps[: index + 1]):
                break
            large = [a for a in known if offset + load.size <= a.size and load.align <= a.align]
            large.sort(key=lambda each: each.address is not base)
            for each in large:
                if self.compared.matches(each.address, base):
                    return load if index else replace(load, address=each.address)
            is_named = base.op == "input" and self._is_at_entry
            if is_named and self.around.is_readable(
                base.detail.name, offset + load.size, load.align
            ):
                return load
        self._fork_on(load.address)
        for each in known:
            is_alike = each.size == load.size and each.address.type is load.address.type
            if is_alike and self._is_same_address(each.address, load.address):
                if load.align > each.align:
                    break
                return replace(load, address=each.address)
        else:
            reason = f"{shown(load.instruction)} may read memory that the source does not"
            raise Mismatch(reason, load.address, *(each.address for each in known))
        raise Mismatch(f"{shown(load.instruction)} claims more alignment than the source does")

    def _fork_on(self, term: Term) -> None:
        for condition in open_conditions([term]):
            if self.path.is_defined(condition):
                raise Fork(condition)

    def _is_same_address(self, old: Term, new: Term) -> bool:
        if (old, new) not in self._same_addresses:
            self._same_addresses[old, new] = self._compare_addresses(old, new)
        return self._same_addresses[old, new]

    def _compare_addresses(self, old: Term, new: Term) -> bool:
        if self.compared.matches(old, new):
            return True
        if old.type is not new.type:
            return False
        is_alike = (old.op, old.detail, len(old.args)) == (new.op, new.detail, len(new.args))
        if is_alike and old.args and old.op not in OPERATORS and not new.flags & ~old.flags:
            return all(map(self._is_same_address, old.args, new.args))
        is_solvable = old.op in OPERATORS or new.op in OPERATORS
        return is_solvable and self.compared.solve(old, new).proved

    def _next_write(self) -> Instruction | None:
        writes = self.source.writes
        while self._place < len(writes) and writes[self._place] in self._hidden:
            self._place += 1
        return writes[self._place] if self._place < len(writes) else None

    def _write(self, instruction: Instruction) -> None:
        accesses = self.accesses(instruction)
        if self.is_in_slot(accesses[0]):
            self._write_slot(*accesses)
            return
        while True:
            if not (write := self._next_write()):
                reason = f"{shown(instruction)} writes where the source does not"
                raise Mismatch(reason, accesses[0].address)
            try:
                self._match_write(write, instruction, accesses)
                break
            except Mismatch:
                if not self._is_overwritten(write):
                    raise
                self._dropped += self.source.accesses(write)
                self._place += 1
        self._place += 1
        done = self.source.accesses(write)[0]
        self._dropped = [each for each in self._dropped if not _covers(done, each)]

    def _is_overwritten(self, write: Instruction) -> bool:
        if not isinstance(write.parsed, Store):
            return False
        for later in self.source.writes[self._place + 1 :]:
            if not isinstance(later.parsed, Store):
                return False
            if _covers(self.source.accesses(later)[0], self.source.accesses(write)[0]):
                return True
        return False

    def _write_slot(self, access: Access, origin: Access | None = None) -> None:
        self._check_slot(access)
        if origin and self.is_in_slot(origin):
            self._check_slot(origin)
            if origin.address is not access.address and not self.are_apart(origin, access):
                raise Mismatch(f"the two ends of {shown(access.instruction)} overlap")
        elif origin:
            self._readable(origin)
        self._slot_writes += [access.instruction] * self.around.slots_hold

    def _match_write(self, write: Instruction, mine: Instruction, accesses: list[Access]) -> None:
        other = f"{shown(mine)} stands where the source has {shown(write)}"
        addresses = [access.address for access in accesses]
        if type(write.parsed) is not type(mine.parsed) or not is_access(write):
            raise Mismatch(other, *addresses)
        originals = self.source.accesses(write)
        for old, new in zip(originals, accesses, strict=True):
            if self.is_in_slot(new):
                raise Mismatch(f"{shown(mine)} copies from an alloca", is_certain=False)
            if not self.compared.matches(old.address, new.address):
                self._fork_on(new.address)
            if old.size != new.size or not self._is_same_address(old.address, new.address):
                raise Mismatch(other, new.address, old.address)
            aligns = [each.align for each in self._stretches[0] if each.address is old.address]
            if new.align > max(aligns):
                raise Mismatch(f"{shown(mine)} claims more alignment than the source does")
        self._check_promises(replace(accesses[0], address=originals[0].address), originals[:1])
        if isinstance(write.parsed, Store) and isinstance(mine.parsed, Store):
            old_value, new_value = (
                self.source.value(write.parsed.value),
                self.value(mine.parsed.value),
            )
            self._refine(old_value, new_value, f"the value of {shown(mine)}", True)

    def _barrier(self, instruction: Instruction) -> bool:
        """Says whether the source's run ends here."""
        write = self._next_write()
        if not write or template(write) != template(instruction):
            if is_hold(instruction):
                return False
            raise Undecided(f"unsupported instruction: {shown(instruction)}")
        if not all(
            map(frozenset.__le__, self.code.promises(instruction), self.source.code.promises(write))
        ):
            raise Mismatch(f"{shown(instruction)} has metadata that the source's has not")
        for old, new in zip(_operands(write), _operands(instruction), strict=True):
            self._refine(
                self.source.value(old), self.value(new), f"{new[1]} in {shown(instruction)}"
            )
        self._results[instruction] = Term(RESULT, _UNTYPED, detail=self._place)
        self._place, self._is_at_entry = self._place + 1, False
        del self._stretches[0]
        if self._slot_writes and may_return_twice(self.code.module, instruction):
            self._slot_writes.clear()  # the second time, a slot holds whatever was stored last
        return self.source.ends_at_barrier and self._place == len(self.source.writes)


def _trap(run: Run, instruction: Instruction) -> Term | None:
    operation = instruction.operation
    if not operation or not OPERATORS[operation.op].traps:
        return None
    term = operation.term(tuple(map(run.value, operation.operands)))
    return term if can_trap(term) else None


def _operands(instruction: Instruction) -> list[Operand]:
    """Each local that a barrier mentions, with its type where the parser gives one."""
    call = instruction.parsed.call if isinstance(instruction.parsed, Copy) else instruction.parsed
    arguments = call.arguments if isinstance(call, Call) else ()
    types = {argument.value[1]: argument.value[0] for argument in arguments}
    return [(types.get(name, _UNTYPED), name) for name in instruction.uses]


def _ascends(steps: list[tuple[Term, int]]) -> bool:
    """Whether no step goes back, so that each stays inside whatever holds both ends."""
    return all(step.detail >= 0 for step, _ in steps[:-1])


def _covers(a: Access, b: Access) -> bool:
    (base, start), (other, inner) = bases(a.address)[-1], bases(b.address)[-1]
    return base is other and start <= inner and inner + b.size <= start + a.size
