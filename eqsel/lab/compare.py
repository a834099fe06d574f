"""Optimize one module for several CPUs at once, and measure each choice on each of them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from eqsel.backend.baseline import instcombine
from eqsel.backend.judge import judge
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.egraph.rulebook import Rulebook
from eqsel.errors import InputError
from eqsel.ir.flow.values import Values
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.variations import without_cpus
from eqsel.lab.laws.ir_text import form_of
from eqsel.options import Options
from eqsel.pipeline import passes
from eqsel.pipeline.run import Run
from eqsel.rewrite.expressions import rewrite_expressions, work_for
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work
from eqsel.rules.catalog import RuleSet
from eqsel.targets.model import CpuModel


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
    text: str, name: str, models: Mapping[str, CpuModel], rules: RuleSet, options: Options
) -> ModuleComparison:
    """`text` is a verified module, and `models` holds each CPU under the user's name for it."""
    module, comparison = Module(without_cpus(text), name), ModuleComparison(name)
    pattern = options.function or ""
    wanted = [i for i, f in enumerate(module.functions) if re.search(pattern, f.name.strip('"'))]
    if not wanted:
        return comparison
    runs = {cpu: Run(module, replace(options, cpu=cpu)) for cpu in models}
    for run in runs.values():
        passes.attach_profile(run)
    comparison.notes += dict.fromkeys(note for run in runs.values() for note in run.result.notes)
    works, chosen = _optimize(module, wanted, runs, Rulebook.of(rules), options)
    try:
        combined = Module(instcombine(module.text()), name)
    except InputError as error:
        combined = Module("", name)
        comparison.notes.append(error.cause)
    baselines = {function.name: function for function in combined.functions}
    for function, row in works.items():
        baseline = baselines.get(function.name)
        forms = {cpu: FunctionBody(module, chosen[work]) for cpu, work in row.items()}
        peer = FunctionBody(combined, baseline) if baseline else None
        columns = _columns(row, FunctionBody(module, function), peer, forms)
        comparison.functions.append(FunctionComparison(function.name, columns))
    for cpu, model in models.items():
        listed = [function.columns[cpu] for function in comparison.functions]
        _compile(module, [t for c in listed for t in (c.input, *c.choices.values())], model)
        _compile(combined, [c.instcombine for c in listed if c.instcombine], model)
    return comparison


def _optimize(
    module: Module,
    wanted: Sequence[int],
    runs: Mapping[str, Run],
    rulebook: Rulebook,
    options: Options,
) -> tuple[dict[Function, dict[str, Work]], dict[Work, Function]]:
    """The passes of `eqsel opt` for each CPU, but with the slices of all in one e-graph."""
    inputs = list(module.functions)
    works: dict[Function, dict[str, Work]] = {inputs[index]: {} for index in wanted}
    sliced: set[Work] = set()
    for cpu, run in runs.items():
        run.rulebook = rulebook
        passes.convert_regions(run)
        heats = run.worth_slicing()
        for index in wanted:
            body, result = module.functions[index], run.result.functions[index]
            work = work_for(module, body, result, run.model_of(body), options, heats.get(index))
            works[inputs[index]][cpu] = work
            sliced.update([work] if index in heats else ())
        module.functions[:] = inputs
    every = [work for row in works.values() for work in row.values()]
    chosen = {work: work.function for work in every}
    tools = Tools(rulebook, options, module.big_endian)
    chosen |= rewrite_expressions(module, [work for work in every if work in sliced], tools)
    for cpu, run in runs.items():
        own = {index: works[inputs[index]][cpu] for index in wanted}
        for index, work in own.items():
            module.functions[index] = chosen[work]
        passes.confirm_choices(run)
        chosen |= {work: module.functions[index] for index, work in own.items()}
        module.functions[:] = inputs
    return works, chosen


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
