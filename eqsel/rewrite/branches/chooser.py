"""The pass over one module: it runs once before the rewrites, and once after them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from eqsel.ir.module import Function, Module
from eqsel.ir.terms import Term
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.flow import Flow
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.lower.cfg.sites import BranchSite, Site, branch_site
from eqsel.options import Options
from eqsel.profile.reader import Profile, read_profile
from eqsel.rewrite.branches.decide import Decision
from eqsel.rewrite.branches.evidence import Evidence, Record
from eqsel.rewrite.branches.probes import is_editable
from eqsel.rewrite.branches.report import describe, form_name
from eqsel.rewrite.branches.settle import carry_out, find_forces, unchecked_force
from eqsel.rewrite.branches.survey import Survey
from eqsel.rewrite.results import ModuleResult, Rewrite
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover

_MOST_NAMES_SHOWN = 5


class BranchChooser:
    """Build it on the untouched module, which is the one that a profile describes."""

    def __init__(
        self,
        module: Module,
        options: Options,
        model_of: Callable[[Function], CpuModel],
        result: ModuleResult,
    ) -> None:
        self._module, self._options, self._model_of = module, options, model_of
        self._result = result
        self._evidence = [Evidence() for _ in module.functions]
        self._flows: dict[int, Flow] = {}  # as the edits left them
        self._is_early = True
        if options.profile:
            self._take_profile(read_profile(options.profile))

    def to_selects(self) -> None:
        """Flatten branches, so that the rules see their selects.

        Selects that hold up a loop become branches now too: the rules look at one expression at a
        time, and might turn them into arithmetic that is just as slow.
        """
        if self._options.keep_cfg:
            return
        for index, survey in self._surveys():
            tried: set[str] = set()
            # Flattening a branch can make a triangle of the one around it.
            while survey.may_flatten(self._module.functions[index]):
                body = Body(self._module, self._module.functions[index])
                decisions = survey.branches(body)
                flatten = [d for d in decisions if d.changes_cfg and d.site.name not in tried]
                tried.update(decision.site.name for decision in flatten)
                if not flatten or not self._settle(index, body, flatten):
                    break
            if survey.may_cut_chains(self._module.functions[index]):
                body = Body(self._module, self._module.functions[index])
                if decisions := survey.chains(body):
                    self._settle(index, body, decisions)

    def to_branches(self) -> None:
        """Make the remaining branches, and hold every choice against the back end."""
        self._is_early = False
        if self._options.keep_cfg and not self._options.profile:
            return
        for index, survey in self._surveys():
            function = self._module.functions[index]
            if self._options.keep_cfg and not survey.evidence.records:
                continue
            if survey.may_unflatten(function):
                body = Body(self._module, function)
                if decisions := survey.everything(body):
                    self._settle(index, body, decisions)

    def print_loops(self) -> str:
        """The loop forest of each function, which is also put in the result."""
        printer = LoopPrinter(self._module)
        self._result.loops = "".join(
            printer.describe(function, self._flows.get(index) or Flow(function))
            for index, function in enumerate(self._module.functions)
        )
        return self._result.loops

    def _surveys(self) -> Iterator[tuple[int, Survey]]:
        options = self._options
        for index, function in enumerate(self._module.functions):
            if self._result.functions[index].skipped:
                continue
            attributes = self._module.attributes(function)
            if (model := self._model_of(function)).is_canonical:
                continue
            is_small = options.objective == "size" or {"optsize", "minsize"} & attributes.keys()
            may_branch = not is_small and not options.keep_cfg
            yield index, Survey(self._evidence[index], model, options.mispredict_rate, may_branch)

    def _take_profile(self, profile: Profile) -> None:
        stale, used = [], False
        for function, evidence in zip(self._module.functions, self._evidence, strict=True):
            if counts := profile.counts_of(self._module, function):
                evidence.add_profile(Body(self._module, function), counts)
                used = True
            elif profile.is_stale(self._module, function):
                stale.append(f"@{function.name}")
        if stale:
            more = len(stale) - _MOST_NAMES_SHOWN
            names = ", ".join(stale[:_MOST_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
            self._result.notes.append(
                f"{profile.name} is stale, and not used, for {names}: the code has changed"
                " since it was instrumented"
            )
        elif not used:
            self._result.notes.append(f"{profile.name} has no counts for this module")

    def _settle(self, index: int, body: Body, decisions: list[Decision]) -> bool:
        """Act on the clear decisions and report them all. Say whether the function changed."""
        function, result = body.function, self._result.functions[index]
        if not is_editable(self._module, function):
            return False
        editor = Editor(self._module, function)
        for decision, force in self._forces(function, decisions).items():
            limit = self._options.rewrite_limit
            if limit is not None and limit <= sum(len(f.rewrites) for f in self._result.functions):
                decision.held, decision.note = None, "beyond the rewrite limit"
                continue
            carry_out(editor, decision, force, self._refines)
            if decision.changed:
                before = form_name(decision, isinstance(decision.site, BranchSite))
                after = form_name(decision, decision.wants_branch)
                after += "" if decision.changes_cfg else ", held against the back end"
                result.rewrites.append(Rewrite(decision.site.name, before, after))
        for decision in decisions:
            if decision.odds.runs != 0:
                self._report(index, body, editor, decision)
        if not any(decision.changed for decision in decisions):
            return False
        self._evidence[index].follow(editor.finish())
        self._module.functions[index], self._flows[index] = editor.function, editor.flow
        result.ir_before = result.ir_before or sum(1 for _ in function.instructions())
        result.ir_after = sum(1 for _ in editor.function.instructions())
        result.changed = True
        return True

    def _forces(self, function: Function, decisions: list[Decision]) -> dict[Decision, int]:
        model = self._model_of(function)
        # Holding a branch that is there already is worth compiling for only on a profile's word.
        clear = [
            d
            for d in decisions
            if d.is_clear and (d.changes_cfg or not d.wants_branch or d.odds.runs is not None)
        ]
        forces = None
        if clear and self._options.backend_check:
            forces = find_forces(self._module, function, clear, model)
        if forces is None:
            for decision in clear:
                decision.held = None
            forces = {decision: unchecked_force(decision, model.architecture) for decision in clear}
        return forces

    def _report(self, index: int, body: Body, edited: Body, decision: Decision) -> None:
        record, result = decision.record, self._result.functions[index]
        if decision.held is False:
            wanted = form_name(decision, decision.wants_branch)
            decision.note = f"the back end would not keep the {wanted} form"
        report = describe(body, decision)
        if record and record.report:
            if not record.report["changed"] or decision.held is not False:
                return
            record.report.update(held=False, note=decision.note)
        else:
            result.sites.append(report)
            if decision.changes_cfg and self._is_early:
                self._remember(index, edited, decision, report)
        if decision.held is False:
            place = f"{report['file']}:{report['line']}" if report["line"] else report["value"]
            self._result.notes.append(f"@{result.name}: {place}: {decision.note}")

    def _remember(
        self, index: int, edited: Body, decision: Decision, report: dict[str, Any]
    ) -> None:
        """Let the second run know the site again, in whichever form it now has."""
        site: Site | None = decision.site
        records = self._evidence[index].records
        if decision.record in records:
            records.remove(decision.record)
        if decision.changed and decision.wants_branch:
            head = edited.flow.dominators.idom[edited.homes[decision.site.name]]
            site = branch_site(edited, edited.blocks[head or ""])
        if site:
            is_flattened = decision.changed and not decision.wants_branch
            records.append(Record(site, {0: decision.odds}, report, is_flattened))

    @cached_property
    def _prover(self) -> Prover:
        from eqsel.verify.prover import Prover

        return Prover(self._module.big_endian)

    def _refines(self, source: Term, target: Term) -> bool:
        return self._prover.refines(source, target).status == "proved"
