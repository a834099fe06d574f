"""Derive a CPU's model: compile a probe for each form and type, and time it with llvm-mca.

A form's price is what its probe costs beyond the operations that compute its operands.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from eqsel.backend.measure import measure_terms
from eqsel.backend.schedule import CALL_LATENCY
from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import Step
from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, postorder, variable
from eqsel.ir.types import int_type
from eqsel.lab.calibrate import probe_list, probes
from eqsel.lab.calibrate.coverage import with_relatives
from eqsel.lab.calibrate.cpus import TRIPLES, describe_cpu
from eqsel.lab.calibrate.mca import instruction_table
from eqsel.targets.model import CpuModel
from eqsel.targets.program import ready_times
from eqsel.targets.rows import FREE, Cost, Row, Signature, format_row
from eqsel.targets.words import operand_words


class Meter:
    """The cost of a probe's machine code, without what only the calling convention needs."""

    def __init__(
        self, model: CpuModel, code: Mapping[Term, Sequence[str]], throughputs: Mapping[str, float]
    ) -> None:
        self._model, self._code, self._throughputs = model, code, throughputs

    def __contains__(self, probe: Term) -> bool:
        return probe in self._code

    def steps(self, probe: Term) -> list[Step]:
        steps = read_steps(self._code[probe], self._model.architecture)
        # The first `vsetvli` is shared with the code around a real use.
        if setup := next((step for step in steps if "vtype" in step.writes), None):
            steps.remove(setup)
        steps = [step for step in steps if step.role != "return"]
        if probe.op == "zext" and len(steps) == 1:
            return steps  # a copy here is what clears the upper bits
        return [step for index, step in enumerate(steps) if not _is_needless_copy(steps, index)]

    def copies(self, probe: Term) -> list[Step]:
        return [step for step in self.steps(probe) if step.role == "copy"]

    def cost(self, probe: Term) -> Cost:
        return self.cost_of(self.steps(probe))

    def last_latency(self, probe: Term) -> int:
        return max(
            (self._model.timings[step.key].register_latency for step in self.steps(probe)[-1:]),
            default=0,
        )

    def constant_latency(self, constant: Term) -> int:
        return sum(self._model.timings[step.key].latency for step in self.steps(constant))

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


def _is_needless_copy(steps: Sequence[Step], index: int) -> bool:
    """Whether one register could have held both: neither is read once the other has changed."""
    step = steps[index]
    if step.role != "copy" or (index and steps[index - 1].role == "branch"):
        return False
    source, target = step.reads[0], step.writes[0]
    other, stale = {source: target, target: source}, ""
    for later in steps[index + 1 :]:
        if stale in later.reads or stale in later.address:
            return False
        stale = next((other[name] for name in later.writes if name in other), stale)
    return True


Probes = dict[str, dict[Signature, Term]]


def calibrate(cpu: str, architecture: str, name: str = "") -> CpuModel:
    """`cpu` is LLVM's name for it, and `name` the model's where that differs."""
    outline = describe_cpu(CpuModel(name or cpu, TRIPLES[architecture], cpu))
    constants = _build(probe_list.constant_forms())
    comparisons = _build(probe_list.comparison_forms())
    operations = _build(probe_list.operation_forms())
    terms = [*_terms(constants), *_terms(operations), *_vector_sums().values()]
    terms += [use for test in _terms(comparisons) for use in _uses(test)]
    overwriting = _build(probe_list.overwriting_forms())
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
