"""Cycles for whole instructions, and for the two forms of a site."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsel.ir.module import Instruction
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply
from eqsel.ir.types import I1
from eqsel.lower.cfg.body import Body, leaf, load_parts, mobility, shallow_term
from eqsel.lower.cfg.sinking import layout_for_branch
from eqsel.lower.cfg.sites import (
    BranchSite,
    Choice,
    SelectSite,
    merged_choices,
)
from eqsel.rewrite.branches.evidence import Odds
from eqsel.targets.model import CpuModel


class Price(NamedTuple):
    latency: float
    work: float  # cycles for which it occupies the CPU


_FREE = Price(0, 0)
_FREE_OPCODES = {"phi", "getelementptr", "ptrtoint", "inttoptr", "alloca", "fence"}
_CALL = Price(5, 5)
_VECTOR_LOAD_DELAY = 2  # into a floating-point or vector register
_FLOAT_COMPARE = 3  # at least, to bring its flags over to the integer side
_BYPASS_SIZE = 6  # so long a divide is x86's choice of a 32-bit and a 64-bit one; only one runs
_SUSTAINED_WIDTH = 5
_REFILL = 1.5  # a scheduling model's penalty leaves out the time to get back up to speed
JUMP = 0.5  # when not taken
_TAKEN_JUMPS = 2  # out to the colder arm, and back


@dataclass
class Prices:
    body: Body
    model: CpuModel

    @property
    def slot(self) -> float:
        """The work of one simple instruction."""
        return 1 / min(self.model.issue_width, _SUSTAINED_WIDTH)

    def of(self, instruction: Instruction) -> Price:
        opcode = instruction.opcode
        if opcode in _FREE_OPCODES or instruction.text.startswith("br label"):
            return _FREE
        if opcode == "load":
            is_plain = mobility(instruction) == "checked"
            type = load_parts(instruction)[0] if is_plain else I1
            delay = _VECTOR_LOAD_DELAY * (type.kind == "float" or bool(type.lanes))
            return Price(self.model.load_latency + delay, self.slot)
        operation = instruction.operation
        if not operation:
            return _CALL if opcode in ("call", "invoke") else Price(1, JUMP)
        if opcode in ("zext", "sext"):
            source = self.body.definitions.get(operation.operands[0][1])
            if source and source.opcode == "load":
                return _FREE
        args = [
            self._condition(text) if t is I1 else leaf(t, text) for t, text in operation.operands
        ]
        return self._of_term(operation.term(tuple(args)))

    def _condition(self, name: str) -> Term:
        """A comparison is spelled out, as it fuses with what uses it."""
        test = self.body.operation(name)
        return shallow_term(test) if test and test.op in ("icmp", "fcmp") else leaf(I1, name)

    def _of_term(self, term: Term) -> Price:
        size, latency, throughput = self.model.price(term)
        if OPERATORS[term.op].traps and term.args[1].op != "const" and size >= _BYPASS_SIZE:
            latency, throughput = latency / 2, throughput / 2
        latency = max(latency, _FLOAT_COMPARE if term.op == "fcmp" else min(size, 1))
        # Quick instructions spread over many pipes, so only slow ones are bound by their own.
        return Price(latency, throughput if throughput > 2 * size else size * self.slot)

    def of_select(self, choice: Choice) -> Price:
        arms = (leaf(choice.type, arm) for arm in (choice.if_true, choice.if_false))
        return self._of_term(apply("select", self._condition(choice.condition), *arms))

    def total(self, instructions: Iterable[Instruction]) -> Price:
        """The critical path through some instructions, and all their work."""
        ready: dict[str, float] = {}
        work = 0.0
        for instruction in instructions:
            price = self.of(instruction)
            start = max((ready.get(use, 0) for use in instruction.uses), default=0)
            ready[instruction.name], work = start + price.latency, work + price.work
        return Price(max(ready.values(), default=0), work)

    def wait_for(self, operands: Sequence[str], stops: set[str]) -> float:
        """The longest path to `operands` from a phi or one of `stops`, up to the penalty twice."""
        limit = 2 * self.model.mispredict_penalty
        distance = dict.fromkeys(operands, 0.0)
        pending, longest = list(distance), 0.0
        while pending and longest < limit and len(distance) < 4 * limit:
            name = pending.pop()
            definition = self.body.definitions.get(name)
            if not definition or definition.opcode == "phi" or name in stops:
                continue
            reach = distance[name] + self.of(definition).latency
            longest = max(longest, reach)
            for use in definition.uses:
                if distance.get(use, -1) < reach:
                    distance[use] = reach
                    pending.append(use)
        return min(longest, limit)

    def mispredicts(self, odds: Odds, wait: float) -> float:
        """Cycles lost each time the branch runs, when its condition takes `wait` to compute.

        Recovery starts only once the condition is known. A rate that is merely assumed goes with
        LLVM's milder formula, for which the default rate and the margins were chosen.
        """
        penalty = self.model.mispredict_penalty
        return odds.rate * (max(penalty, wait) if odds.runs is None else _REFILL * penalty + wait)


def jump_work(odds: Odds) -> float:
    return JUMP + _TAKEN_JUMPS * min(odds.bias, 1 - odds.bias)


@dataclass(eq=False)
class Option:
    """A site that can take either form. Costs are for each time it runs."""

    site: SelectSite | BranchSite
    odds: Odds
    choices: list[tuple[Choice, Price]]  # each with its price as a select
    tested: tuple[str, ...]  # what the condition waits for
    guarded: list[str]  # loads and divides that wait for the condition when they are speculated
    as_select: Price
    as_branch: Price
    wait: float  # for the condition, from the last phi or choice
    mispredicts: float
    is_fixed: bool  # it may not change its form

    @property
    def is_branch(self) -> bool:
        return isinstance(self.site, BranchSite)


def price_option(
    prices: Prices, site: SelectSite | BranchSite, odds: Odds, stops: set[str], is_fixed: bool
) -> Option:
    body = prices.body
    tested: tuple[str, ...] = (site.condition,)
    guarded, compare = [], 0.0
    if isinstance(site, BranchSite):
        merged = [c for c in merged_choices(body, site) if c.if_true != c.if_false]
        choices = [(choice, prices.of_select(choice)) for choice in merged]
        names = site.true_arm, site.false_arm
        arms = [body.blocks[name].instructions[:-1] if name else [] for name in names]
        guarded = [each.name for arm in arms for each in arm if mobility(each) == "checked"]
    else:
        choices = [(choice, prices.of(body.definitions[choice.name])) for choice in site.choices]
        layout = layout_for_branch(body, site)
        arms = [layout.if_true, layout.if_false] if layout else [[], []]
        is_fixed |= not layout
        if site.test and site.makes_test:
            tested, compare = (site.test.left, site.test.right), 1
    yes, no = map(prices.total, arms)
    slot = prices.slot
    as_select = Price(
        max(yes.latency, no.latency) + max(price.latency for _, price in choices) + len(guarded),
        yes.work + no.work + sum(price.work for _, price in choices) + 2 * slot * len(guarded),
    )
    latency, work = (odds.bias * a + (1 - odds.bias) * b for a, b in zip(yes, no, strict=True))
    as_branch = Price(latency + jump_work(odds), work + jump_work(odds) + compare * slot)
    wait = prices.wait_for(tested, stops) + compare
    lost = prices.mispredicts(odds, wait)
    return Option(site, odds, choices, tested, guarded, as_select, as_branch, wait, lost, is_fixed)
