"""From a candidate that is right for defined inputs to a program that is proved for all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Program, Slice, is_free_to_vary, without_flags
from eqsel.ir.terms import Term, apply, constant, inputs_of, postorder, substitute, transform
from eqsel.ir.types import struct_type
from eqsel.rewrite.minnum import machine_readings

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover, Verdict

_MOST_FREEZE_ROUNDS = 5
_MOST_FLAG_PROOFS, _FLAG_EFFORT, _FLOAT_FLAG_EFFORT = 4, 0.25, 3
_SHAPING_FLAGS = F.NNAN | F.NINF | F.NSZ | F.EDGE  # those that change the machine code


def is_placeable(piece: Slice, program: Program) -> bool:
    """Whether each root reads only inputs that exist by the time it is computed."""
    available = set(inputs_of(piece.facts))
    for old, new in zip(piece.roots[:-1], program, strict=False):
        available.update(inputs_of([old]))
        if new is not old and not available.issuperset(inputs_of([new])):
            return False
    return True


@lru_cache(maxsize=64)
def _flagged_originals(piece: Slice) -> dict[Term, Term]:
    old = postorder([*piece.staying, *piece.roots])
    pairs = zip(without_flags(old), old, strict=True)
    return {plain: term for plain, term in pairs if term.args and plain not in old}


def with_old_flags(piece: Slice, program: Program) -> Program:
    """Put the slice's own instructions back wherever `program` has them without their flags."""
    originals = _flagged_originals(piece)
    return tuple(substitute(program, originals)) if originals else program


def _flag_guesses(piece: Slice, program: Program, among: int) -> dict[Term, int]:
    """For each new operation, the flags that like operations of the slice have."""
    old = postorder(piece.roots)
    seen: dict[str, int] = {}
    for term in old:
        seen[term.op] = seen.get(term.op, 0) | term.flags
        seen["any"] = seen.get("any", 0) | term.flags & (F.FAST | F.NSW | F.EDGE)
    guesses = {}
    for term in postorder(program):
        if term.args and term not in old:
            flags = seen.get(term.op, 0) | seen.get("any", 0) & (F.FAST | F.EDGE)
            flags |= F.EDGE if term.op == "abs" and seen.get("any", 0) & F.NSW else 0
            if term.op == "select" and term.type.kind != "float":
                continue
            if extra := flags & among & OPERATORS[term.op].flags & ~term.flags:
                guesses[term] = extra
    return guesses


def _add_flags(program: Program, extra: dict[Term, int]) -> Program:
    new: dict[Term, Term] = {}
    for term in postorder(program):
        rebuilt = term.with_args(new[arg] for arg in term.args)
        new[term] = rebuilt.with_flags(term.flags | extra.get(term, 0))
    return tuple(new[root] for root in program)


def at_its_best(piece: Slice, program: Program) -> Program:
    """With every flag that might hold and would change its machine code. It is not for writing."""
    program = with_old_flags(piece, program)
    guesses = _flag_guesses(piece, program, _SHAPING_FLAGS) if _has_shaping_flags(piece) else {}
    return _add_flags(program, guesses) if guesses else program


@lru_cache(maxsize=64)
def _has_shaping_flags(piece: Slice) -> bool:
    return any(term.flags & _SHAPING_FLAGS for term in postorder(piece.roots))


def _logical_forms(piece: Slice, program: Program) -> Iterator[Program]:
    """New `and`s and `or`s of bools as selects, with what the slice tests first coming first."""
    old = postorder(piece.roots)
    rank = {term: index for index, term in enumerate(inputs_of(piece.roots))}

    def latest(term: Term) -> tuple[int, int]:
        risky = [rank.get(each, 0) for each in inputs_of([term]) if not each.detail.noundef]
        return max(risky, default=-1), sum(bool(each.flags) for each in postorder([term]))

    for backwards in (False, True):

        def guarded(term: Term, backwards: bool = backwards) -> Term:
            if term.op not in ("and", "or") or not term.type.is_bool or term in old:
                return term
            first, second = sorted(term.args, key=latest)[:: -1 if backwards else 1]
            settled = constant(term.type, term.op == "or")
            arms = (second, settled) if term.op == "and" else (settled, second)
            return apply("select", first, *arms)

        yield tuple(transform(program, guarded))


def _packed(terms: Sequence[Term]) -> Term:
    whole = constant(struct_type(*(term.type for term in terms)), 0)
    for index, term in enumerate(terms):
        whole = Term("insertvalue", whole.type, (whole, term), 0, (index,))
    return whole


class Repairer:
    def __init__(
        self,
        prover: Prover,
        piece: Slice,
        effort: float = 1,
        fuses_selects: bool = False,
        minds_signalling: bool = True,
    ) -> None:
        self._machine = fuses_selects, minds_signalling
        self.prover, self.piece, self.effort = prover, piece, effort
        self.gave_up = False  # whether the solver ran out of its allowance
        kept = [*piece.roots, *piece.staying]
        cones = [postorder([term]) for term in kept]
        varying = [term for cone in cones for term in cone if is_free_to_vary(term)]
        # Two values that see one NaN or zero must go on agreeing about it.
        self._must_agree = len(varying) > len(set(varying))

    def check(self, program: Program) -> Verdict:
        """The verdict on the first root that is not proved, if there is one."""
        old = self.piece.roots
        sides = old, program, self.piece.staying
        verdict = self._refines(*sides)
        for reading in machine_readings(*sides, *self._machine):
            verdict = self._refines(*reading) if verdict.proved else verdict
        return verdict

    def _refines(
        self, old: Sequence[Term], new: Sequence[Term], staying: Sequence[Term]
    ) -> Verdict:
        refines = partial(self.prover.refines, facts=self.piece.facts, effort=self.effort)
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            executed = old if self.piece.runs_to_its_end else old[:index]
            verdict = refines(before, after, executed=executed)
            if not verdict.proved:
                return verdict
        if self._must_agree:
            return refines(_packed([*old, *staying]), _packed([*new, *staying]))
        return verdict

    def prove(self, candidate: Program, logical: bool = True) -> Program | None:
        """Try the slice's own flags, then the logical forms, then fewer flags, and last freezes."""
        piece = self.piece
        flagged = with_old_flags(piece, candidate)
        tries = dict.fromkeys(
            program
            for plain in (flagged, candidate)
            for program in (plain, *(_logical_forms(piece, plain) if logical else ()))
        )
        tries.pop(piece.roots, None)
        for program in tries:
            verdict = self.check(program)
            if verdict.proved:
                return self.with_flags_that_hold(program, _SHAPING_FLAGS)
            if verdict.undef_inputs:
                return self._freeze(program)
            is_relaxed = any(term.flags & F.RELAXED for term in postorder(program))
            if is_relaxed and program != candidate:
                continue  # what those flags allow is not modelled
            self.gave_up = verdict.status == "undecided"
            if self.gave_up or self._is_wrong(verdict, program == candidate):
                return None
        for program in dict.fromkeys([flagged, candidate]):
            if program != piece.roots and (frozen := self._freeze(program)):
                return frozen
        return None

    @staticmethod
    def _is_wrong(verdict: Verdict, is_plain: bool) -> bool:
        """No repair helps a candidate that gives another value for defined inputs."""
        values = [*verdict.counterexample.values(), verdict.results[1]]
        return is_plain and all(v and "poison" not in v.detail for v in values)

    def _freeze(self, program: Program) -> Program | None:
        freezes: dict[Term, Term] = {}
        attempt = program
        for _ in range(_MOST_FREEZE_ROUNDS):
            verdict = self.check(attempt)
            if verdict.proved:
                return attempt
            used = inputs_of(program)
            poisoned = [
                t for t, value in verdict.counterexample.items() if "poison" in value.detail
            ]
            culprits = [
                t for t in verdict.undef_inputs or poisoned if t in used and t not in freezes
            ]
            if not culprits:
                return None
            for term in culprits if verdict.undef_inputs else culprits[-1:]:
                freezes[term] = Term("freeze", term.type, (term,), 0, f"{term.detail.name}.frozen")
            frozen = substitute(program, freezes)
            attempt = tuple(
                new if new is old else changed
                for old, new, changed in zip(self.piece.roots, program, frozen, strict=True)
            )
        return None

    def with_flags_that_hold(self, program: Program, among: int = ~F.RELAXED) -> Program:
        """A proved program with as many of the slice's flags as can be proved too."""
        guesses = _flag_guesses(self.piece, program, among)
        shapes_floats = among == _SHAPING_FLAGS and any(f & F.FAST for f in guesses.values())
        self.effort = min(self.effort, _FLOAT_FLAG_EFFORT if shapes_floats else _FLAG_EFFORT)
        if guesses and self.check(hopeful := _add_flags(program, guesses)).proved:
            return hopeful
        singles = [
            (term, bit)
            for term, extra in guesses.items()
            for bit in F.FLAGS.values()
            if extra & bit
        ]
        kept: dict[Term, int] = {}
        for term, bit in singles[:_MOST_FLAG_PROOFS] if len(singles) > 1 else ():
            tried = kept | {term: kept.get(term, 0) | bit}
            if self.check(_add_flags(program, tried)).proved:
                kept = tried
        return _add_flags(program, kept)
