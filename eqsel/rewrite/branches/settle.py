"""Carry out decisions, with no more force than the back end needs, and prove each edit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from eqsel.ir.module import Function, Module
from eqsel.lower.cfg import to_branch as cfg_to_branch
from eqsel.lower.cfg import to_select as cfg_to_select
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.editor import Edit, Editor
from eqsel.lower.cfg.proof import Refines, proves
from eqsel.lower.cfg.sinking import second_test_work
from eqsel.lower.cfg.sites import BranchSite, PairSite, SelectSite, Site, anchors, select_sites
from eqsel.rewrite.branches.assembly import jumps_by_line, line_of, with_own_lines
from eqsel.rewrite.branches.decide import Decision
from eqsel.targets.model import CpuModel

# How hard to insist. Each level adds to the one before.
PLAIN, FIRM, DISGUISED = range(3)


def _strongest(decision: Decision) -> int:
    if isinstance(decision.site, PairSite):
        return FIRM
    return FIRM if decision.wants_branch else DISGUISED


def _edits(body: Body, decision: Decision, force: int) -> Iterator[Edit | None]:
    """Each edit is applied before the next is made. None is one that turned out impossible."""
    site, odds = decision.site, decision.odds
    if isinstance(site, PairSite):
        if decision.wants_branch:
            # The back end often splits it unasked, but may compute both tests first.
            if force or len(second_test_work(body, site)) > 1:
                yield cfg_to_branch.split_pair(body, site, decision.test_biases)
        elif force and (edit := cfg_to_select.hold_pair(body, site)):
            yield edit
    elif isinstance(site, SelectSite):
        if decision.wants_branch:
            bias = None if odds.runs is None else odds.bias
            yield cfg_to_branch.select_to_branch(body, site, bias, barrier=bool(force))
        elif force and (edit := cfg_to_select.hold_select(body, site, force == DISGUISED)):
            yield edit
    elif decision.wants_branch:
        if force:
            yield cfg_to_branch.hold_branch(body, site)
    else:
        (head,) = body.flow.cfg.predecessors[site.name]
        yield cfg_to_select.branch_to_select(body, site)
        for made in select_sites(body, body.blocks[head]) if force else ():
            if made.condition == site.condition and (
                edit := cfg_to_select.hold_select(body, made, True)
            ):
                yield edit


def _holds(decision: Decision, jumps: int) -> bool:
    is_branch = jumps > isinstance(decision.site, PairSite)
    return is_branch == decision.wants_branch


def find_forces(
    module: Module, function: Function, decisions: Sequence[Decision], model: CpuModel
) -> dict[Decision, int] | None:
    """The least force under which each decision holds, leaving out those that never do."""
    numbered = with_own_lines(function)
    original = Body(module, numbered)
    lines = {d: _lines(original, d.site) for d in decisions}
    forces = dict.fromkeys(decisions, PLAIN)
    compiled: dict[str, Counter[int] | None] = {}
    while forces:
        trial = Editor(module, numbered)
        for decision, force in forces.items():
            for edit in filter(None, _edits(trial, decision, force)):
                trial.apply(edit)
        trial.finish()
        if (text := trial.function.text()) not in compiled:
            compiled[text] = jumps_by_line(module, trial.function, model)
        if (jumps := compiled[text]) is None:
            return None
        for decision, force in forces.items():
            decision.held = _holds(decision, sum(jumps[line] for line in lines[decision]))
            # A jump that the back end merged with another has no line left.
            if not decision.held and decision.wants_branch and force == FIRM and jumps[0]:
                decision.held = None
        if not any(decision.held is False for decision in forces):
            break
        forces = {
            decision: force + (decision.held is False)
            for decision, force in forces.items()
            if decision.held is not False or force < _strongest(decision)
        }
    return forces


def _lines(numbered: Body, site: Site) -> list[int]:
    """A jump can bear the line of the choice, or of a test that serves nothing else."""
    tests = [site.first, site.second] if isinstance(site, PairSite) else []
    own = [name for name in (site.condition, *tests) if numbered.use_counts[name] == 1]
    defined = [numbered.definitions[name] for name in own if name in numbered.definitions]
    return [line_of(each) for each in anchors(numbered, site) + defined]


def unchecked_force(decision: Decision, architecture: str) -> int:
    """What usually holds, for when the assembly cannot be seen. x86 never flattens a branch."""
    if isinstance(decision.site, PairSite):
        return FIRM
    if isinstance(decision.site, BranchSite) and not decision.wants_branch:
        return PLAIN
    return PLAIN if decision.wants_branch and architecture == "x86_64" else FIRM


def carry_out(editor: Editor, decision: Decision, force: int, refines: Refines) -> None:
    for edit in _edits(editor, decision, force):
        if not edit or not proves(editor, edit, refines):
            decision.held = None
            decision.note = "the edit was not proved" if edit else "an earlier edit is in the way"
            return
        editor.apply(edit)
        decision.changed = True
