"""Prove that one loop-free function may replace another."""

from __future__ import annotations

from dataclasses import replace

from eqsel.ir.terms import Term, constant, variable
from eqsel.ir.text.headers import parse_header
from eqsel.ir.text.module import Function, Module
from eqsel.verify.attributes import PASSING
from eqsel.verify.flatten import can_flatten, flatten, loop_free_order, modelled_type
from eqsel.verify.programs import Claim, undef_sensitive_inputs
from eqsel.verify.prover import Prover
from eqsel.verify.traces.functions import verify_by_traces
from eqsel.verify.verdict import Undecided, Verdict


def verify_functions(
    before_module: Module,
    before: Function,
    after_module: Module,
    after: Function,
    *,
    effort: float = 4,
    partly_undef: bool = True,
    prover: Prover | None = None,
) -> Verdict:
    """Whether `after` refines `before`. A counterexample gives each of `before`'s parameters.

    Without `partly_undef` it is enough that it does when each lane of each argument is a value,
    poison or wholly undef; the verdict's reason then says if nothing more was shown.
    """
    try:
        layouts = {(each.data_layout, each.big_endian) for each in (before_module, after_module)}
        if len(layouts) > 1:
            raise Undecided("the data layouts differ")
        if _interface(before) != _interface(after):
            raise Undecided("the signatures differ")
        if not prover or prover.big_endian != before_module.big_endian:
            prover = Prover(before_module.big_endian)
        if not (can_flatten(before, "source") and can_flatten(after, "target")):
            loop_free_order(before)
            loop_free_order(after)
            return verify_by_traces(prover, before_module, before, after_module, after, effort)
        inputs = [
            variable(each.name, modelled_type(each.type), each.has("noundef"))
            for each in before.parameters
        ]
        source = flatten(before_module, before, inputs, "source")
        claim = Claim(source, flatten(after_module, after, inputs, "target"))
    except Undecided as limit:
        return Verdict("undecided", str(limit))
    verdict = prover.decide(claim, effort=effort)
    if verdict.proved and (undef := undef_sensitive_inputs(claim)):
        verdict = _with_undef(prover, claim, undef, effort, partly_undef)
    if verdict.results[0] is None:
        return verdict
    found = verdict.counterexample
    return replace(verdict, counterexample={t: found.get(t, constant(t.type, 0)) for t in inputs})


def _with_undef(
    prover: Prover, claim: Claim, undef: list[Term], effort: float, partly_undef: bool
) -> Verdict:
    partly = prover.decide(claim, undef, effort=effort / 2)
    if partly.proved:
        return partly
    wholly = partly if partly_undef else prover.decide(claim, undef, partly=False, effort=effort)
    if wholly.proved:
        return Verdict("proved", "arguments that are only partly undef are not covered")
    return replace(wholly, undef_inputs=tuple(undef))


def _interface(function: Function) -> list[object]:
    head = parse_header(function.header)
    if head.extras:
        raise Undecided(f"a function with `{head.extras[0]}` is not modelled")
    values = [
        (head.result, head.attributes),
        *((p.type, p.attributes) for p in function.parameters),
    ]
    passed = [(type, [a for a in attributes if a.name in PASSING]) for type, attributes in values]
    return [head.convention, head.is_variadic, *passed]
