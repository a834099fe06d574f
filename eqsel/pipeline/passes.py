"""The passes. Each imports its engine only once it has work, since start-up is most of a run."""

from __future__ import annotations

from eqsel.ir.text.weights import has_hints
from eqsel.pipeline.run import Run
from eqsel.rewrite.work import optimizes_for_size

_MOST_NAMES_SHOWN = 5


def attach_profile(run: Run) -> None:
    """Find each function's counts. It comes first: a profile describes the untouched function."""
    if not run.options.profile:
        return
    from eqsel.profile.identity import fingerprint, profile_name
    from eqsel.profile.reader import read_profile

    profile, stale = read_profile(run.options.profile), {}
    run.total_branches = profile.total_branches
    for index, function in enumerate(run.module.functions):
        result = run.result.functions[index]
        result.profile_name = profile_name(run.module, function)
        result.fingerprint = f"{fingerprint(function):016x}"
        if counts := profile.counts_of(run.module, function):
            run.counts[index] = counts
        elif profile.is_stale(run.module, function):
            from eqsel.profile.carrying import carry

            carried = stale[f"@{function.name}"] = carry(profile, run.module, function)
            result.stale = True
            if carried.counts:
                run.counts[index] = carried.counts
                result.trained = {
                    "fingerprint": f"{carried.fingerprint:016x}",
                    "fit": round(carried.fitting / carried.hot, 4),
                    "places": {str(old): new for old, new in sorted(carried.heirs.items())},
                }
    if stale:
        more = len(stale) - _MOST_NAMES_SHOWN
        names = ", ".join([*stale][:_MOST_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
        fitting = sum(each.fitting for each in stale.values())
        percent = 100 * fitting // max(1, sum(each.hot for each in stale.values()))
        cause = "the code has changed since it was instrumented"
        run.result.notes.append(
            f"{profile.name} is stale for {names}: {cause}, and {percent}% of its hot counts fit"
            if fitting
            else f"{profile.name} is stale, and not used, for {names}: {cause}"
        )
    elif not run.counts and run.module.functions and profile.names_every_function:
        run.result.notes.append(f"this module was not in the program that wrote {profile.name}")


def convert_regions(run: Run) -> None:
    """Choose between branch and select, wherever there is evidence of how a condition behaves."""
    module, options = run.module, run.options
    for index, function in run.open_functions():
        counts, model = run.counts.get(index), run.model_of(function)
        is_assumed = options.mispredict_rate is not None or has_hints(function)
        has_evidence = counts.at if counts and counts.complete else counts or is_assumed
        if not has_evidence or model.is_canonical or (options.keep_cfg and not counts):
            continue
        from eqsel.ir.regions.secrets import has_value_barrier
        from eqsel.rewrite.regions.converter import Policy
        from eqsel.rewrite.regions.function import convert_function, is_editable, record

        if not run.rulebook.conversions or not is_editable(module, function):
            continue
        may_branch = not options.keep_cfg and not optimizes_for_size(module, function, options)
        policy = Policy(
            *(model, run.rulebook.conversions, counts, run.total_branches),
            *(options.mispredict_rate, options.keep_cfg, may_branch, options.branch_on_masks),
            *(has_value_barrier(module, function), lambda: run.tools),
        )
        converted = convert_function(module, function, policy, options.backend_check, run.room)
        run.result.notes += record(module, function, converted, run.result.functions[index])
        if converted.function:
            module.functions[index], run.converted[index] = converted.function, converted


def rewrite_slices(run: Run) -> None:
    """Replace the expressions around each choice with cheaper ones."""
    module, options = run.module, run.options
    wanted = run.worth_slicing()
    if not wanted or not (run.rulebook.rules or run.rulebook.mechanisms):
        return
    from eqsel.rewrite.expressions import locate, rewrite_expressions, work_for

    works = {}
    for index, heat in wanted.items():
        function, result = module.functions[index], run.result.functions[index]
        works[work_for(module, function, result, run.model_of(function), options, heat)] = index
    for work, function in rewrite_expressions(module, list(works), run.tools).items():
        locate(work.result.rewrites, module, [module.functions[works[work]], function])
        module.functions[works[work]] = function


def confirm_choices(run: Run) -> None:
    """Take back the expression rewrites of a function if they let the back end undo a branch."""
    for index, converted in run.converted.items():
        function = run.module.functions[index]
        made = [each for each in converted.decisions if each.changed]
        if function is converted.function or not any(d.held and d.wants_branch for d in made):
            continue
        from eqsel.backend.tracing import jumps_of

        jumps = jumps_of(run.module, function, run.model_of(function))
        if jumps is None or jumps.total() != converted.jumps:
            run.take_back_expressions(index)


def prove_functions(run: Run) -> None:
    """Prove what is about to be written against what was read, or else keep that."""
    for index, function in enumerate(run.module.functions):
        if function is not (proved := run.last_proved(index)):
            from eqsel.verify.edits.proof import prove_edits

            if not prove_edits(run.tools.prover, run.module, proved, function).proved:
                run.result.functions[index].unproved += 1
                run.take_back_expressions(index)


def print_loops(run: Run) -> None:
    from eqsel.ir.flow.values import Values
    from eqsel.lower.cfg.print import LoopPrinter

    printer = LoopPrinter(run.module)
    for index, function in enumerate(run.module.functions):
        flow = run.converted[index].flow if index in run.converted else None
        run.result.loops += printer.describe(function, flow or Values(run.module, function))
