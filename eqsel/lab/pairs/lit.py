"""A rule as a test for InstCombine: with today's CHECK lines, and with those after the fold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from eqsel.backend.baseline import instcombine
from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.evaluate import evaluate
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.operators import OPERATORS, Operator
from eqsel.ir.terms import (
    ConstantLane,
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
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.reader import normalize
from eqsel.lab.laws.ir_text import Names, definition, form_of, operations_in, use_function
from eqsel.lab.laws.reduce import Rewrite
from eqsel.lab.pairs.exporting import example_of, safe_for_undef
from eqsel.rules.instances import literal_value
from eqsel.rules.pattern import Rule
from eqsel.verify.prover import Prover

_RUN = "; RUN: opt < %s -passes=instcombine -S | FileCheck %s"
_MAY_NOT_SETTLE = '"instcombine-no-verify-fixpoint"'
_MOST_COMMUTED, _MOST_NEAR_MISSES = 3, 8
_PROMISES = F.NUW | F.NSW | F.EXACT | F.NNAN | F.NINF


class LitTest(NamedTuple):
    baseline: str  # passes today
    expected: str  # passes once InstCombine has the fold
    note: str  # on what InstCombine does already


class _Case(NamedTuple):
    """One function. It is to stay as it is if both sides of `rewrite` are the same."""

    rewrite: Rewrite
    used: Sequence[Term] = ()

    @property
    def folds(self) -> bool:
        return self.rewrite.before is not self.rewrite.after

    def text(self, name: str, is_folded: bool = False) -> str:
        before, after, facts = self.rewrite
        return definition(
            name, self.rewrite.inputs, after if is_folded else before, facts, self.used
        )


def lit_test(rule: Rule, name: str) -> LitTest | None:
    """None if no types and constants are found at which the rule applies."""
    stem = name.replace("-", "_")
    if not (cases := {stem + suffix: case for suffix, case in _cases(rule, Prover())}):
        return None
    types = dict.fromkeys(value.type for case in cases.values() for value in case.used)
    head = [f"declare void {use_function(type)}({type})\n" for type in types]
    sources = [case.text(name) for name, case in cases.items()]
    given = Module(normalize("".join(head + sources))).functions
    today, once_more = _combined(head + sources)
    folded = _combined(head + [case.text(name, True) for name, case in cases.items()])[1]
    note = _note(given[0], today[0], folded[0], cases[stem].text(stem, True))

    def text(results: Sequence[Function]) -> str:
        parts = [f"{_RUN}\n", f"; {rule.text}\n" + f"; {note}\n" * bool(note), *head]
        for source, first, second, result in zip(sources, today, once_more, results, strict=True):
            header, body = source.split(" {\n", 1)
            # `opt` aborts if a second round of InstCombine would change anything.
            attribute = f" {_MAY_NOT_SETTLE}" * (first.text() != second.text())
            parts.append(f"{header}{attribute} {{\n{_checks(result, bool(attribute))};\n{body}")
        return "\n".join(parts)

    is_new = form_of(today[0]) != form_of(folded[0])
    expected = [
        new if is_new and case.folds and form_of(old) != form_of(new) else old
        for case, old, new in zip(cases.values(), today, folded, strict=True)
    ]
    return LitTest(text(today), text(expected), note)


def _combined(parts: Sequence[str]) -> tuple[list[Function], list[Function]]:
    """After one round of InstCombine, and after two."""
    once = instcombine("".join(parts))
    return Module(once).functions, Module(instcombine(once)).functions


def _note(source: Function, today: Function, folded: Function, target: str) -> str:
    changes = form_of(source) != form_of(today)
    if form_of(today) == form_of(folded):
        if changes:
            return "InstCombine already has this fold"
        return "InstCombine turns the result back into the pattern, so the fold would never settle"
    if changes and operations_in(today).total() <= operations_in(folded).total():
        return "InstCombine already folds the pattern, to another form that is as short"
    if changes:
        return "InstCombine first changes the pattern, so a fold must match what the baseline shows"
    if form_of(Module(normalize(target)).functions[0]) != form_of(folded):
        return "the rule's result is not canonical, so the checks show what InstCombine makes of it"
    return ""


def _checks(function: Function, has_attribute: bool) -> str:
    """As `update_test_checks.py` writes them."""
    names = Names("_", "TMP")
    captured: dict[str, str] = {}

    def capture(local: re.Match[str]) -> str:
        if local[1] in captured:
            return f"[[{captured[local[1]]}]]"
        captured[local[1]] = names.fresh(local[1]).upper()
        return f"[[{captured[local[1]]}:%.*]]"

    text = re.sub(r"%([\w.]+)", capture, re.sub(r" #\d+", "{{.*}}", function.text()))
    header, *lines, _ = (line for line in text.splitlines() if line and line[0] != ";")
    label, _, parameters = (header[:-2] + "{{.*}}" * has_attribute + " {").partition("(")
    checks = [f"LABEL: {label}(", f"SAME: {parameters}", *(f"NEXT:  {line}" for line in lines)]
    return "".join(f"; CHECK-{check}\n" for check in checks)


def _cases(rule: Rule, prover: Prover) -> Iterator[tuple[str, _Case]]:
    """The kinds of test that InstCombine's contributor guide asks for, each with its suffix."""
    general = example_of(rule, prover)
    if not general or (values := _constants(general, prover)) is None:
        return
    left, right, _ = case = safe_for_undef(_given(general, values))
    yield "", _Case(case)
    for number, turned in enumerate(islice(_commuted(left), _MOST_COMMUTED), 1):
        yield f"_commuted{number}", _Case(case._replace(before=turned))
    # A fold may not add instructions, counting those that another user keeps alive.
    shared = _shared_part(rule, left)
    old, new = (sum(bool(t.args) for t in postorder([root, *shared])) for root in (left, right))
    is_blocked = new > old or any(guard.name == "one-use" for guard in rule.guards)
    yield "_multi_use", _Case(case._replace(after=left) if is_blocked else case, shared)
    plain = (t for t in postorder([left])[::-1] if t.args and not t.flags and t.op != "select")
    if term := next((t for t in plain if OPERATORS[t.op].flags & _PROMISES), None):
        flagged = term.with_flags(OPERATORS[term.op].flags & _PROMISES)
        yield "_flags", _Case(case._replace(before=substitute([left], {term: flagged})[0]))
    vector = example_of(rule, prover, lanes=2)
    if vector and vector != general and (lanes := _constants(vector, prover)) is not None:
        yield from _vector_cases(safe_for_undef(_given(vector, lanes)), prover)
    found = False
    for flaw, misses in _near_misses(general, values, case):
        if flaw == "opcode" and found:
            break  # it says least about the fold, and often invites another
        wrong = [m for m in islice(misses, _MOST_NEAR_MISSES) if _is_wrong(m, prover)]
        if cases := [_Case(miss._replace(after=miss.before)) for miss in wrong]:
            found = True
            yield f"_negative_{flaw}", min(cases, key=_lost_to_other_folds)


def _vector_cases(case: Rewrite, prover: Prover) -> Iterator[tuple[str, _Case]]:
    yield "_vector", _Case(case)
    numbers = [t for t in postorder([case.before]) if t.splat is not None and t.type.lanes == 2]
    for number in [each for each in numbers if each.type.kind == "int"][:1]:
        first, other = number.detail[0], number.detail[0] + 1 & number.type.mask
        seconds: dict[str, ConstantLane] = {"_vector_poison": "poison", "_vector_non_splat": other}
        for suffix, lane in seconds.items():
            mixed = constant_lanes(number.type, [first, lane])
            changed = case._replace(before=substitute([case.before], {number: mixed})[0])
            folds = lane == "poison" and changed.holds(prover)
            yield suffix, _Case(changed if folds else changed._replace(after=changed.before))


def _lost_to_other_folds(case: _Case) -> bool:
    """A negative test that InstCombine changes anyway would not show a wrong match."""
    texts = (read(case.text("f")) for read in (normalize, instcombine))
    return len({form_of(Module(text).functions[0]) for text in texts}) > 1


def _is_symbol(term: Term) -> bool:
    """Whether it is a named constant, or a bound."""
    return term.op == "input" and not term.detail.name[0].islower()


def _constants(case: Rewrite, prover: Prover) -> dict[Term, Term] | None:
    """Values at which the rule applies, as ordinary as its guards allow."""
    left, _, facts = case
    symbols = list(filter(_is_symbol, inputs_of([left, *facts])))
    poison, kept, found = constant(left.type, "poison"), list(facts), None
    for wishes in ([], *([wish] for wish in _wishes(symbols))):
        verdict = Rewrite(left, poison, (*kept, *wishes)).verdict(prover)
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
    left, *others = case.with_terms(values).terms
    right, *facts = transform(others, _folded)
    left = left.with_args(transform(left.args, _folded))
    return Rewrite(left, right, tuple(fact for fact in facts if inputs_of([fact])))


def _commuted(left: Term) -> Iterator[Term]:
    """Constants stay on the right, where InstCombine puts them."""
    turning = [
        term
        for term in postorder([left])
        if term.args and (OPERATORS[term.op].commutative or term.op in F.PREDICATES)
        if term.args[0] is not term.args[1]
    ]
    for term in (t for t in turning if all(arg.op != "const" for arg in t.args)):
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
        return case._replace(before=substitute([left], {old: new})[0])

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
    is_poison = any("poison" in t.detail for t in postorder([miss.before]) if t.op == "const")
    return not is_poison and miss.verdict(prover).status == "refuted"
