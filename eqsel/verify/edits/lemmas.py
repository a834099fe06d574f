"""Prove that what an edit put in the place of a value refines it, given what is true there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, product, takewhile

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Attribute, Branch, Call, Load, Operand, Phi, Store, assumed_by
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, compare, constant, negation, postorder, substitute, transform
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Hints, Instruction
from eqsel.ir.text.promises import range_attribute
from eqsel.ir.text.spelling import shown
from eqsel.ir.types import I1, parse_type
from eqsel.verify.attributes import promise_test
from eqsel.verify.edits.terms import Edited, Terms, has_promises, may_stop
from eqsel.verify.programs import makes_choices, subject
from eqsel.verify.prover import Prover
from eqsel.verify.verdict import Undecided, Verdict

_EFFORTS = 1, 32  # the last is above any that chose an edit, so that a sound one does not fail here
_DEPTHS = 0, 3  # to which the code that both share is looked into, where no hint says
_FARTHEST = 32  # dominators
_LOOSE = F.NSZ | F.RELAXED
_POINTER = parse_type("ptr")
_NONNULL, _NOT_NEGATIVE = Attribute("nonnull"), Attribute("nofpclass", "ninf nnorm nsub")


class Lemmas:
    """Values are proved in the source's order, and each proof may use those before it."""

    def __init__(self, prover: Prover, edited: Edited, hints: Hints) -> None:
        self._prover, self._source, self._edited, self._hints = prover, edited.source, edited, hints

    def prove(self, name: str, replacement: str | Operand) -> set[str]:
        """Returns the target's instructions that the proof shows not to trap."""
        source, edited = self._source, self._edited
        if name not in source.instructions:
            raise Undecided(f"the source has no {name}")
        if replacement == name and isinstance(phi := edited.new[name].parsed, Phi):
            self._prove_on_each_edge(name, phi)
            return set()
        since = self._hints.since
        point = source.blocks[since].instructions[0] if since else source.instructions[name]
        reason, readings = "", list(product(self._inputs(name), (False, True), (False, True)))
        for effort in _EFFORTS:
            for inputs, is_new, is_heir in readings[:]:
                terms = Terms(edited, point, inputs, prefers_new=is_new, prefers_heirs=is_heir)
                verdict = self._refines(terms, point, name, replacement, effort)
                if verdict.proved:
                    if isinstance(replacement, str) and not since:
                        edited.proved[name] = replacement
                    return terms.computed
                if verdict.status == "refuted":
                    readings.remove((inputs, is_new, is_heir))
                reason = reason or verdict.reason
        raise Undecided(f"what replaces {shown(source.instructions[name])} is not proved: {reason}")

    def _refines(
        self, terms: Terms, point: Instruction, name: str, new: str | Operand, effort: float
    ) -> Verdict:
        before, after = terms.pair(name, new)
        facts, executed = Context(terms, point).about([before, after])
        pinned = [(term, term) for term in terms.seen_elsewhere(name) if makes_choices(term)]
        return self._prover.refines(
            before, after, facts, executed=executed, poison_implies=pinned, effort=effort
        )

    def _inputs(self, name: str) -> Iterator[Collection[str]]:
        """The values to take as unknowns."""
        if name in self._hints.inputs:
            yield self._hints.inputs[name]
            return
        instructions = self._source.instructions
        for depth in _DEPTHS:
            inner = {name}
            for _ in range(depth):
                inner |= {
                    u
                    for each in inner
                    for u in instructions[each].uses
                    if self._source.operation(u)
                }
            yield {used for each in inner for used in instructions[each].uses} - inner

    def _prove_on_each_edge(self, name: str, phi: Phi) -> None:
        """An operation on the phis of a block, and on values from before it, has become a phi."""
        source, new = self._source, self._edited.new
        operation = source.operation(name)
        homes = {source.block_of[u] for u in source.instructions[name].uses if _is_phi(source, u)}
        labels = {label for _, label in phi.incoming}
        home = next((each for each in homes if labels == {*source.cfg.predecessors[each]}), "")
        if not operation or not home or phi.flags or self._edited.homes[name] != home:
            raise Undecided(f"{name} has become a phi")
        for result, edge in dict.fromkeys(phi.incoming):
            before = operation.term(
                tuple(self._on(edge, home, each) for each in operation.operands)
            )
            after = leaf((phi.type, result))
            if result not in source.instructions and (moved := new.get(result)):
                if has_promises(moved) or not moved.operation or self._edited.homes[result] != edge:
                    raise Undecided(f"{shown(moved)} is not modelled")
                after = moved.operation.term(tuple(map(leaf, moved.operation.operands)))
            if not self._prover.refines(before, after, effort=_EFFORTS[0]).proved:
                raise Undecided(f"{name} is not proved on the edge from {edge}")

    def _on(self, edge: str, home: str, operand: Operand) -> Term:
        source, (type, name) = self._source, operand
        if source.block_of.get(name) == home and _is_phi(source, name):
            return leaf(
                (type, next(v for v, b in source.instructions[name].incoming() if b == edge))
            )
        block = source.block_of.get(name)
        if block and (block == home or not source.dominators.dominates(block, home)):
            raise Undecided(f"{name} is not known on the edge from {edge}")
        return leaf(operand)


def _is_phi(source: Values, name: str) -> bool:
    return name in source.instructions and source.instructions[name].opcode == "phi"


def _promise(attribute: Attribute, value: Term) -> Iterator[Term]:
    with suppress(Undecided):
        yield from substitute([promise_test(attribute, value.type)], {subject(value.type): value})


class Context:
    def __init__(self, terms: Terms, point: Instruction) -> None:
        self._terms, self._source, self._point = terms, terms.source, point
        self._block = self._source.block_at[point]
        attributes = self._source.module.attributes(self._source.function)
        self._null_is_invalid = "null_pointer_is_valid" not in attributes

    def about(self, roots: Sequence[Term]) -> tuple[list[Term], list[Term]]:
        """Terms that are true or poison, and terms that did not trap."""
        terms = self._terms
        facts = [fact for name, holds in self._conditions() for fact in self._known(name, holds)]
        executed = [
            terms.read((each.operation.type, each.name))
            for each in self._runs
            if each.operation and OPERATORS[each.operation.op].traps and terms.is_closed(each.name)
        ]
        if self._null_is_invalid and constant(_POINTER, 0) in postorder([*roots, *facts]):
            facts += (
                f for p in self._accessed() for f in _promise(_NONNULL, terms.read((_POINTER, p)))
            )
        for term, name in list(terms.unknowns.items()):
            promises = (
                each for each in self._promises(name) if each != _NONNULL or term.type is _POINTER
            )
            facts += (fact for each in promises for fact in _promise(each, term))
        objects = [
            t for t, name in terms.unknowns.items() if terms.edited.addresses.is_object(name)
        ]
        facts += (Term("icmp", I1, pair, 0, F.ICMP["ne"]) for pair in combinations(objects, 2))
        return list(dict.fromkeys(facts)), executed

    @cached_property
    def _dominators(self) -> list[str]:
        """The block of the point, and then those above it."""
        found = [self._block]
        while len(found) < _FARTHEST and (above := self._source.dominators.idom[found[-1]]):
            found.append(above)
        return found

    @cached_property
    def _near(self) -> list[Instruction]:
        """Those of its own block that have run, or surely will."""
        instructions = self._source.blocks[self._block].instructions
        place = instructions.index(self._point)
        later = takewhile(lambda each: not may_stop(self._source, each), instructions[place:])
        return [*instructions[:place], *later]

    @cached_property
    def _runs(self) -> list[Instruction]:
        blocks = (self._source.blocks[name] for name in self._dominators[1:])
        return [*self._near, *(each for block in blocks for each in block.instructions)]

    def _conditions(self) -> Iterator[tuple[str, bool]]:
        source = self._source
        for block in self._dominators:
            before, *others = source.cfg.predecessors[block] or [""]
            jump = source.blocks[before].terminator.parsed if before and not others else None
            if isinstance(jump, Branch) and jump.condition and len({*jump.targets}) > 1:
                yield jump.condition, jump.targets[0] == block
        calls = (each for each in self._runs if each.opcode == "call" and not each.name)
        yield from ((name, True) for each in calls if (name := assumed_by(each.parsed)))

    def _known(self, name: str, holds: bool, depth: int = 4) -> Iterator[Term]:
        """What a condition that is not poison says of the unknowns."""
        operation = self._source.operation(name)
        texts = [text for _, text in operation.operands] if operation else []
        settled = "false" if holds else "true"
        if operation and operation.op == "select" and texts.pop(2 if holds else 1) == settled:
            parts = texts
        else:
            parts = texts if operation and operation.op == ("and" if holds else "or") else []
        if parts and depth:
            yield from (fact for part in parts for fact in self._known(part, holds, depth - 1))
        elif name[0] == "%" and self._terms.is_closed(name):
            # No flag made it poison. Those that allow other results still count.
            term = self._terms.read((I1, name))
            (term,) = transform([term], lambda t: t.with_flags(t.flags & _LOOSE * (t.op != "fcmp")))
            if not holds and term.op in F.PREDICATES:
                yield compare(term.op, F.inverse(term.op, term.detail), term.args[0], term.args[1])
            else:
                yield term if holds else negation(term)

    def _accessed(self) -> Iterator[str]:
        """The pointers at which a byte or more was read or written, or surely will be."""
        source, terms = self._source, self._terms
        pointers = [name for term, name in terms.unknowns.items() if term.type is _POINTER]
        for pointer in (*pointers, *(name for name, t in terms.old.items() if t.type is _POINTER)):
            for user in source.users.get(pointer, ()):
                access, home = user.parsed, source.block_at[user]
                if not isinstance(access, Load | Store) or access.address != (_POINTER, pointer):
                    continue
                type = access.type if isinstance(access, Load) else access.value[0]
                is_above = home != self._block and source.dominators.dominates(home, self._block)
                if terms.edited.addresses.layout.store_size(type) and (
                    is_above or user in self._near
                ):
                    yield pointer
                    break

    def _promises(self, name: str) -> Iterator[Attribute]:
        source = self._source
        maker = source.instructions.get(name)
        for each in source.result_attributes(name):
            if each.name in ("range", "nonnull", "nofpclass"):
                yield each
            elif each.name == "dereferenceable" and self._null_is_invalid:
                yield _NONNULL
        if not maker:
            return
        if node := maker.attachments.get("range"):
            yield range_attribute(source.module.metadata[node])
        if maker.opcode == "alloca" and self._null_is_invalid:
            yield _NONNULL
        call = maker.parsed
        if isinstance(call, Call) and call.intrinsic.partition(".")[0] in ("exp", "exp2", "exp10"):
            yield _NOT_NEGATIVE
