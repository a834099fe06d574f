"""The sites that can take counts from a profile."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from eqsel.ir.module import Function, Module
from eqsel.ir.text.lexing import NAME
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.sites import BranchSite, Site, branch_site, pair_site, select_sites
from eqsel.lower.cfg.to_select import branch_to_select
from eqsel.profile.counts import Place

# Calls in a funclet need its token, and these branches know their targets by address.
_RIGID_OPCODES = {"catchpad", "cleanuppad", "callbr", "indirectbr"}


class Probe(NamedTuple):
    place: Place
    site: Site


def is_editable(module: Module, function: Function) -> bool:
    """Whether its blocks can be split, merged and given calls."""
    attributes = module.attributes(function)
    return not (
        "optnone" in attributes
        or "naked" in attributes
        or any(each.opcode in _RIGID_OPCODES for each in function.instructions())
        or function.name in _with_block_addresses(module)
        or module.shadows_a_type(function)
    )


@lru_cache(maxsize=1)
def _with_block_addresses(module: Module) -> set[str]:
    texts = [*module.gaps, *(function.source for function in module.functions)]
    return {name for text in texts for name in re.findall(rf"blockaddress\(@({NAME}),", text)}


def find_probes(body: Body) -> list[Probe]:
    """Several sites have one place when they are views of the same branch."""
    numbers = {each: number for number, each in enumerate(body.function.instructions())}
    probes = []
    for name in body.flow.cfg.order:
        block = body.blocks[name]
        for site in select_sites(body, block):
            probes.append(Probe(Place(numbers[body.definitions[site.name]]), site))
        if pair := pair_site(body, block):
            probes += [Probe(Place(numbers[block.terminator], part), pair) for part in range(3)]
    for branch in _nested_branch_sites(body):
        (head,) = body.flow.cfg.predecessors[branch.name]
        probes.append(Probe(Place(numbers[body.blocks[head].terminator]), branch))
    return probes


def _nested_branch_sites(body: Body) -> list[BranchSite]:
    """The branches that could be flattened, if need be after those inside them."""
    if not any(branch_site(body, body.blocks[name]) for name in body.flow.cfg.order):
        return []
    scratch, sites = Editor(Module(body.module.gaps[0]), body.function), []
    for name in reversed(body.flow.cfg.order):
        while name in scratch.blocks and (site := branch_site(scratch, scratch.blocks[name])):
            sites.append(site)
            scratch.apply(branch_to_select(scratch, site))
    return sites
