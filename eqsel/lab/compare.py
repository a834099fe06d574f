"""Optimize one module for several CPUs at once, and measure each choice on each of them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from eqsel.backend.baseline import instcombine
from eqsel.backend.judge import judge, sort_key
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.egraph.loader import Problem
from eqsel.egraph.rulebook import Rulebook
from eqsel.egraph.snapshot import Snapshot
from eqsel.errors import InputError
from eqsel.ir.flow.values import Values
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.variations import without_cpus
from eqsel.lab.laws.ir_text import form_of
from eqsel.options import Options
from eqsel.pipeline.driver import run_passes
from eqsel.pipeline.run import Run
from eqsel.rewrite.constant_time import gain_in_code
from eqsel.rewrite.expressions import work_for
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work
from eqsel.rules.catalog import RuleSet
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model


class FunctionBody:
    def __init__(self, module: Module, function: Function) -> None:
        self.function = function
        self._values = Values(module, function)
        self._roots = self._roots_of_blocks()
        self.key = form_of(function)

    def cost(self, model: CpuModel, objective: str) -> float:
        """Of the operations that eqsel models, with each block run once."""
        costs = (model.cost(roots, objective) for roots in self._roots)
        return round(sum(costs), 2)

    def _roots_of_blocks(self) -> list[list[Term]]:
        values = self._values
        terms: dict[str, dict[str, Term]] = defaultdict(dict)
        roots: dict[str, list[Term]] = defaultdict(list)
        for name, block in values.block_of.items():
            if operation := values.operation(name):
                known = terms[block]
                args = (known.get(each[1]) or leaf(each) for each in operation.operands)
                known[name] = operation.term(tuple(args))
                if any(
                    values.block_of.get(user.name) != block or not values.operation(user.name)
                    for user in values.users.get(name, ())
                ):
                    roots[block].append(known[name])
        return list(roots.values())


@dataclass
class PricedBody:
    """One body of a function on one CPU."""

    body: FunctionBody
    cost: float
    code: Measurement | None = None  # None where the back end cannot be used


@dataclass
class Column:
    """One function on one CPU."""

    work: Work
    input: PricedBody
    instcombine: PricedBody | None
    choices: dict[str, PricedBody]  # of each CPU of this architecture, this one included
    borrowed_from: str | None = None  # the CPU whose form it took in place of its own


@dataclass
class FunctionComparison:
    name: str
    columns: dict[str, Column]

    def chosen(self, cpu: str) -> PricedBody:
        return self.columns[cpu].choices[cpu]

    @property
    def differs(self) -> bool:
        return len({self.chosen(cpu).body.key for cpu in self.columns}) > 1

    def verdict(self, chooser: str, host: str) -> str | None:
        """How the form chosen for `chooser` does on `host`, against the host's own choice."""
        column = self.columns[host]
        own, other = column.choices[host].code, column.choices[chooser].code
        return judge(own, other, column.work.objective).outcome if own and other else None


@dataclass
class ModuleComparison:
    name: str
    functions: list[FunctionComparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None


def compare_module(
    text: str, name: str, cpus: Mapping[str, str], rules: RuleSet, options: Options
) -> ModuleComparison:
    """`text` is a verified module, and `cpus` has what `--cpu` would be for each column."""
    models = {cpu: load_model(spec) for cpu, spec in cpus.items()}
    module, comparison = Module(without_cpus(text), name), ModuleComparison(name)
    pattern = options.function or ""
    wanted = [i for i, f in enumerate(module.functions) if re.search(pattern, f.name.strip('"'))]
    if not wanted:
        return comparison
    tools, inputs = (
        _SharedTools(Rulebook.of(rules), options, module.big_endian),
        module.functions[:],
    )
    works: dict[Function, dict[str, Work]] = {inputs[index]: {} for index in wanted}
    chosen, notes = dict[Work, Function](), list[str]()
    for cpu, spec in cpus.items():
        run = Run(module, replace(options, cpu=spec))
        run.rulebook, run.tools = tools.rulebook, tools
        run_passes(run)
        notes += run.result.notes
        for index in wanted:
            body, result = module.functions[index], run.result.functions[index]
            work = work_for(module, body, result, models[cpu], options)
            works[inputs[index]][cpu], chosen[work] = work, body
        module.functions[:] = inputs
    comparison.notes += dict.fromkeys(notes)
    try:
        combined = Module(instcombine(module.text()), name)
    except InputError as error:
        combined = Module("", name)
        comparison.notes.append(error.cause)
    baselines = {function.name: function for function in combined.functions}
    is_open = options.backend_check and not options.profile
    lenders = _best_offers(module, works, chosen, models) if is_open else {}
    for function, row in works.items():
        baseline = baselines.get(function.name)
        sources = {cpu: row[lenders.get(work, cpu)] for cpu, work in row.items()}
        forms = {cpu: FunctionBody(module, chosen[work]) for cpu, work in sources.items()}
        peer = FunctionBody(combined, baseline) if baseline else None
        columns = _columns(row, FunctionBody(module, function), peer, forms)
        for column in columns.values():
            column.borrowed_from = lenders.get(column.work)
        comparison.functions.append(FunctionComparison(function.name, columns))
    for cpu, model in models.items():
        listed = [function.columns[cpu] for function in comparison.functions]
        _compile(module, [t for c in listed for t in (c.input, *c.choices.values())], model)
        _compile(combined, [c.instcombine for c in listed if c.instcombine], model)
    return comparison


class _SharedTools(Tools):
    """An e-graph does not depend on the CPU, so each is saturated once for all."""

    @cached_property
    def _snapshots(self) -> dict[Problem, Snapshot]:
        return {}

    def saturate(self, problems: Iterable[Problem]) -> dict[Problem, Snapshot]:
        wanted = dict.fromkeys(problems)
        self._snapshots.update(super().saturate(p for p in wanted if p not in self._snapshots))
        return {problem: self._snapshots[problem] for problem in wanted}


def _best_offers(
    module: Module,
    works: Mapping[Function, Mapping[str, Work]],
    chosen: Mapping[Work, Function],
    models: Mapping[str, CpuModel],
) -> dict[Work, str]:
    """Offer each CPU the others' winners, so that a form that it missed is not taken for a taste.

    It takes one that is better, or that is as good and suits more CPUs of its architecture. Code
    whose branches changed is not ranked by a pass through it.
    """
    rows = {
        function: row
        for function, every in works.items()
        for row in [{cpu: work for cpu, work in every.items() if _goes_by_length(work)}]
        if len({form_of(chosen[work]) for work in row.values()}) > 1
    }
    codes: dict[tuple[str, Function], Measurement | None] = {}
    for cpu, model in models.items():
        bodies = [b for f, row in rows.items() for b in (f, *map(chosen.__getitem__, row.values()))]
        measured = measure_variants(module, bodies, model)
        codes.update(((cpu, body), code) for body, code in zip(bodies, measured, strict=True))
    lenders = {}
    for function, row in rows.items():
        best: dict[str, list[str]] = {}  # for each CPU, those whose forms are best on it
        for cpu, work in row.items():
            before, own = codes[cpu, function], codes[cpu, chosen[work]]
            offers = {
                other: code
                for other in (cpu, *row)
                if before and own and (code := codes[cpu, chosen[row[other]]])
                if other == cpu or not gain_in_code(before, code)
            }
            leader = cpu
            for other in sorted(offers, key=lambda each: sort_key(offers[each], work.objective)):
                if judge(offers[leader], offers[other], work.objective).wins:
                    leader = other
            best[cpu] = [leader] + [
                other
                for other, code in offers.items()
                if models[other].architecture == work.model.architecture
                if judge(offers[leader], code, work.objective).outcome == "same"
                if judge(code, offers[leader], work.objective).outcome == "same"
            ]
        keys = {cpu: form_of(chosen[work]) for cpu, work in row.items()}
        votes = Counter(key for offers in best.values() for key in {keys[each] for each in offers})
        for cpu, work in row.items():
            lender = max(best[cpu], key=lambda each: (votes[keys[each]], -list(row).index(each)))
            if keys[lender] != keys[cpu]:
                lenders[work] = lender
    return lenders


def _goes_by_length(work: Work) -> bool:
    is_converted = any(site["changed"] for site in work.result.sites)
    return not (is_converted or work.model.is_canonical)


def _columns(
    row: Mapping[str, Work],
    original: FunctionBody,
    baseline: FunctionBody | None,
    chosen: Mapping[str, FunctionBody],
) -> dict[str, Column]:
    def priced(form: FunctionBody, work: Work) -> PricedBody:
        return PricedBody(form, form.cost(work.model, work.objective))

    return {
        cpu: Column(
            work,
            priced(original, work),
            priced(baseline, work) if baseline else None,
            {
                chooser: priced(chosen[chooser], work)
                for chooser, other in row.items()
                if other.model.architecture == work.model.architecture
            },
        )
        for cpu, work in row.items()
    }


def _compile(module: Module, bodies: Sequence[PricedBody], model: CpuModel) -> None:
    measured = measure_variants(module, [priced.body.function for priced in bodies], model)
    for priced, code in zip(bodies, measured, strict=True):
        priced.code = code
