"""A rewrite, and how it is cut down to what its proof needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.verify.prover import Prover, Verdict

Item = TypeVar("Item")


def minimal(items: list[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Drop ever shorter runs of `items`, the first ones first, for as long as the rest suffice."""
    size = len(items)
    while size:
        start, before = 0, len(items)
        while start < len(items):
            rest = items[:start] + items[start + size :]
            items, start = (rest, start) if suffice(rest) else (items, start + size)
        if size > 1 or len(items) == before:
            size //= 2
    return items


# What a rewrite might do without: ("fact", term), ("noundef", input), (FLAG_BIT, operation), or
# ("value", term) for an operation or a constant whose place any value could take.
Need = tuple[str | int, Term]


def needs(kind: str, terms: Iterable[Term]) -> list[Need]:
    return [(kind, term) for term in terms]


def flags_on(terms: Iterable[Term]) -> list[Need]:
    return [(1 << n, t) for t in terms for n in range(t.flags.bit_length()) if t.flags >> n & 1]


class Rewrite(NamedTuple):
    before: Term
    after: Term
    facts: tuple[Term, ...] = ()  # each is true or poison

    @property
    def terms(self) -> list[Term]:
        return [self.before, self.after, *self.facts]

    @property
    def inputs(self) -> list[Term]:
        return inputs_of([self.before, *self.facts, self.after])

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Rewrite:
        return cls(terms[0], terms[1], tuple(terms[2:]))

    def with_terms(self, replacements: Mapping[Term, Term]) -> Rewrite:
        return Rewrite.of(substitute(self.terms, replacements))

    def with_noundef(self, inputs: Iterable[Term]) -> Rewrite:
        return self.with_terms({t: variable(t.detail.name, t.type, True) for t in inputs})

    def verdict(self, prover: Prover, undef: bool = False) -> Verdict:
        return prover.refines(*self, executed=[self.before], undef=undef)

    def holds(self, prover: Prover, undef: bool = False) -> bool:
        is_closed = set(self.inputs) == set(inputs_of([self.before, *self.facts]))
        return is_closed and self.verdict(prover, undef).proved

    def trimmed(self, doubtful: list[Need], prover: Prover, undef: bool = False) -> Rewrite:
        """Without as many of `doubtful` as it can spare."""

        def keeping(kept: list[Need]) -> Rewrite:
            return self._without({*doubtful} - {*kept})

        return keeping(minimal(doubtful, lambda kept: keeping(kept).holds(prover, undef)))

    def _without(self, dropped: Collection[Need]) -> Rewrite:
        new: dict[Term, Term] = {}
        for term in postorder(self.terms):
            if ("value", term) in dropped:
                new[term] = variable(f"%{term.rank}", term.type, True)
            elif ("noundef", term) in dropped:
                new[term] = variable(term.detail.name, term.type)
            else:
                lost = sum(int(need[0]) for need in flags_on([term]) if need in dropped)
                new[term] = term.with_args(map(new.__getitem__, term.args))
                new[term] = new[term].with_flags(term.flags ^ lost)
        facts = (new[fact] for fact in self.facts if ("fact", fact) not in dropped)
        return Rewrite(new[self.before], new[self.after], tuple(facts))


class Reducer:
    """It works on defined inputs. `pays` judges a part of the rewrite, in the slice's own terms."""

    def __init__(self, prover: Prover, pays: Callable[[Term, Term], bool]) -> None:
        self._prover, self._pays = prover, pays
        self._cut: dict[Term, Term] = {}  # what each new variable stands for

    def minimal(self, whole: Rewrite) -> Iterator[tuple[Term, list[Rewrite]]]:
        """Each part that pays: the value that it replaces, and it without and with its flags."""
        defined, prover = whole.with_noundef(whole.inputs), self._prover
        self._cut = dict(zip(defined.inputs, whole.inputs, strict=True))
        for part in filter(self._is_gain, self._parts(defined) if defined.holds(prover) else ()):
            roots = part.before, *part.facts
            inner = (term for term in postorder(roots) if term.args and term not in roots)
            flagged = part.trimmed(needs("fact", part.facts) + needs("value", inner), prover)
            # New operations on floats keep their flags, which shape the machine code.
            old = postorder([flagged.before, *flagged.facts])
            terms = (t for t in postorder(flagged.terms)[::-1] if t in old or t.type.kind == "int")
            forms = flagged.trimmed(flags_on(terms), prover), flagged
            yield (
                self._as_in_slice(part.before),
                [each.trimmed(needs("noundef", each.inputs), prover, undef=True) for each in forms],
            )

    def _as_in_slice(self, term: Term) -> Term:
        return substitute([term], self._cut)[0]

    def _is_gain(self, part: Rewrite) -> bool:
        return self._pays(self._as_in_slice(part.before), self._as_in_slice(part.after))

    def _parts(self, whole: Rewrite) -> list[Rewrite]:
        """Cut at an operand that is kept, or dropped, or rewritten without regard to its user."""
        (before, after, facts), prover = whole, self._prover
        if before is after:
            return []
        new = [term for term in postorder([after]) if term.op != "const" or term is after]
        for old in (term for term in postorder([before])[-2::-1] if term.args):
            name = variable(f"%cut{len(self._cut)}", old.type, True)
            self._cut[name] = self._as_in_slice(old)
            if (outer := whole.with_terms({old: name})).holds(prover):
                return self._parts(outer)
            for other in (t for t in new[::-1] if t.type is old.type and old not in new):
                if (inner := Rewrite(old, other, facts)).holds(prover):
                    if (outer := whole.with_terms({old: name, other: name})).holds(prover):
                        return self._parts(inner) + self._parts(outer)
                    if self._is_gain(inner):
                        return self._parts(inner)
        return [whole]
