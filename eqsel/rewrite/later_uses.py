"""Where a branch has settled a choice made earlier, use its outcome in place of the choice."""

from __future__ import annotations

from dataclasses import replace

from eqsel.ir.slices import Site
from eqsel.ir.slicing import later_views
from eqsel.ir.text.constants import render_constant
from eqsel.ir.text.module import Function, Module
from eqsel.lower.rewrite import remove_unused
from eqsel.rewrite.results import Rewrite
from eqsel.rewrite.tools import Tools


def settle_later_uses(
    module: Module, function: Function, tools: Tools
) -> tuple[Function, list[Rewrite]]:
    rewrites: list[Rewrite] = []
    edited = function.copy()
    for site, blocks in later_views(module, function):
        if (outcome := _outcome(site, tools)) is None:
            continue
        (name,) = site.roots
        for block in (block for block in edited.blocks if block.name in blocks):
            # A phi reads its operand before the block is entered.
            block.instructions = [
                each if each.opcode == "phi" else each.renamed({name: outcome})
                for each in block.instructions
            ]
        rewrites.append(Rewrite(name, f"{name} in {blocks[0]}", outcome))
    if rewrites:
        remove_unused(edited)
    return edited, rewrites


def _outcome(site: Site, tools: Tools) -> str | None:
    """The constant or input that the root is proved to be, given the facts."""
    piece = replace(site.slice, staying=())
    for (term,) in tools.search(piece, piece.roots):
        if not term.args and tools.prover.refines(piece.roots[0], term, piece.facts).proved:
            return render_constant(term) if term.op == "const" else site.operands[term]
    return None
