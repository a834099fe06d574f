"""Derive a CPU's model: compile a probe for each form and type, and time it with llvm-mca.

A form's price is what its probe costs beyond the operations that compute its operands.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from eqsel.backend.measure import measure_terms
from eqsel.backend.schedule import CALL_LATENCY
from eqsel.backend.syntax import read_steps
from eqsel.backend.syntax.step import Step
from eqsel.ir.terms import Term, variable
from eqsel.ir.types import int_type
from eqsel.lab import calibrate_probes as probes
from eqsel.lab.calibrate_mca import instruction_table, pipeline_shape
from eqsel.targets.cost import FREE, Cost
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import Row, Signature, format_row

Probes = dict[str, dict[Signature, Term]]


def calibrate(outline: CpuModel, extra_code: Iterable[Sequence[str]] = ()) -> CpuModel:
    """Fill in a model that has only its name, triple and CPU."""
    constants = _build(probes.constant_forms())
    comparisons = _build(probes.comparison_forms())
    operations = _build(probes.operation_forms())
    tests = _terms(comparisons)
    terms = [*_terms(constants), *_terms(operations)]
    terms += [use(test) for test in tests for use in (_as_value, _as_condition)]
    measured = measure_terms([[term] for term in terms], outline)
    code = {term: found.assembly for term, found in zip(terms, measured, strict=True) if found}
    table = instruction_table(outline, [*code.values(), *extra_code])
    width, in_order = pipeline_shape(outline)
    model = replace(
        outline,
        issue_width=width,
        in_order=in_order,
        units=table.units,
        instructions=table.grouped(),
    )
    meter = _Meter(model, code, table.throughputs)
    fitter = _Fitter(replace(model, vector_bits=meter.vector_bits()), meter)
    fitter.fit_constants(constants)
    # Comparisons fuse with simple operations, and the other operations with comparisons.
    simple = {form: row for form, row in operations.items() if not _has_computed_operand(row)}
    fitter.fit_operations(simple)
    fitter.fit_comparisons(comparisons)
    fitter.fit_operations({form: row for form, row in operations.items() if form not in simple})
    rows = fitter.model.prices.rows
    return replace(fitter.model, operations={form: format_row(rows[form]) for form in sorted(rows)})


def _build(forms: Iterable[tuple[str, list[Signature]]]) -> Probes:
    built: Probes = {}
    for form, signatures in forms:
        for signature in signatures:
            with suppress(probes.NoSuchProbe):
                term = probes.ProbeBuilder().build(form, signature)
                built.setdefault(form, {})[signature] = term
    return built


def _terms(built: Probes) -> list[Term]:
    return [term for row in built.values() for term in row.values()]


def _has_computed_operand(row: dict[Signature, Term]) -> bool:
    return any(arg.args for term in row.values() for arg in term.args)


def _carrier(test: Term) -> Term:
    """An integer of the shape that the machine gives to the comparison's outcome."""
    compared = test.args[0].type
    bits = compared.bits if compared.lanes else 64
    return variable("%100", int_type(bits if bits > 1 else 128 // compared.lanes, compared.lanes))


def _as_value(test: Term) -> Term:
    return Term("sext", _carrier(test).type, (test,)) if test.type.lanes else test


def _as_condition(test: Term) -> Term:
    yes = _carrier(test)
    return Term("select", yes.type, (test, yes, variable("%101", yes.type)))


class _Meter:
    """The cost of each probe's code, without what only the calling convention needs."""

    def __init__(
        self, model: CpuModel, code: dict[Term, Sequence[str]], throughputs: dict[str, float]
    ) -> None:
        self._model, self._code, self._throughputs = model, code, throughputs

    def __contains__(self, probe: Term) -> bool:
        return probe in self._code

    def steps(self, probe: Term) -> list[Step]:
        steps = read_steps(self._code[probe], self._model.architecture)
        # The first `vsetvli` is shared with the code around a real use.
        setup = next((step for step in steps if "vtype" in step.writes), None)
        if setup:
            steps.remove(setup)
        return [
            step
            for index, step in enumerate(steps)
            if step.role != "return" and not _is_needless_copy(step, steps[index + 1 :])
        ]

    def cost(self, probe: Term) -> Cost:
        return self.cost_of(self.steps(probe))

    def cost_of(self, steps: Sequence[Step]) -> Cost:
        """Latency runs from the inputs, so work on constants alone adds none."""
        ready: dict[str, int | None] = {"vtype": None, "sp": None}
        longest = 0
        for step in steps:
            timing = self._model.timings[step.key]
            waits = [(name, timing.register_latency) for name in step.reads]
            waits += [(name, timing.latency) for name in step.address]
            ends = [time + wait for name, wait in waits if (time := ready.get(name, 0)) is not None]
            done = max(ends, default=None)
            ready.update(dict.fromkeys(step.writes, done))
            longest = max(longest, done or 0)
        calls = sum(step.role == "call" for step in steps)
        floor = 1 / self._model.issue_width
        throughput = sum(max(self._throughputs.get(step.key, 0), floor) for step in steps)
        return Cost(len(steps), longest + calls * CALL_LATENCY, throughput)

    def vector_bits(self) -> int:
        """The widest vector that one instruction adds."""
        widths = [128, 256, 512]
        sums = [probes.ProbeBuilder().build("add x x", (int_type(32, n // 32),)) for n in widths]
        measured = measure_terms([[term] for term in sums], self._model)
        self._code |= {
            term: code.assembly for term, code in zip(sums, measured, strict=True) if code
        }
        return max(
            (n for n, term in zip(widths, sums, strict=True) if self.cost(term).size == 1),
            default=0,
        )


def _is_needless_copy(step: Step, rest: Sequence[Step]) -> bool:
    """Whether one register could have held both: neither is read once the other has changed."""
    if step.role != "copy":
        return False
    source, target = step.reads[0], step.writes[0]
    pair, stale = {source: target, target: source}, set()
    for later in rest:
        if stale & {*later.reads, *later.address}:
            return False
        for name in pair.keys() & later.writes:
            stale = {pair[name]}
    return True


class _Fitter:
    def __init__(self, model: CpuModel, meter: _Meter) -> None:
        self.model, self._meter = model, meter
        self._rows = model.prices.rows

    def fit_constants(self, built: Probes) -> None:
        for form, terms in built.items():
            self._rows[form] = {types: self._meter.cost(term) for types, term in terms.items()}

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
                if not all(
                    use(t) in meter for use in (_as_value, _as_condition) for t in (test, anchor)
                ):
                    continue
                steps = meter.steps(_as_value(anchor))
                anchor_cost = meter.cost_of(steps if test.type.lanes else steps[:1])
                choosing = meter.cost(_as_condition(anchor)).beyond(anchor_cost)
                operands = self._operands_cost(test)
                value = meter.cost(_as_value(test)).beyond(operands)
                condition = meter.cost(_as_condition(test)).beyond(choosing).beyond(operands)
                tested[types] = Cost(*map(min, condition, value))
                valued[types] = value.beyond(tested[types])
            self._rows[form], self._rows[f"value.{form}"] = tested, valued

    def fit_operations(self, built: Probes) -> None:
        for form, terms in built.items():
            row = {
                types: self._meter.cost(term).beyond(self._operands_cost(term))
                for types, term in terms.items()
                if term in self._meter
            }
            if set(form.split()[1:]) == {"x"} or self._says_more(row, terms):
                self._rows[form] = row

    def _says_more(self, row: Row, terms: dict[Signature, Term]) -> bool:
        """Whether the more general forms would price any of these probes differently."""
        guesses = {types: self.model.prices.work_out(terms[types]) for types in row}
        return any(guesses[types][:2] != cost[:2] for types, cost in row.items())

    def _operands_cost(self, term: Term) -> Cost:
        total = FREE
        for arg in dict.fromkeys(term.args):
            if arg.args:
                cost = self._operands_cost(arg).plus(self.model.prices.work_out(arg))
                total = total.plus(cost)._replace(latency=max(total.latency, cost.latency))
        return total
