"""Optimize one module."""

from __future__ import annotations

import re
from functools import cache

from eqsel.egraph.rulebook import load_rulebook
from eqsel.ir.module import Function, Module
from eqsel.ir.slicing import may_have_slices
from eqsel.options import Options
from eqsel.rewrite.branches import BranchChooser
from eqsel.rewrite.budget import why_too_large
from eqsel.rewrite.results import FunctionResult, ModuleResult
from eqsel.targets.model import CpuModel
from eqsel.targets.select import model_for


def optimize_module(module: Module, options: Options, print_loops: bool = False) -> ModuleResult:
    """Edit `module` in place. Its text still has to go through `reader.normalize` if it changed."""
    result = ModuleResult()
    module.codegen_level = options.codegen_level

    @cache
    def model_of_group(attributes: tuple[tuple[str, str], ...]) -> CpuModel:
        model, note = model_for(options.cpu, module.triple, dict(attributes))
        if note and note not in result.notes:
            result.notes.append(note)
        return model

    def model_of(function: Function) -> CpuModel:
        return model_of_group(tuple(module.attributes(function).items()))

    if options.cpu:
        model_of_group(())  # a bad name is an error even in an empty module
    for function in module.functions:
        skipped = why_skipped(module, function, options)
        result.functions.append(
            FunctionResult(function.name, model_of(function).name, skipped=skipped)
        )
    chooser = BranchChooser(module, options, model_of, result)
    chooser.to_selects()
    wanted = [
        index
        for index, function in enumerate(module.functions)
        if not result.functions[index].skipped and may_have_slices(function)
    ]
    if wanted and (rulebook := load_rulebook(options.rules)):
        result.notes += rulebook.notes
        from eqsel.rewrite.expressions import rewrite_expressions, work_for
        from eqsel.rewrite.tools import Tools

        works = {
            work_for(
                module,
                module.functions[i],
                result.functions[i],
                model_of(module.functions[i]),
                options,
            ): i
            for i in wanted
        }
        tools = Tools(rulebook, options, module.big_endian)
        for work, function in rewrite_expressions(module, list(works), tools).items():
            module.functions[works[work]] = function
    chooser.to_branches()
    if print_loops:
        result.loops = chooser.print_loops()
    return result


def why_skipped(module: Module, function: Function, options: Options) -> str:
    if options.function and not re.search(options.function, function.name.strip('"')):
        return "not matched by --function"
    marks = (name for name in ("optnone", "naked") if name in module.attributes(function))
    return next(marks, "") or why_too_large(function)
