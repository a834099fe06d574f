"""Prove that what an edit put in the place of a value refines it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import product

from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Operand, Phi
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Hints, Instruction
from eqsel.ir.text.spelling import shown
from eqsel.verify.edits.context import Context
from eqsel.verify.edits.terms import Edited, Terms, has_promises
from eqsel.verify.programs import makes_choices
from eqsel.verify.prover import Prover
from eqsel.verify.verdict import Undecided, Verdict

_EFFORTS = 1, 32  # the last is above any that chose an edit, so that a sound one does not fail here
_DEPTHS = 0, 3  # to which the code that both share is looked into, where no hint says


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
