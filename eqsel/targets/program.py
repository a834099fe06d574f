"""The cost of a whole program: its operations' prices, corrected for what they share.

A price is worked out as if nothing else used the operands. But a constant is put in a register
once, a narrow value is extended once, and an operation that others need is not saved by fusing it.
An instruction that overwrites an operand needs a copy of it while others still do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, variable
from eqsel.ir.types import Type, int_type
from eqsel.targets.prices import PriceList
from eqsel.targets.rows import Cost
from eqsel.targets.words import COMPARISONS, operand_words

_TAKE_IMMEDIATES = ("shl", "lshr", "ashr", "fshl", "fshr", "udiv", "sdiv")
_EXTENSIONS = {"smin": "sext", "smax": "sext", "umin": "zext", "umax": "zext"}


def ready_times(delays: Mapping[Term, float], start: Term | None = None) -> dict[Term, float]:
    """The critical path to each term of `delays`, which lists operands first.

    With a `start`, only the paths from there count, and a term that none reaches is left out.
    """
    ready = {start: 0.0} if start else {}
    for term, delay in delays.items():
        immediate = term.op in _TAKE_IMMEDIATES and term.args[-1].splat is not None
        waits = [ready[arg] for arg in (term.args[:-1] if immediate else term.args) if arg in ready]
        if waits or not start:
            ready[term] = delay + max(waits, default=0.0)
    return ready


def total_cost(prices: PriceList, order: Sequence[Term], roots: Sequence[Term]) -> Cost:
    """`order` holds the terms that must be computed, operands first."""
    users: dict[Term, int] = dict.fromkeys(roots, 1)
    for term in order:
        for arg in term.args:
            users[arg] = users.get(arg, 0) + 1
    delays: dict[Term, float] = {}
    prepared: set[tuple[Term, Term]] = set()
    unused: dict[Term, int] = {}  # how many uses of each shared term are still to come
    size = latency = throughput = 0.0
    for term in order:
        if term.args:
            shared = [arg for arg in term.args if users[arg] > 1]
            cost = _shared_price(prices, term, shared, prepared) if shared else prices.price(term)
            for arg in shared:
                unused[arg] = unused.get(arg, users[arg]) - 1
            if shared and _must_copy(term, unused):
                cost = cost.plus(prices.copying(term))
            size, throughput = size + cost.size, throughput + cost.throughput
            delays[term] = cost.latency
        elif term.op == "const" and _needs_a_register(term.type):
            delays[term] = prices.in_register(term).latency
    ready = ready_times(delays)
    for root in roots:
        cost = prices.in_register(root)
        size, throughput = size + cost.size, throughput + cost.throughput
        latency = max(latency, cost.latency + (ready[root] if root.args else 0))
    return Cost(size, latency, throughput)


def _needs_a_register(type: Type) -> bool:
    """Whether a constant of this type is too large for an instruction to hold."""
    return type.kind == "float" or (type.lanes > 0 and type.bits > 1)


def _must_copy(term: Term, unused: Mapping[Term, int]) -> bool:
    """Whether others still need the operands that a two-address instruction would overwrite."""
    operands = term.args
    if term.op == "select":
        # A conditional move overwrites either arm, but a blend by masking overwrites both.
        return (any if term.type.lanes else all)(unused.get(arg) for arg in operands[1:])
    if term.op == "sub" and operands[0].splat == 0:
        operands = operands[1:]
    elif not OPERATORS[term.op].commutative and term.op != "icmp":
        operands = operands[:1]
    elif term.op not in _EXTENSIONS:  # those hold their constant in a register of its own
        operands = tuple(arg for arg in operands if arg.op != "const")
    return all(unused.get(arg) for arg in operands)


def _shared_price(
    prices: PriceList, term: Term, shared: list[Term], prepared: set[tuple[Term, Term]]
) -> Cost:
    """`prepared` records the operands that earlier users have already paid to get ready."""
    cost = prices.price(term)
    for operand in shared:
        stand_in = _stand_in(term, operand)
        if stand_in is None:
            continue
        changed = term.with_args(stand_in if arg is operand else arg for arg in term.args)
        other = prices.price(changed)
        if operand.args and not stand_in.args:
            # The others still need it, so fusing with it means computing it again.
            if other.size > cost.size:
                cost = min(other, cost.plus(prices.price(operand)))
        elif other.size < cost.size:
            if (operand, stand_in) in prepared:
                term, cost = changed, other
            prepared.add((operand, stand_in))
    return cost


def _stand_in(user: Term, operand: Term) -> Term | None:
    """What `operand` looks like to `user` once another user has had it."""
    type = operand.type
    if operand.op == "const":
        return _register(type)
    extension = _EXTENSIONS.get(user.op)
    if user.op == "icmp":
        extension = "sext" if user.detail & F.SIGNED or type.bits == 32 else "zext"
    if extension and 1 < type.bits < 64 and not type.lanes:
        return _extended(extension, type)
    if operand.op in COMPARISONS or not operand_words(operand) or type.bits == 1:
        return None
    return _register(type)


@cache
def _register(type: Type) -> Term:
    return variable("%ready", type)


@cache
def _extended(extension: str, type: Type) -> Term:
    return Term(extension, type, (_register(int_type(max(2, type.bits // 2))),))
