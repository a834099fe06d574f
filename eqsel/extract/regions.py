"""The likeliest forms of a region: for each way to leave branches in it, the one with least work.

A branch's cost does not add up by node, since it depends on which paths reach it. So a class is
extracted once for each set of paths. These costs are a first guess; the forms are then timed.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from eqsel.egraph.regions import CodeNode, RegionGraph
from eqsel.ir.regions.forms import CODE, SLOT, Odds, bound_by, if_
from eqsel.ir.regions.region import Region
from eqsel.ir.terms import Term

_KEPT_INSIDE, _KEPT = 3, 6
_JUMP, _COPIED_AT_ONCE, _DIVIDE = 3, 16, 20  # in instructions, bytes and instructions
Paths = frozenset[int]


class Form(NamedTuple):
    cost: float  # instructions over all runs, with a mispredict counted as several
    code: Term
    parts: frozenset[Paths]  # the paths that end together, which says what branches are left
    names: frozenset[Term]


def extract_forms(graph: RegionGraph, region: Region, mispredict_cost: float) -> list[Term]:
    return [form.code for form in priced_forms(graph, region, mispredict_cost, _KEPT)]


def priced_forms(
    graph: RegionGraph, region: Region, mispredict_cost: float, most: int
) -> list[Form]:
    paths = frozenset(range(len(region.paths)))
    return _Extractor(graph, region, mispredict_cost).forms(graph.root, paths, most)


def step_cost(node: CodeNode, region: Region, mispredict_cost: float) -> float:
    """For extractors that know nothing of paths: as if every run of the region came this way."""
    work = _Extractor(RegionGraph(0, {}), region, mispredict_cost).work(node)
    if node.op != "if":
        return work
    test, runs = node.values[0], sum(path.count for path in region.paths)
    asking = (path for path in region.paths if path.answer(test) is not None)
    return work + mispredict_cost * sum(p.count * p.surprise(test) for p in asking) / (runs or 1)


class _Extractor:
    def __init__(self, graph: RegionGraph, region: Region, mispredict_cost: float) -> None:
        self._graph, self._paths, self._mispredict_cost = graph, region.paths, mispredict_cost
        self._found: dict[tuple[int, Paths], list[Form]] = {}
        # A path that never ran still takes space.
        self._least = sum(path.count for path in region.paths) / 1000
        self._count = cache(lambda paths: sum(self._paths[index].count for index in paths))
        self._selects = cache(self._count_selects)
        self._split = cache(self._split_paths)

    def forms(self, class_id: int, paths: Paths, most: int = _KEPT_INSIDE) -> list[Form]:
        if (class_id, paths) not in self._found:
            self._found[class_id, paths] = []  # so that a cycle finds nothing
            best: dict[frozenset[Paths], Form] = {}
            found = [f for node in self._graph.classes[class_id] for f in self._of(node, paths)]
            for form in sorted(found, key=lambda form: (form.cost, form.code.rank)):
                best.setdefault(form.parts, form)
            self._found[class_id, paths] = list(best.values())[:most]
        return self._found[class_id, paths]

    def work(self, node: CodeNode) -> float:
        own = {"if": _JUMP, "goto": 0, "divide": _DIVIDE}.get(node.op)
        selects = float(sum(map(self._selects, node.values)))
        return selects + (2 + node.detail.size / _COPIED_AT_ONCE if own is None else own)

    def _of(self, node: CodeNode, paths: Paths) -> Iterable[Form]:
        weight = self._count(paths) + self._least
        work = self.work(node)
        if node.op == "if":
            yield from self._branches(node, paths, weight * work)
        elif node.op == "goto":
            work += len(frozenset().union(*(self._paths[index].work for index in paths)))
            odds = node.detail.odds
            cost = weight * (work + (odds.rate * self._mispredict_cost if odds else 0))
            code = Term("goto", CODE, node.values, 0, node.detail)
            yield Form(cost, code, frozenset([paths]), frozenset())
        else:
            for rest in self.forms(node.rest[0], paths):
                code = Term(node.op, CODE, (*node.values, rest.code), 0, node.detail)
                # A block that two paths share gives its names twice, and one would hide the other.
                if rest.names.isdisjoint(names := bound_by(code)):
                    yield Form(rest.cost + weight * work, code, rest.parts, rest.names.union(names))

    def _branches(self, node: CodeNode, paths: Paths, cost: float) -> Iterable[Form]:
        if not (split := self._split(node.values[0], paths)):
            return
        taken, others, odds = split
        cost += sum(odds.mispredicts) * self._mispredict_cost
        for yes in self.forms(node.rest[0], taken):
            for no in self.forms(node.rest[1], others):
                code = if_(node.values[0], yes.code, no.code, odds)
                total = cost + yes.cost + no.cost
                yield Form(total, code, yes.parts | no.parts, yes.names | no.names)

    def _split_paths(self, condition: Term, paths: Paths) -> tuple[Paths, Paths, Odds] | None:
        answers = {index: self._paths[index].answer(condition) for index in paths}
        if set(answers.values()) != {True, False}:
            return None
        sides = [frozenset(i for i in paths if answers[i] is answer) for answer in (True, False)]
        counts = tuple(map(self._count, sides))
        missed = [
            sum(self._paths[i].count * self._paths[i].surprise(condition) for i in sorted(side))
            for side in sides
        ]
        # Always guessing the likelier side is wrong no more often than this.
        scale = min(1.0, min(counts) / (sum(missed) or 1))
        return sides[0], sides[1], Odds(counts, tuple(each * scale for each in missed))

    def _count_selects(self, term: Term) -> float:
        if term.op != "select":
            return 0.5 * (term is SLOT)
        _, yes, no = term.args
        return self._selects(yes) if yes is no else 1 + self._selects(yes) + self._selects(no)
