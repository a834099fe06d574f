"""A CPU model: what operations cost, and how the CPU runs instructions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from eqsel.ir.terms import Term, apply, variable
from eqsel.ir.types import int_type
from eqsel.targets.prices import PriceList
from eqsel.targets.program import ready_times, total_cost
from eqsel.targets.rows import FREE, Cost
from eqsel.targets.timings import Timings

# The shares of size, latency and throughput. Each adds up to one simple instruction.
_WEIGHTS = {"speed": (0.75, 0.2, 0.05), "latency": (0.2, 0.75, 0.05), "size": (0.98, 0.02, 0.0)}
_ARCHITECTURES = {
    **dict.fromkeys(("x86_64", "x86_64h", "amd64"), "x86_64"),
    **dict.fromkeys(("aarch64", "aarch64_be", "arm64", "arm64e"), "aarch64"),
}
_IR_INSTRUCTION, _IR_PAIR = Cost(1, 1, 1), Cost(2, 2, 2)


def architecture_of(triple: str) -> str:
    first = triple.partition("-")[0]
    return _ARCHITECTURES.get(first, first)


@dataclass(frozen=True, eq=False)
class CpuModel:
    name: str
    triple: str = ""
    cpu: str = ""  # LLVM's name for the CPU to compile for
    features: tuple[str, ...] = ()
    mispredict_penalty: int = 0
    load_latency: int = 0
    issue_width: int = 1
    in_order: bool = False
    vector_bits: int = 0
    operations: Mapping[str, str] = field(default_factory=dict, repr=False)
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    units: Mapping[str, str] = field(default_factory=dict, repr=False)
    instructions: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_canonical(self) -> bool:
        """Whether it counts IR instructions, and so stands for no machine."""
        return not self.triple

    @property
    def architecture(self) -> str:
        """One of "x86_64", "aarch64" and "riscv64", or "" for `canonical`."""
        return architecture_of(self.triple)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that it holds, for cache keys."""
        from hashlib import sha256

        return sha256(
            repr([getattr(self, part.name) for part in fields(self)]).encode()
        ).hexdigest()

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(self.operations, self.vector_bits, self.overrides)

    @cached_property
    def timings(self) -> Timings:
        return Timings(self.instructions, self.units, self.load_latency)

    def price(self, term: Term) -> Cost:
        """What this one operation adds to a program that already computes its operands."""
        if self.triple:
            return self.prices.price(term)
        if not term.args:
            return FREE
        # An overflow bit is written as a call and an `extractvalue`.
        return _IR_PAIR if term.op[4:] == ".overflow" else _IR_INSTRUCTION

    def weigh(self, cost: Cost, objective: str = "speed") -> float:
        """One number, in units of about one simple instruction."""
        if not self.triple:
            return cost.size
        size, latency, throughput = _WEIGHTS[objective]
        return size * cost[0] + latency * cost[1] + throughput * cost[2] / self._unit_throughput

    @cached_property
    def _unit_throughput(self) -> float:
        word = variable("%x", int_type(64))
        return self.price(apply("sub", word, word)).throughput or 1 / self.issue_width

    def program_cost(self, roots: Iterable[Term], free: Collection[Term] = ()) -> Cost:
        """The cost of having `roots` in registers, given `free`. Latency is the critical path."""
        roots = [root for root in dict.fromkeys(roots) if root not in free]
        order = _needed(roots, free)
        if self.triple:
            return total_cost(self.prices, order, roots)
        sizes = {term: self.price(term).size for term in order}
        size = sum(sizes.values())
        return Cost(size, max(ready_times(sizes).values(), default=0), size)

    def cost(self, roots: Iterable[Term], objective: str, free: Collection[Term] = ()) -> float:
        """The cost function: what the optimizer lowers, and what every command reports."""
        return self.weigh(self.program_cost(roots, free), objective)


def _needed(roots: list[Term], free: Collection[Term]) -> list[Term]:
    """The terms behind `roots`, operands first, without looking behind `free`."""
    order: dict[Term, None] = {}
    stack = roots[:]
    while stack:
        term = stack[-1]
        if waiting := [arg for arg in term.args if arg not in order and arg not in free]:
            stack += waiting
        else:
            order[stack.pop()] = None
    return list(order)


CANONICAL = CpuModel("canonical")
