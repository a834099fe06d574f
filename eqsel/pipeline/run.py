"""One module on its way through the passes."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from eqsel.egraph.rulebook import Rulebook, load_rulebook
from eqsel.ir.slicing import may_have_slices
from eqsel.ir.text.module import Function, Module
from eqsel.options import Options
from eqsel.profile.heat import Heat, heat_of, is_worth_a_search, least_hot_runs, may_be_hot
from eqsel.rewrite.budget import why_too_large
from eqsel.rewrite.results import FunctionResult, ModuleResult
from eqsel.targets.model import CpuModel
from eqsel.targets.select import model_for

if TYPE_CHECKING:
    from eqsel.profile.counts import FunctionCounts
    from eqsel.rewrite.regions.function import Converted
    from eqsel.rewrite.tools import Store, Tools


class Run:
    """What is known of each function is kept by its index in the module."""

    def __init__(self, module: Module, options: Options, store: Store | None = None) -> None:
        self.store = store
        self.module, self.options, self.result = module, options, ModuleResult()
        module.codegen_level = options.codegen_level
        self._models: dict[str, CpuModel] = {}
        self._originals = list(module.functions)
        self.counts: dict[int, FunctionCounts] = {}
        self.total_branches = 0  # that the profiled program ran
        self.converted: dict[int, Converted] = {}
        if options.cpu:
            model_for(options.cpu, module.triple, {})  # a bad name is an error in an empty module
        for function in module.functions:
            name, skipped = self.model_of(function).name, why_skipped(module, function, options)
            self.result.functions.append(FunctionResult(function.name, name, skipped=skipped))

    def model_of(self, function: Function) -> CpuModel:
        if (group := function.attribute_group) not in self._models:
            attributes = self.module.attributes(function)
            self._models[group], note = model_for(self.options.cpu, self.module.triple, attributes)
            if note and note not in self.result.notes:
                self.result.notes.append(note)
        return self._models[group]

    def open_functions(self) -> list[tuple[int, Function]]:
        functions = enumerate(self.module.functions)
        return [
            (index, each) for index, each in functions if not self.result.functions[index].skipped
        ]

    def last_proved(self, index: int) -> Function:
        """The function as it was read, or as its regions left it, whose proof is made at once."""
        converted = self.converted.get(index)
        return (converted and converted.function) or self._originals[index]

    def take_back_expressions(self, index: int) -> None:
        from eqsel.rewrite.work import count_instructions

        function = self.module.functions[index] = self.last_proved(index)
        result, converted = self.result.functions[index], self.converted.get(index)
        del result.rewrites[sum(each.changed for each in converted.decisions) if converted else 0 :]
        result.changed, result.machine_before, result.machine_after = bool(converted), None, None
        result.ir_after = count_instructions(function) if converted else 0
        result.ir_before *= result.changed

    def worth_slicing(self) -> dict[int, Heat | None]:
        """The hot functions, and with None those that may have slices but have no full counts."""
        least = least_hot_runs(self.total_branches, self.options.effort)
        found: dict[int, Heat | None] = {}
        for index, function in self.open_functions():
            if not (counts := self.counts.get(index)) or not counts.complete:
                if may_have_slices(function):
                    found[index] = None
            elif not counts.is_plain and may_be_hot(counts, least):
                heat = heat_of(self.module, self._originals[index], function, counts, least)
                if heat.hot_blocks and (
                    index in self.converted
                    or is_worth_a_search(function, heat, self.total_branches, self.options.effort)
                ):
                    found[index] = heat
        return found

    @cached_property
    def rulebook(self) -> Rulebook:
        rulebook = load_rulebook(self.options.rules)
        self.result.notes += rulebook.notes
        return rulebook

    @cached_property
    def tools(self) -> Tools:
        from eqsel.rewrite.tools import Tools

        tools = Tools(self.rulebook, self.options, self.module.big_endian)
        tools.store = self.store
        return tools

    @property
    def room(self) -> int | None:
        """How many more rewrites `--rewrite-limit` allows."""
        made = sum(len(function.rewrites) for function in self.result.functions)
        return self.options.rewrite_limit and max(0, self.options.rewrite_limit - made)


def why_skipped(module: Module, function: Function, options: Options) -> str:
    if options.function and not re.search(options.function, function.name.strip('"')):
        return "not matched by --function"
    marks = (name for name in ("optnone", "naked") if name in module.attributes(function))
    return next(marks, "") or why_too_large(function)
