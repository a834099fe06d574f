"""egglog keeps no derivations, so the rules behind a result are found by leaving some out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.verify.prover import Prover

Item = TypeVar("Item")


def minimal(rules: list[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Drop ever smaller runs of `rules` for as long as the rest suffice."""
    size = len(rules)
    while size:
        start, before = 0, len(rules)
        while start < len(rules):
            rest = rules[:start] + rules[start + size :]
            rules, start = (rest, start) if suffice(rest) else (rules, start + size)
        if size > 1 or len(rules) == before:
            size //= 2
    return rules


class Rewrite(NamedTuple):
    before: Term
    after: Term
    facts: tuple[Term, ...] = ()

    @property
    def terms(self) -> list[Term]:
        return [self.before, self.after, *self.facts]

    def with_terms(self, replacements: Mapping[Term, Term]) -> Rewrite:
        before, after, *facts = substitute(self.terms, replacements)
        return Rewrite(before, after, tuple(facts))


class Reducer:
    """It works on defined inputs. `pays` judges a part of the rewrite, in the slice's own terms."""

    def __init__(self, prover: Prover, pays: Callable[[Term, Term], bool]) -> None:
        self._prover, self._pays = prover, pays
        self._cut: dict[Term, Term] = {}  # what each new variable stands for

    def minimal(self, whole: Rewrite) -> Iterator[tuple[Term, list[Rewrite]]]:
        """Each part that pays: the value that it replaces, and it without and with its flags."""
        defined = {t: variable(t.detail.name, t.type, True) for t in inputs_of(whole.terms)}
        self._cut = {twin: term for term, twin in defined.items()}
        if self._holds(whole := whole.with_terms(defined)):
            for part in self._parts(whole):
                if self._is_gain(part):
                    flagged = self._trimmed(part, _without_context)
                    forms = [self._trimmed(flagged, _without_a_flag), flagged]
                    forms = [self._trimmed(form, _without_a_noundef) for form in forms]
                    yield self._as_in_slice(part.before), forms

    def _holds(self, rewrite: Rewrite) -> bool:
        before, after, facts = rewrite
        is_closed = set(inputs_of([after])) <= set(inputs_of([before, *facts]))
        return is_closed and self._prover.refines(before, after, facts).proved

    def _as_in_slice(self, term: Term) -> Term:
        return substitute([term], self._cut)[0]

    def _is_gain(self, part: Rewrite) -> bool:
        return self._pays(self._as_in_slice(part.before), self._as_in_slice(part.after))

    def _parts(self, whole: Rewrite) -> list[Rewrite]:
        """Cut at an operand that is kept, or dropped, or rewritten without regard to its user."""
        before, after, facts = whole
        if before is after:
            return []
        new = [term for term in postorder([after]) if term.op != "const" or term is after]
        for old in (term for term in postorder([before])[-2::-1] if term.args):
            name = variable(f"%cut{len(self._cut)}", old.type, True)
            self._cut[name] = self._as_in_slice(old)
            if self._holds(outer := whole.with_terms({old: name})):
                return self._parts(outer)
            for other in (t for t in new[::-1] if t.type is old.type and old not in new):
                if self._holds(inner := Rewrite(old, other, facts)):
                    if self._holds(outer := whole.with_terms({old: name, other: name})):
                        return self._parts(inner) + self._parts(outer)
                    if self._is_gain(inner):
                        return self._parts(inner)
        return [whole]

    def _trimmed(self, rewrite: Rewrite, step: Callable[[Rewrite], Iterator[Rewrite]]) -> Rewrite:
        while simpler := next(filter(self._holds, step(rewrite)), None):
            rewrite = simpler
        return rewrite


def _without_context(rewrite: Rewrite) -> Iterator[Rewrite]:
    """With a fact or an operation less."""
    before, _, facts = rewrite
    yield from (rewrite._replace(facts=facts[:n] + facts[n + 1 :]) for n in range(len(facts)))
    for term in postorder([before, *facts]):
        if term.args and term not in (before, *facts):
            yield rewrite.with_terms({term: variable(f"%{term.rank}", term.type, True)})


def _without_a_flag(rewrite: Rewrite) -> Iterator[Rewrite]:
    """New operations on floats keep theirs, which shape the machine code."""
    old = postorder([rewrite.before, *rewrite.facts])
    for term in reversed(postorder(rewrite.terms)):
        bits = (1 << bit for bit in range(term.flags.bit_length()) if term.flags >> bit & 1)
        if term in old or term.type.kind == "int":
            yield from (rewrite.with_terms({term: term.with_flags(term.flags ^ b)}) for b in bits)


def _without_a_noundef(rewrite: Rewrite) -> Iterator[Rewrite]:
    for term in (term for term in inputs_of(rewrite.terms) if term.detail.noundef):
        yield rewrite.with_terms({term: variable(term.detail.name, term.type)})
