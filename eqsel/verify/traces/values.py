"""Whether one value refines another on a path: by their structure, or else by the solver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsel.ir.operators import OPERATORS, commuted
from eqsel.ir.terms import TRUE, Term, apply, constant, negation, postorder, substitute, variable
from eqsel.verify.attributes import promise_test
from eqsel.verify.programs import makes_choices, subject
from eqsel.verify.prover import Prover
from eqsel.verify.traces.path import PROMISED, Path
from eqsel.verify.verdict import Undecided, Verdict

SOURCE, TARGET = "source", "target"


class ValueProofs:
    """An operation with several results has (side, name) as its detail.

    The source's makes the choice that the target's did. `copies` says which that is, and lasts
    over all paths, since the choice may decide which path is taken.
    """

    def __init__(
        self, prover: Prover, path: Path, copies: dict[object, object], effort: float
    ) -> None:
        self._effort = effort
        self._prover, self._path, self._copies = prover, path, copies
        self._matched: dict[tuple[Term, Term], bool] = {}
        self._abstract: dict[Term, Term] = {}
        self.trapping: list[Term] = []  # what the source ran, which therefore did not trap
        self.observed: list[Term] = []  # each use that the source makes of a value

    def matches(self, source: Term, target: Term) -> bool:
        if source is target or source.type is not target.type:
            return source is target
        if (source, target) not in self._matched:
            self._matched[source, target] = self._match(source, target)
        return self._matched[source, target]

    def _match(self, source: Term, target: Term) -> bool:
        if source.op == "const":
            kinds = set(source.detail)
            return kinds == {"poison"} or (kinds == {"undef"} and self._path.is_defined(target))
        if self._path.frozen_as.get(source) is target:
            return True
        if source.op == target.op and source.args:
            swapped = commuted(target) if target.op in OPERATORS and len(target.args) == 2 else None
            if any(each and self.is_same_operation(source, each) for each in (target, swapped)):
                return True
        if source.op == "select":
            test = self._path.frozen_as.get(source.args[0], source.args[0])
            is_plain = not makes_choices(source)
            if test.splat is not None and (is_plain or self._claim(source, None)):
                return self.matches(source.args[2 - test.splat], target)
        if source.op == PROMISED and self.matches(source.args[0], target):
            return True
        return target.op == "freeze" and self.matches(source, target.args[0])

    def is_same_operation(self, source: Term, target: Term) -> bool:
        chooses = makes_choices(source)
        if source.type is not target.type or len(source.args) != len(target.args):
            return False
        if target.flags & ~source.flags or (not chooses and source.detail != target.detail):
            return False
        if not all(map(self.matches, source.args, target.args)):
            return False
        return not chooses or self._claim(source, self._copies.get(target.detail, target.detail))

    def _claim(self, source: Term, choice: object) -> bool:
        return self._copies.setdefault(source.detail, choice) == choice

    def solve(self, source: Term, target: Term, is_only_use: bool = False) -> Verdict:
        """Loads and addresses are unknowns here. `is_only_use`: nothing else asks of this use."""
        facts = [test if holds else negation(test) for test, holds in self._path.facts.items()]
        shared = postorder([source, target])
        if is_only_use:
            others = Counter(self.observed) - Counter([source])
            hidden = [term for term in shared if term.op not in OPERATORS]
            fixed = {*postorder([*others, *hidden, *facts, *self.trapping, target])}
            shared = [
                t for t in shared if t in fixed or (makes_choices(t) and t.detail in self._copies)
            ]
        # An assumption that mentions a choice takes it out of the source's hands.
        pinned = [(each, each) for each in self._for_solver(list(filter(makes_choices, shared)))]
        before, after = self._for_solver([source, target])
        # A divide by a condition says that it is true, and neither poison nor undef.
        ran = self._for_solver([*self.trapping, *(apply("udiv", TRUE, fact) for fact in facts)])
        return self._prover.refines(
            before, after, executed=ran, poison_implies=pinned, effort=self._effort
        )

    def _for_solver(self, roots: Sequence[Term]) -> list[Term]:
        new = self._abstract
        for term in postorder(roots):
            if term not in new:
                new[term] = self._translate(term)
        return [new[root] for root in roots]

    def _translate(self, term: Term) -> Term:
        args = [self._abstract[arg] for arg in term.args]
        if term.op in OPERATORS or term.op == "const":
            return term.with_args(args)
        is_defined = self._path.is_defined(term)
        if term.op == PROMISED and not is_defined:
            try:
                tests = [promise_test(each, term.type) for each in sorted(term.detail)]
            except Undecided:
                pass
            else:
                value = args[0]
                for test in substitute(tests, {subject(term.type): value}):
                    value = apply("select", test, value, constant(term.type, "poison"))
                return value
        name = term.detail.name if term.op == "input" else f"{term.op} {len(self._abstract)}"
        return variable(name, term.type, is_defined)
