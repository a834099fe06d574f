"""From a pair to the most general rules that are proved, and that fire on its source."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from eqsel.egraph.loader import Problem
from eqsel.egraph.rulebook import Rulebook
from eqsel.egraph.saturate import Engine, Statistics
from eqsel.ir import flags as F
from eqsel.ir.instructions import Call
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import without_flags
from eqsel.ir.terms import Term, apply, compare, constant, inputs_of, postorder, transform, variable
from eqsel.ir.text.module import Function, Instruction
from eqsel.lab.laws.generalize import Law, generalize
from eqsel.lab.laws.ir_text import Names
from eqsel.lab.laws.reduce import Rewrite
from eqsel.lab.pairs.reading import FunctionPair, NoRule, check_size, rewrites_of
from eqsel.rules.catalog import RuleSet, with_analyses
from eqsel.rules.verdicts import classify
from eqsel.verify.functions import verify_functions
from eqsel.verify.prover import Prover, Verdict
from eqsel.verify.verdict import describe

_MOST_NODES = 200  # in one side, written as a tree
_PAIR_EFFORT = 10


class Imported(NamedTuple):
    status: Literal["imported", "refuted", "not imported"]
    lines: list[str]  # the rules' statements, or else why there are none


def import_pair(pair: FunctionPair, name: str, names: Names) -> Imported:
    prover = Prover()
    found: list[Law] = []
    try:
        check_size(pair)
        if (verdict := _verify(pair)).status == "refuted":
            return Imported("refuted", describe(verdict))
        if verdict.reason == "the signatures differ":
            raise NoRule(verdict.reason)
        for rewrite in chain.from_iterable(map(_by_lanes, rewrites_of(pair))):
            rewrite = _as_pattern(rewrite)
            if not any(_fires(each, rewrite) for each in found):
                found.append(_best_law(rewrite, prover))
    except NoRule as cause:
        return Imported("not imported", [f"not imported: {cause}"])
    named = (law.statement._replace(name=names.fresh(name)) for law in found)
    return Imported("imported", [each.text() for each in named])


def _verify(pair: FunctionPair) -> Verdict:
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
    terms = rewrite.terms
    mixed = [t for t in postorder(terms) if t.op == "const" and len(set(t.detail)) > 1]
    filled = dict(zip(mixed, without_flags(mixed), strict=True))
    lanes = []
    for lane in range(max((len(each.detail) for each in mixed), default=1)):
        splats = {t: constant(t.type, f.detail[lane % len(f.detail)]) for t, f in filled.items()}
        part = rewrite.with_terms(splats)
        lanes += [part] * (part.before is not part.after)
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
    for term in postorder(rewrite.terms):
        size[term] = 1 + sum(size[arg] for arg in term.args)
        if size[term] > _MOST_NODES:
            raise NoRule(f"written as a tree, a side has more than {_MOST_NODES} nodes")
    leaves = {
        term: variable(f"%{term.rank}", term.type)
        for term in postorder([rewrite.before])
        if term.op == "freeze" or (term.op == "const" and term.splat is None)
    }
    # eqsel freezes an input by itself, where `defined` was needed and does not hold.
    left, right, *facts = transform(
        rewrite.with_terms(leaves).terms,
        lambda t: t.args[0] if t.op == "freeze" and t.args[0].op == "input" else t,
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


def _usual_facts(rewrite: Rewrite, prover: Prover) -> Iterator[Term]:
    """The signs that the facts settle. Those are known of far more values than a range is."""
    for value in (each for each in inputs_of(rewrite.facts) if each.type.kind == "int"):
        for predicate, number in (("sgt", -1), ("ne", 0)) if value.type.bits > 1 else ():
            test = compare("icmp", F.ICMP[predicate], value, constant(value.type, number))
            if Rewrite(test, constant(test.type, 1), rewrite.facts).holds(prover):
                yield test


def _with_named_tests(fact: Term) -> Term:
    """A count of bits in the words of `power-of-two`, which the analyses know."""
    if fact.op != "icmp" or fact.args[0].op != "ctpop":
        return fact
    (x,), limit = fact.args[0].args, (F.PREDICATE_NAMES["icmp"][fact.detail], fact.args[1].splat)
    zero, one = constant(x.type, 0), constant(x.type, 1)
    at_most = compare("icmp", F.EQUAL, apply("and", x, apply("sub", x, one)), zero)
    if limit == ("eq", 1):
        return apply("and", compare("icmp", F.ICMP["ne"], x, zero), at_most)
    return at_most if limit in (("ult", 2), ("ule", 1)) else fact


def _best_law(rewrite: Rewrite, prover: Prover) -> Law:
    causes: list[str] = []
    given = tuple(map(_with_named_tests, rewrite.facts))
    with_usual = tuple(dict.fromkeys([*given, *_usual_facts(rewrite, prover)]))
    for facts in dict.fromkeys([with_usual, given]):
        for law in generalize(rewrite._replace(facts=facts), prover, causes):
            if _fires(law, rewrite):
                return law
            causes.append("the rule is proved, but the e-graph cannot match it on the source")
    if any(term.op == "shufflevector" for term in postorder(rewrite.terms)):
        raise NoRule("a rule must hold for every shuffle mask, and cannot name one")
    raise NoRule(causes[-1])


def _fires(law: Law, rewrite: Rewrite) -> bool:
    rules, statistics = with_analyses(RuleSet(tuple(law.rules))), Statistics()
    classify(rules.rules)
    problem = Problem((rewrite.before,), rewrite.facts, iterations=3)
    Engine(Rulebook.of(rules).rules, statistics).saturate([problem])
    return any(statistics.matches[index] for index in range(len(law.rules)))
