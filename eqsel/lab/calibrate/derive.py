"""Derive a CPU's model: compile a probe for each form and type, and time it with llvm-mca.

A form's price is what its probe costs beyond the operations that compute its operands.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from eqsel.backend.measure import measure_terms
from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, postorder, variable
from eqsel.ir.types import int_type
from eqsel.lab.calibrate import forms, probes
from eqsel.lab.calibrate.coverage import with_relatives
from eqsel.lab.calibrate.cpus import TRIPLES, describe_cpu
from eqsel.lab.calibrate.mca import instruction_table
from eqsel.lab.calibrate.meter import Meter
from eqsel.targets.cost import FREE, Cost
from eqsel.targets.forms import operand_words
from eqsel.targets.model import CpuModel
from eqsel.targets.program import ready_times
from eqsel.targets.rows import Row, Signature, format_row

Probes = dict[str, dict[Signature, Term]]


def calibrate(cpu: str, architecture: str, name: str = "") -> CpuModel:
    """`cpu` is LLVM's name for it, and `name` the model's where that differs."""
    outline = describe_cpu(CpuModel(name or cpu, TRIPLES[architecture], cpu))
    constants = _build(forms.constant_forms())
    comparisons = _build(forms.comparison_forms())
    operations = _build(forms.operation_forms())
    terms = [*_terms(constants), *_terms(operations), *_vector_sums().values()]
    terms += [use for test in _terms(comparisons) for use in _uses(test)]
    overwriting = _build(forms.overwriting_forms())
    terms += [use for term in _terms(overwriting) for use in (term, _keeping_operands(term))]
    terms += [_widened(term) for term in terms if _is_mask_logic(term)]
    measured = measure_terms([[term] for term in terms], outline)
    code = {term: found.assembly for term, found in zip(terms, measured, strict=True) if found}
    table = instruction_table(outline, with_relatives(code.values(), outline))
    model = replace(outline, units=table.units, instructions=table.grouped())
    meter = Meter(model, code, table.throughputs)
    # The widest vector that one instruction adds.
    widths = [bits for bits, term in _vector_sums().items() if meter.cost(term).size == 1]
    fitter = _Fitter(replace(model, vector_bits=max(widths, default=0)), meter)
    fitter.fit_constants(constants)
    # Each form needs the prices of its operands first, and comparisons and selects nest both ways.
    fitter.fit_operations(_on_plain_operands(operations))
    fitter.fit_comparisons(_on_plain_operands(comparisons))
    fitter.fit_operations({"select icmp x x": operations["select icmp x x"]})
    fitter.fit_comparisons(comparisons)
    # Twice, because a form that seemed to say nothing new may be overruled by a later, vaguer one.
    for _ in range(2):
        fitter.fit_operations(operations)
    fitter.fit_copies(overwriting)
    rows = fitter.model.prices.rows
    texts = {form: format_row(rows[form]) for form in sorted(rows) if rows[form]}
    return replace(fitter.model, operations=texts)


def _vector_sums() -> dict[int, Term]:
    types = {bits: int_type(32, bits // 32) for bits in (128, 256, 512)}
    return {bits: probes.ProbeBuilder().build("add x x", (type,)) for bits, type in types.items()}


def _build(wanted: Iterable[tuple[str, list[Signature]]]) -> Probes:
    built: Probes = {}
    for form, signatures in wanted:
        for signature in signatures:
            with suppress(probes.NoSuchProbe):
                term = probes.ProbeBuilder().build(form, signature)
                built.setdefault(form, {})[signature] = term
    return built


def _terms(built: Probes) -> list[Term]:
    return [term for row in built.values() for term in row.values()]


def _on_plain_operands(built: Probes) -> Probes:
    return {
        form: row
        for form, row in built.items()
        if not any(arg.args for term in row.values() for arg in term.args)
    }


def _carrier(test: Term) -> Term:
    """An integer of the shape that the machine gives to the comparison's outcome."""
    compared = test.args[0].type
    bits = compared.bits if compared.lanes else 64
    return variable("%100", int_type(bits if bits > 1 else 128 // compared.lanes, compared.lanes))


def _is_mask_logic(term: Term) -> bool:
    """Returning its result may take a narrowing that a real user would not need."""
    return (
        term.type.lanes > 0
        and term.type.bits == 1
        and operand_words(term)[:1] in (("icmps",), ("fcmps",))
    )


def _widened(mask: Term) -> Term:
    return Term("sext", int_type(128 // mask.type.lanes, mask.type.lanes), (mask,))


def _keeping_operands(term: Term) -> Term:
    """`term`, followed by a use of each operand that it might otherwise have overwritten."""
    type = term.args[-1].type
    result = term if term.type is type else Term("sext", type, (term,))
    # Operations that the back end can neither merge nor reorder.
    ops = ("xor", "add") if term.op in ("add", "sub") else ("add", "xor")
    for op, operand in zip(ops, [arg for arg in term.args if arg.op == "input"], strict=False):
        result = apply("fdiv" if type.kind == "float" else op, result, operand)
    return result


def _uses(test: Term) -> tuple[Term, Term, Term]:
    """The comparison as a result, widened to a mask, and as a select's condition."""
    yes = _carrier(test)
    select = Term("select", yes.type, (test, yes, variable("%101", yes.type)))
    return test, Term("sext", yes.type, (test,)), select


class _Fitter:
    def __init__(self, model: CpuModel, meter: Meter) -> None:
        self.model, self._meter = model, meter
        self._add = model.prices.add

    def fit_constants(self, built: Probes) -> None:
        for form, terms in built.items():
            row = {
                types: self._meter.cost(term)._replace(latency=self._meter.constant_latency(term))
                for types, term in terms.items()
            }
            self._add(form, row)

    def fit_comparisons(self, built: Probes) -> None:
        """Split each comparison into what a select needs of it, and the rest of making a value.

        The one thing assumed is that a signed comparison of two registers is the first
        instruction of its scalar code, and all of its vector code.
        """
        meter = self._meter
        for form, terms in built.items():
            tested, valued = Row(), Row()
            for types, test in terms.items():
                anchor = probes.ProbeBuilder().build("icmp.sgt x x", (_carrier(test).type,))
                if not all(use in meter for use in (*_uses(test), *_uses(anchor))):
                    continue
                first = meter.cost_of(meter.steps(anchor)[:1])
                choosing = self._as_condition(anchor).beyond(
                    self._as_value(anchor) if test.type.lanes else first
                )
                operands = self._operands_cost(test)
                value = self._as_value(test).beyond(operands)
                condition = self._as_condition(test).beyond(choosing).beyond(operands)
                tested[types] = Cost(*map(min, condition, value))
                valued[types] = value.beyond(tested[types])
            self._add(form, tested)
            self._add(f"value.{form}", valued)

    def _as_condition(self, test: Term) -> Cost:
        """Which arm is which can cost a move, but only because of the calling convention."""
        inverse = Term(test.op, test.type, test.args, 0, F.inverse(test.op, test.detail))
        either = (test,) if test.type.lanes else (test, inverse)
        return min(self._meter.cost(use) for t in either if (use := _uses(t)[2]) in self._meter)

    def _as_value(self, test: Term) -> Cost:
        """Vector masks are as wide as the operands on some CPUs, and single bits on others."""
        return min(map(self._meter.cost, _uses(test)[:2]))

    def fit_operations(self, built: Probes) -> None:
        for form, terms in built.items():
            row = {
                types: self._own_cost(term) for types, term in terms.items() if term in self._meter
            }
            if set(form.split()[1:]) == {"x"} or self._says_more(row, terms):
                self._add(form, row)

    def fit_copies(self, built: Probes) -> None:
        for terms in built.values():
            row = Row()
            for types, term in terms.items():
                extra = self._meter.copies(_keeping_operands(term))[len(self._meter.copies(term)) :]
                row[types] = self._meter.cost_of(extra[:1])
            if any(cost.size for cost in row.values()):
                self._add(f"copy.{term.op} x {'c' if term.args[-1].op == 'const' else 'x'}", row)

    def _own_cost(self, term: Term) -> Cost:
        shown = (term, _widened(term)) if _is_mask_logic(term) else (term,)
        cost = min(map(self._meter.cost, shown)).beyond(self._operands_cost(term))
        # A slow operand can hide the time that the others take to get through.
        least = self._meter.last_latency(term) if cost.size else 0
        return cost._replace(latency=max(cost.latency, least))

    def _says_more(self, row: Row, terms: dict[Signature, Term]) -> bool:
        """Whether the more general forms would price any of these probes differently."""
        guesses = {types: self.model.prices.price(terms[types]) for types in row}
        return any(guesses[types][:2] != cost[:2] for types, cost in row.items())

    def _operands_cost(self, term: Term) -> Cost:
        total = FREE
        for arg in dict.fromkeys(term.args):
            if arg.args:
                total = total.plus(self._operands_cost(arg).plus(self.model.price(arg)))
        delays = {each: self.model.price(each).latency for each in postorder(term.args)}
        return total._replace(latency=max(ready_times(delays).values(), default=0))
