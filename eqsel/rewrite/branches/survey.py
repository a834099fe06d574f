"""Find the sites of a function that are worth pricing, and decide them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eqsel.ir.flow.loops import Loop
from eqsel.ir.module import Block, Function
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.sites import (
    BranchSite,
    PairSite,
    SelectSite,
    Site,
    branch_site,
    pair_site,
    select_sites,
)
from eqsel.rewrite.branches.decide import (
    Decision,
    decide_loop,
    decide_pair,
    decide_straight,
    is_costly,
)
from eqsel.rewrite.branches.evidence import Evidence, Odds, assumed_odds, is_marked_unpredictable
from eqsel.rewrite.branches.prices import Option, Prices, price_option
from eqsel.targets.model import CpuModel

_SLOW_OPCODES = {"udiv", "sdiv", "urem", "srem", "fdiv", "frem"}
_SLOW_WORDS = ("div ", "rem ", "@llvm.sqrt.")
_SELECT_WORDS = ("select ", "min.i", "max.i")


def _is_slow(opcode: str, text: str) -> bool:
    return opcode in _SLOW_OPCODES or (opcode == "call" and "@llvm.sqrt." in text)


def _has_selects(block: Block) -> bool:
    return any(
        each.opcode == "select"
        or (each.opcode == "call" and any(w in each.text for w in _SELECT_WORDS))
        for each in block.instructions
    )


@dataclass
class Survey:
    """Without a profile few sites can gain clearly, and cheap tests pass over the rest."""

    evidence: Evidence
    model: CpuModel
    rate: float  # assumed where nothing was measured
    may_branch: bool

    @property
    def prices_everything(self) -> bool:
        """Whether mispredicts alone can make a clear gain."""
        is_flattened = any(record.is_flattened for record in self.evidence.records)
        return is_costly(self.rate, self.model) or self.evidence.is_measured or is_flattened

    def may_flatten(self, function: Function) -> bool:
        return self.prices_everything or "!unpredictable" in function.source

    def may_cut_chains(self, function: Function) -> bool:
        has_words = any(word in function.source for word in _SELECT_WORDS)
        return self.may_branch and (has_words or self.evidence.is_measured)

    def may_unflatten(self, function: Function) -> bool:
        return self.prices_everything or any(word in function.source for word in _SLOW_WORDS)

    def branches(self, body: Body) -> list[Decision]:
        """Decisions for the triangles and diamonds."""
        sites = (branch_site(body, body.blocks[name]) for name in body.flow.cfg.order)
        wanted = [
            site
            for site in sites
            if site and (self.prices_everything or is_marked_unpredictable(body, site))
        ]
        decisions = self._decide(body, wanted, flatten=True)
        return [decision for decision in decisions if isinstance(decision.site, BranchSite)]

    def chains(self, body: Body) -> list[Decision]:
        """The selects in loops that should be branches, whatever a rule could do for them."""
        wanted = [
            site
            for block in body.function.blocks
            if (self.evidence.is_measured or _has_selects(block))
            and body.flow.loops.loop_of(block.name)
            for site in select_sites(body, block)
            if self._odds(body, site).runs or _is_carried(body, site)
        ]
        names = {site.name for site in wanted}
        decisions = self._decide(body, wanted, flatten=False)
        return [each for each in decisions if each.changes_cfg and each.site.name in names]

    def everything(self, body: Body) -> list[Decision]:
        """Decisions for all kinds of site, once no more branches will be flattened."""
        self.evidence.see_through_freezes(body)
        wanted: list[SelectSite | BranchSite] = []
        pairs = []
        for block in body.function.blocks:
            is_slow = any(_is_slow(each.opcode, each.text) for each in block.instructions)
            if not (self.prices_everything or is_slow):
                continue
            sites = _sites(body, block) if self.prices_everything else select_sites(body, block)
            pair = pair_site(body, block)
            if (sites or pair) and block.name in body.flow.dominators.idom:
                wanted += sites
                pairs += [self._decide_pair(body, pair)] if pair else []
        return self._decide(body, wanted, flatten=False) + pairs

    def _decide(
        self, body: Body, wanted: Sequence[SelectSite | BranchSite], flatten: bool
    ) -> list[Decision]:
        prices, decisions = Prices(body, self.model), []
        loops: dict[Loop, None] = {}
        for site in wanted:
            if loop := body.flow.loops.loop_of(site.block):
                loops[loop] = None
            else:
                option = self._option(prices, site, set(), flatten)
                decisions.append(decide_straight(self.model, option))
        for loop in loops:
            own = [name for name in loop.blocks if body.flow.loops.loop_of(name) is loop]
            sites = [site for name in own for site in _sites(body, body.blocks[name])]
            stops = {c.name for site in sites if isinstance(site, SelectSite) for c in site.choices}
            options = [self._option(prices, site, stops, flatten) for site in sites]
            decisions += decide_loop(prices, loop, options)
        for decision in decisions:
            found = self.evidence.find(decision.site)
            decision.record = found[0] if found else None
        return decisions

    def _odds(self, body: Body, site: Site) -> Odds:
        record, is_negated = self.evidence.find(site) or (None, False)
        if not record:
            return assumed_odds(body, site, self.rate)
        return record.parts[0].negated() if is_negated else record.parts[0]

    def _option(
        self, prices: Prices, site: SelectSite | BranchSite, stops: set[str], flatten: bool
    ) -> Option:
        odds = self._odds(prices.body, site)
        is_guess = odds.runs is None
        if isinstance(site, BranchSite):
            option = price_option(prices, site, odds, stops, not flatten)
            option.is_fixed |= is_guess and bool(option.guarded)
            return option
        # Arithmetic on a condition is often a deliberate way round a branch.
        is_fixed = not self.may_branch or is_marked_unpredictable(prices.body, site)
        return price_option(
            prices, site, odds, stops, is_fixed or (is_guess and site.is_arithmetic)
        )

    def _decide_pair(self, body: Body, site: PairSite) -> Decision:
        record, _ = self.evidence.find(site) or (None, False)
        whole = self._odds(body, site)
        # With no profile, take the two tests to be alike, and to explain the bias of the whole.
        each = whole.bias**0.5 if site.is_and else 1 - (1 - whole.bias) ** 0.5
        odds = [whole, *[Odds(each, min(whole.rate, each, 1 - each))] * 2]
        if record:
            site = self.evidence.in_measured_order(site, record)
            odds = [record.parts[part] for part in range(3)]
        is_fixed = not self.may_branch or is_marked_unpredictable(body, site)
        decision = decide_pair(Prices(body, self.model), site, odds, is_fixed)
        decision.record = record
        return decision


def _sites(body: Body, block: Block) -> list[SelectSite | BranchSite]:
    branch = branch_site(body, block)
    return [*select_sites(body, block), *([branch] if branch else [])]


def _is_carried(body: Body, site: SelectSite) -> bool:
    """Whether the site's condition depends on its own result from an earlier iteration."""
    loop = body.flow.loops.loop_of(site.block)
    results = {choice.name for choice in site.choices}
    if not loop or site.is_arithmetic:
        return False
    pending = [site.test.left, site.test.right] if site.test else [site.condition]
    seen = set(pending)
    while pending:
        name = pending.pop()
        if name in results:
            return True
        if body.homes.get(name, "") in loop:
            fresh = set(body.definitions[name].uses) - seen
            seen |= fresh
            pending += fresh
    return False
