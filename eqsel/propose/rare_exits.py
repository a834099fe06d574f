"""A region with its rare arms behind branches of their own, and all else without a branch.

Each step here is one that the conversions make. But the orders in which they can be made are too
many for an e-graph, once every arm tests for errors between its accesses.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from eqsel.egraph.regions import CodeNode, RegionGraph
from eqsel.ir.regions.forms import CODE, SLOT, if_, select, walk
from eqsel.ir.regions.region import Region
from eqsel.ir.terms import FALSE, TRUE, Term

_RARE = 0.01  # of the region's runs


def with_rare_exits_kept(region: Region, readable: Collection[Term]) -> RegionGraph | None:
    """A graph of that one form, for extraction to give its branches their odds."""
    runs = sum(path.count for path in region.paths)
    rare = {code for code, count in region.counts.items() if count < _RARE * runs}
    if not rare or any(each.op == "divide" for each in walk(region.code)):
        return None
    numbers = {code: n for n, code in enumerate(walk(_flat(region.code, rare, readable)))}
    classes = {}
    for code, number in numbers.items():
        values = tuple(arg for arg in code.args if arg.type is not CODE)
        rest = tuple(numbers[arg] for arg in code.args if arg.type is CODE)
        classes[number] = [CodeNode(code.op, code.detail, values, rest)]
    return RegionGraph(0, classes)


def _flat(code: Term, rare: Collection[Term], readable: Collection[Term]) -> Term:
    """All the usual paths advance together: past their rare arms, and then by one access."""
    test, leaving, staying = _without_rare_arms(code, rare)
    if leaving:
        return if_(test, leaving, _flat(staying, rare, readable))
    if not (steps := [each for each in _arms(code) if each.op != "goto"]):
        return _joined(code)
    step = max(steps, key=lambda each: len([*walk(each)]))
    alike = (each for each in steps if (each.op, each.detail) == (step.op, step.detail))
    is_early = step.op == "load" and all(each.args[0] in readable for each in alike)
    operands, rest = _lifted(code, step, None if is_early else SLOT)
    args = (*filter(None, operands), _flat(rest, rare, readable))
    return Term(step.op, CODE, args, 0, step.detail)


def _arms(code: Term) -> Iterator[Term]:
    """What each path does first, apart from branching."""
    if code.op != "if":
        yield code
    for arm in code.args[1:] if code.op == "if" else ():
        yield from _arms(arm)


def _without_rare_arms(code: Term, rare: Collection[Term]) -> tuple[Term, Term | None, Term]:
    """When a rare arm comes before any access, what then runs, and what runs otherwise."""
    if code.op != "if" or all(arm in rare for arm in code.args[1:]):
        return FALSE, None, code
    test, yes, no = code.args
    (a, x, p), (b, y, q) = (
        (TRUE, arm, arm) if arm in rare else _without_rare_arms(arm, rare) for arm in (yes, no)
    )
    leaving = _joined(if_(test, x, y)) if x and y else x or y
    staying = q if yes in rare else p if no in rare else if_(test, p, q)
    return a if a is b else select(test, a, b), leaving, staying


def _lifted(code: Term, step: Term, slot: Term | None) -> tuple[list[Term | None], Term]:
    """The operands of one access for all the paths that start with its like, and what is left."""
    if code.op != "if":
        if (code.op, code.detail) == (step.op, step.detail):
            return [*code.args[:2]], code.args[2]
        return [slot, slot if step.op == "copy" else None], code
    test, (first, yes), (second, no) = (
        code.args[0],
        *(_lifted(a, step, slot) for a in code.args[1:]),
    )
    operands: list[Term | None] = []
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        if not a or not b or a is b:
            operands.append(a or b)
        elif index and step.op == "load":
            operands.append(Term("both", a.type, (a, b)))
        else:
            operands.append(select(test, a, b))
    return operands, if_(test, yes, no)


def _joined(code: Term) -> Term:
    """With selects in place of the branches whose arms only go to one block."""
    if code.op != "if":
        return code
    test, yes, no = code.args[0], _joined(code.args[1]), _joined(code.args[2])
    if yes.op == no.op == "goto" and yes.detail == no.detail:
        return yes if yes is no else yes.with_args([select(test, yes.args[0], no.args[0])])
    return if_(test, yes, no)
