"""From a pair to the most general rules that are proved, and that fire on its source."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, count
from typing import Literal, NamedTuple

from eqsel.egraph.loader import Problem
from eqsel.egraph.rulebook import Rulebook
from eqsel.egraph.saturate import Engine, Statistics
from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.instructions import Call
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import without_flags
from eqsel.ir.terms import (
    Term,
    apply,
    compare,
    constant,
    inputs_of,
    postorder,
    substitute,
    transform,
    variable,
)
from eqsel.ir.text.module import Function, Instruction
from eqsel.lab.laws.generalize import generalize
from eqsel.lab.laws.ir_text import Names
from eqsel.lab.pairs.reading import NoRule, Pair, Rewrite, check_size, rewrites_of
from eqsel.lab.pairs.stating import statements, with_named_tests
from eqsel.rules.catalog import RuleSet, parse_text, with_analyses
from eqsel.rules.prove import prove_rule
from eqsel.rules.sexpr import Sexpr, read_sexprs
from eqsel.rules.verdicts import Entry, classify, remember
from eqsel.search.simulation import is_simulated
from eqsel.verify.describe import describe
from eqsel.verify.functions import verify_functions
from eqsel.verify.prover import Prover, Verdict

_MOST_NODES = 200  # in one side, written as a tree
_MOST_GENERALIZED_INPUTS = 8  # of either kind: `generalize` has no more names
_PAIR_EFFORT = 10
_PINNED_WIDTH = re.compile(r"\(the (?!i1 |int )")


class Imported(NamedTuple):
    status: Literal["imported", "refuted", "not imported"]
    lines: list[str]  # the rules' statements, or else why there are none


class _Statement(NamedTuple):
    parts: list[str]  # the left side, the right side and the guards
    family: str = ""

    def text(self, name: str = "imported") -> str:
        left, right, *guards = self.parts
        lines = [f"(rewrite {name}", left, right, " ".join([":when", *guards]) * bool(guards)]
        return "\n  ".join(filter(None, [*lines, self.family])) + ")"


def import_pair(pair: Pair, name: str, names: Names) -> Imported:
    prover = Prover()
    found: list[_Statement] = []
    try:
        check_size(pair)
        if (verdict := _verify(pair)).status == "refuted":
            return Imported("refuted", describe(verdict))
        if verdict.reason == "the signatures differ":
            raise NoRule(verdict.reason)
        for rewrite in chain.from_iterable(map(_by_lanes, rewrites_of(pair))):
            rewrite = _as_pattern(rewrite)
            if not any(_fires(each, rewrite) for each in found):
                found.append(_best_statement(rewrite, prover))
    except NoRule as cause:
        return Imported("not imported", [f"not imported: {cause}"])
    return Imported("imported", [each.text(names.fresh(name)) for each in found])


def _verify(pair: Pair) -> Verdict:
    """The prover finds no counterexample past a call, so it tries without the extra uses too."""
    module, *sides = pair
    for source, target in (sides, map(_without_uses, sides)):
        verdict = verify_functions(
            module, source, module, target, effort=_PAIR_EFFORT, partly_undef=False
        )
        if verdict.status != "undecided" or not any(map(_is_use, pair.source.instructions())):
            break
    return verdict


def _is_use(instruction: Instruction) -> bool:
    call = instruction.parsed
    if instruction.name or not isinstance(call, Call) or call.intrinsic or call.targets:
        return False
    return not any(each.attributes or each.value[0].kind == "ptr" for each in call.arguments)


def _without_uses(function: Function) -> Function:
    function = function.copy()
    for block in function.blocks:
        block.instructions = [each for each in block.instructions if not _is_use(each)]
    return function


def _by_lanes(rewrite: Rewrite) -> list[Rewrite]:
    """A rule's constants are the same in each lane, so unlike lanes need a rule each."""
    terms = [rewrite.left, rewrite.right, *rewrite.facts]
    mixed = [t for t in postorder(terms) if t.op == "const" and len(set(t.detail)) > 1]
    filled = dict(zip(mixed, without_flags(mixed), strict=True))
    lanes = []
    for lane in range(max((len(each.detail) for each in mixed), default=1)):
        splats = {t: constant(t.type, f.detail[lane % len(f.detail)]) for t, f in filled.items()}
        left, right, *facts = substitute(terms, splats)
        lanes += [Rewrite(left, right, tuple(facts))] * (left is not right)
    moves_lanes = any(t.args and not _is_lanewise(t) for t in postorder(terms))
    if moves_lanes and len(set(lanes)) > 1:
        raise NoRule("it moves lanes and has a constant whose lanes differ")
    if not lanes:
        raise NoRule("the sides differ only in lanes that are poison or undef")
    return list(dict.fromkeys(lanes))


def _is_lanewise(term: Term) -> bool:
    keeps_lanes = term.op == "bitcast" and term.type.lanes == term.args[0].type.lanes
    return keeps_lanes or OPERATORS[term.op].shape not in ("other", "reduce")


def _as_pattern(rewrite: Rewrite) -> Rewrite:
    """With a variable for all that a rule cannot look into, and the facts that speak of those."""
    size: dict[Term, int] = {}
    for term in postorder([rewrite.left, rewrite.right, *rewrite.facts]):
        size[term] = 1 + sum(size[arg] for arg in term.args)
        if size[term] > _MOST_NODES:
            raise NoRule(f"written as a tree, a side has more than {_MOST_NODES} nodes")
    letters = {True: _letters("cde"), False: _letters("xyzwab")}
    leaves = {
        term: variable(next(letters[term.type.is_bool]), term.type)
        for term in postorder([rewrite.left])
        if term.op in ("input", "freeze") or (term.op == "const" and term.splat is None)
    }
    parts = substitute([rewrite.left, rewrite.right, *rewrite.facts], leaves)
    # eqsel freezes an input by itself, where `defined` was needed and does not hold.
    left, right, *facts = transform(
        parts, lambda t: t.args[0] if t.op == "freeze" and t.args[0].op == "input" else t
    )
    matched = set(inputs_of([left]))
    if not left.args:
        raise NoRule("the source's value is not an operation that eqsel models")
    if not matched.issuperset(inputs_of([right])):
        raise NoRule("the target reads a value that a rule cannot match in the source")
    if any(term.splat is None for term in postorder([right]) if term.op == "const"):
        raise NoRule("rules have no word for the target's poison, undef or struct constant")
    if left is right:
        raise NoRule("the target only adds a freeze")
    return Rewrite(left, right, tuple(f for f in facts if matched.issuperset(inputs_of([f]))))


def _letters(first: str) -> Iterator[str]:
    return chain(first, (f"{first[0]}{number}" for number in count(1)))


def _essentials(rewrite: Rewrite, prover: Prover) -> tuple[Rewrite, list[Term]]:
    """Without the facts that it does not need, and the inputs that must not be poison."""

    def holds(needs: Sequence[object]) -> bool:
        twins = {t: variable(t.detail.name, t.type, True) for t in inputs if (t,) in needs}
        kept = [fact for fact in rewrite.facts if fact in needs]
        left, right, *facts = substitute([rewrite.left, rewrite.right, *kept], twins)
        return prover.refines(left, right, facts, executed=[left], undef=False).proved

    inputs = inputs_of([rewrite.left])
    needs: list[object] = [*rewrite.facts, *((each,) for each in inputs)]
    for need in list(needs):
        if holds(fewer := [other for other in needs if other != need]):
            needs = fewer
    facts = tuple(fact for fact in rewrite.facts if fact in needs)
    return rewrite._replace(facts=facts), [each for each in inputs if (each,) in needs]


def _usual_facts(rewrite: Rewrite, prover: Prover) -> Iterator[Term]:
    """The signs that the facts settle. Those are known of far more values than a range is."""
    for value in (each for each in inputs_of(rewrite.facts) if each.type.kind == "int"):
        for predicate, number in (("sgt", -1), ("ne", 0)) if value.type.bits > 1 else ():
            test = compare("icmp", F.ICMP[predicate], value, constant(value.type, number))
            if prover.refines(test, constant(test.type, 1), rewrite.facts, undef=False).proved:
                yield test


def _candidates(rewrite: Rewrite, prover: Prover) -> Iterator[_Statement]:
    """The most general first."""
    with_usual = tuple(dict.fromkeys([*rewrite.facts, *_usual_facts(rewrite, prover)]))
    for facts in dict.fromkeys([with_usual, rewrite.facts]):
        lean, defined = _essentials(rewrite._replace(facts=facts), prover)
        lean = lean._replace(facts=tuple(map(with_named_tests, lean.facts)))
        plain = map(_Statement, statements(lean, defined))
        yield from chain.from_iterable(map(_loosened, chain(_generalized(lean, prover), plain)))


def _best_statement(rewrite: Rewrite, prover: Prover) -> _Statement:
    cause, tried = "", set()
    for statement in _candidates(rewrite, prover):
        if statement.text() not in tried:
            tried.add(statement.text())
            if not (cause := _flaw(statement, prover)) and _fires(statement, rewrite):
                return statement
    if any(term.op == "shufflevector" for term in postorder([rewrite.left, rewrite.right])):
        cause = "a rule must hold for every shuffle mask, and cannot name one"
    raise NoRule(cause or "the rule is proved, but the e-graph cannot match it on the source")


def _loosened(statement: _Statement) -> list[_Statement]:
    """A `defined` guard may be there only because the solver gave up at the pair's own width."""
    parts = [part for part in statement.parts if not part.startswith("(defined ")]
    return [statement._replace(parts=parts), statement]


def _generalized(rewrite: Rewrite, prover: Prover) -> Iterator[_Statement]:
    """What `discover` makes of it, short of a rule for one width.

    The facts go along as the condition of a select on the right, so their constants get formulas.
    """
    left, right, facts = rewrite
    kinds = [each.type.is_bool for each in inputs_of([left])]
    terms = [term for term in postorder([left, right, *facts]) if term.args]
    if max(map(kinds.count, kinds), default=0) > _MOST_GENERALIZED_INPUTS:
        return
    if not all(map(is_simulated, terms)):
        return
    if facts:
        right = apply("select", reduce(lambda a, b: apply("and", a, b), facts), right, left)
    for found in generalize(left, right, prover):
        items = read_sexprs(found.text, "")[0].items
        end = next((n for n, item in enumerate(items) if item.word == ":for"), len(items))
        before, after, *guards = (item for item in items[2:end] if item.word != ":when")
        if facts:
            if after.head != "select":
                continue
            after, guards = after.items[2], [*_tests(after.items[1], len(facts)), *guards]
        if not _PINNED_WIDTH.search(str(before)):
            parts = list(map(str, [before, after, *guards]))
            yield _Statement(parts, " ".join(map(str, items[end:])))


def _tests(form: Sexpr, number: int) -> list[Sexpr]:
    is_joined = number > 1 and form.head == "and"
    return [*_tests(form.items[1], number - 1), form.items[2]] if is_joined else [form]


def _flaw(statement: _Statement, prover: Prover) -> str:
    """Why it is no proved rule, if it is not."""
    try:
        for rule in parse_text(statement.text()).rules:
            proof = prove_rule(rule, prover)
            if not proof.holds:
                example = "; ".join(proof.counterexample.lines()) if proof.counterexample else ""
                return (
                    f"as a rule it is {proof.status}: {proof.reason}{example and f' ({example})'}"
                )
            kind: Literal["equality", "refinement"]
            kind = "equality" if proof.status == "equality" else "refinement"
            remember(rule, Entry(kind, proof.proved_at, proof.open_at))
    except InputError as error:
        return f"the rule language cannot say it: {error.cause}"
    return ""


def _fires(statement: _Statement, rewrite: Rewrite) -> bool:
    own = tuple(parse_text(statement.text()).rules)
    rules, statistics = with_analyses(RuleSet(own)), Statistics()
    classify(rules.rules)
    problem = Problem((rewrite.left,), rewrite.facts, iterations=3)
    Engine(Rulebook.of(rules).rules, statistics).saturate([problem])
    return any(statistics.matches[index] for index in range(len(own)))
