"""A rule as a test in the style of InstCombine's, whose CHECK lines show what the rule makes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.evaluate import evaluate
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.operators import OPERATORS, Operator
from eqsel.ir.terms import (
    Term,
    compare,
    constant,
    constant_lanes,
    inputs_of,
    postorder,
    substitute,
    transform,
    variable,
)
from eqsel.lab.laws.ir_text import Body, listing, use_function
from eqsel.lab.pairs.exporting import example_of, safe_for_undef
from eqsel.lab.pairs.reading import Rewrite
from eqsel.rules.instances import literal_value
from eqsel.rules.pattern import Rule
from eqsel.verify.prover import Prover

_RUN = "; RUN: opt < %s -passes=instcombine -S | FileCheck %s"
_MOST_COMMUTED, _MOST_NEAR_MISSES = 3, 8
_LOCAL = re.compile(r"%(\w+)")


def lit_text(rule: Rule, name: str) -> str | None:
    """None if no types and constants are found at which the rule applies."""
    prover, stem = Prover(), name.replace("-", "_")
    general = example_of(rule, prover)
    if not general or (values := _constants(general, prover)) is None:
        return None
    left, right, facts = case = safe_for_undef(_given(general, values))
    tests = [_test(stem, Body(left, facts), right)]
    for number, turned in enumerate(islice(_commuted(left), _MOST_COMMUTED), 1):
        tests.append(_test(f"{stem}_commuted{number}", Body(turned, facts), right))
    shared = _shared_part(rule, left)
    is_blocked = any(guard.name == "one-use" for guard in rule.guards)
    tests.append(
        _test(f"{stem}_multi_use", Body(left, facts, shared), left if is_blocked else right)
    )
    vector = example_of(rule, prover, lanes=2)
    if vector and vector != general and (lanes := _constants(vector, prover)) is not None:
        vector = safe_for_undef(_given(vector, lanes))
        tests.append(_test(f"{stem}_vector", Body(vector.left, vector.facts), vector.right))
    positives = len(tests)
    for flaw, misses in _near_misses(general, values, case):
        if flaw == "opcode" and len(tests) > positives:
            break  # it says least about the fold, and often invites another
        for miss in islice(misses, _MOST_NEAR_MISSES):
            if _is_wrong(miss, prover):
                tests.append(
                    _test(f"{stem}_negative_{flaw}", Body(miss.left, miss.facts), miss.left)
                )
                break
    uses = [f"declare void {use_function(each.type)}({each.type})" for each in shared]
    return "\n\n".join([f"{_RUN}\n\n; {rule.text}", *uses, *tests]) + "\n"


def _test(name: str, body: Body, expected: Term) -> str:
    inputs = inputs_of([body.result, *body.assumed])
    header, *lines = listing(name, inputs, body)
    signature, *wanted, _ = listing(name, inputs, body._replace(result=expected))
    seen: set[str] = set()

    def capture(local: re.Match[str]) -> str:
        pattern = ":%.*" * (local[1] not in seen)
        seen.add(local[1])
        return f"[[{local[1].upper()}{pattern}]]"

    label, _, parameters = _LOCAL.sub(capture, signature).partition("(")
    checks = [f"; CHECK-LABEL: {label}(", f"; CHECK-SAME: {parameters}"]
    checks += [f"; CHECK-NEXT:  {_LOCAL.sub(capture, line)}" for line in wanted]
    return "\n".join([header, *checks, ";", *lines])


def _is_symbol(term: Term) -> bool:
    """Whether it is a named constant, or a bound."""
    return term.op == "input" and not term.detail.name[0].islower()


def _constants(case: Rewrite, prover: Prover) -> dict[Term, Term] | None:
    """Values at which the rule applies, as ordinary as its guards allow."""
    left, _, facts = case
    symbols = list(filter(_is_symbol, inputs_of([left, *facts])))
    poison, kept, found = constant(left.type, "poison"), list(facts), None
    for wishes in ([], *([wish] for wish in _wishes(symbols))):
        verdict = prover.refines(left, poison, [*kept, *wishes], executed=[left], undef=False)
        if verdict.status == "refuted":
            kept, found = [*kept, *wishes], verdict.counterexample
    if found is None:
        return None if symbols else {}
    return {t: constant(t.type, found[t].detail[0] if t in found else 0) for t in symbols}


def _wishes(symbols: Sequence[Term]) -> Iterator[Term]:
    for index, each in enumerate(symbols):
        type = each.type
        if type.kind == "float":
            number = literal_value("1.0", type) + ((index + 1) << type.fraction_bits)
            yield compare("fcmp", F.FCMP["oeq"], each, constant(type, number))
            yield compare("fcmp", F.FCMP["ord"], each, each)
        elif type.kind == "int" and not type.is_bool:
            for name, number in (("ne", 0), ("ne", -1), ("ne", 1), ("sgt", -33), ("slt", 33)):
                yield compare("icmp", F.ICMP[name], each, constant(type, number))
    for a, b in combinations(symbols, 2):
        if a.type is b.type and a.type.kind == "int":
            yield compare("icmp", F.ICMP["ne"], a, b)
    for each in (each for each in symbols if each.type.kind == "int"):
        yield compare("icmp", F.ICMP["sgt"], each, constant(each.type, 0))


def _folded(term: Term) -> Term:
    if not term.args or any(arg.op != "const" for arg in term.args):
        return term
    values: dict[Term, Value] = {}
    if evaluate(Concrete(), [term], values):
        return term
    return constant_lanes(term.type, ["poison" if x.poison else x.word for x in values[term]])


def _given(case: Rewrite, values: dict[Term, Term]) -> Rewrite:
    """With these constants. Guards on constants alone are left out, true or not."""
    left, *others = substitute([case.left, case.right, *case.facts], values)
    right, *facts = transform(others, _folded)
    left = left.with_args(transform(left.args, _folded))
    return Rewrite(left, right, tuple(fact for fact in facts if inputs_of([fact])))


def _commuted(left: Term) -> Iterator[Term]:
    """Constants move only if nothing else can, since InstCombine puts them back at once."""
    turning = [
        term
        for term in postorder([left])
        if term.args and (OPERATORS[term.op].commutative or term.op in F.PREDICATES)
        if term.args[0] is not term.args[1]
    ]
    for term in [t for t in turning if all(arg.op != "const" for arg in t.args)] or turning:
        detail = F.swapped(term.detail) if term.op in F.PREDICATES else None
        turned = Term(term.op, term.type, term.args[::-1], term.flags, detail)
        yield substitute([left], {term: turned})[0]


def _shared_part(rule: Rule, left: Term) -> list[Term]:
    """What gets a second use: all that `one-use` may be about, or else one operand."""
    inner = [term for term in postorder([left])[:-1] if term.op != "const"]
    guarded = {guard.args[0].name for guard in rule.guards if guard.name == "one-use"}
    named = [t for t in inner if (t.op if t.args else t.detail.name) in guarded]
    return named or [term for term in inner if term.args][-1:] or inner[:1]


def _near_misses(
    general: Rewrite, values: dict[Term, Term], case: Rewrite
) -> Iterator[tuple[str, Iterator[Rewrite]]]:
    """For each way to differ a little from the pattern, some cases that do."""
    left, _, facts = case
    terms = postorder([left])

    def changed(old: Term, new: Term) -> Rewrite:
        return case._replace(left=substitute([left], {old: new})[0])

    def with_operand(term: Term, index: int, new: Term) -> Rewrite:
        return changed(term, term.with_args([*term.args[:index], new, *term.args[index + 1 :]]))

    def near(number: Term) -> Iterator[Term]:
        return (constant(number.type, number.detail[0] + step) for step in (1, -1))

    operands = [(term, index, arg) for term in terms for index, arg in enumerate(term.args)]
    numbers = [
        each for each in operands if each[2].splat is not None and each[2].type.kind == "int"
    ]
    yield "guard", (_given(general, values | {s: n}) for s in values for n in near(values[s]))
    yield "assume", (case._replace(facts=facts[:n] + facts[n + 1 :]) for n in range(len(facts)))
    yield "flag", (changed(term, term.with_flags(0)) for term in terms if term.flags)
    yield (
        "constant",
        (
            with_operand(term, index, number)
            for term, index, arg in numbers
            if arg not in values.values()
            for number in near(arg)
        ),
    )
    yield (
        "operand",
        (
            with_operand(term, index, variable("other", arg.type))
            for term, index, arg in reversed(operands)
            if arg.op == "input" and sum(arg is each[2] for each in operands) > 1
        ),
    )
    yield (
        "predicate",
        (
            changed(t, compare(t.op, F.inverse(t.op, t.detail), t.args[0], t.args[1], t.flags))
            for t in terms
            if t.op in F.PREDICATES
        ),
    )
    selects = [(term, term.args) for term in terms if term.op == "select"]
    yield "arms", (changed(term, term.with_args([c, b, a])) for term, (c, a, b) in selects)
    yield (
        "opcode",
        (
            changed(term, Term(other.name, term.type, term.args))
            for term in reversed(terms)
            if term.args and (own := OPERATORS[term.op]).shape in ("same", "convert")
            for other in islice(_siblings(own.name), 2)
        ),
    )


def _siblings(op: str) -> Iterator[Operator]:
    """Operators that take and give the same types."""
    own = OPERATORS[op]
    twin = {"zext": "sext", "sitofp": "uitofp", "fptosi": "fptoui", "scmp": "ucmp"}
    twin |= {b: a for a, b in twin.items()}
    for other in OPERATORS.values():
        is_like = other.shape == own.shape == "same" and other is not own and not other.traps
        is_like = is_like and (other.arity, other.operand_kind) == (own.arity, own.operand_kind)
        if other.name == twin.get(op) or (is_like and other.name != "bswap"):
            yield other


def _is_wrong(miss: Rewrite, prover: Prover) -> bool:
    """Whether the rule's result would be a miscompile here, and no mere constant shows it."""
    left, right, facts = miss
    if any("poison" in t.detail for t in postorder([left]) if t.op == "const"):
        return False
    return prover.refines(left, right, facts, executed=[left], undef=False).status == "refuted"
