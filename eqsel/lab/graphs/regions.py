"""A region's e-graph. Its nodes are steps of code, each with the values that it uses as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsel.egraph.native import Egglog
from eqsel.egraph.regions import CodeNode, RegionGraph, RegionProblem, saturate_region
from eqsel.extract.regions import priced_forms, step_cost
from eqsel.ir.regions.forms import CODE, outline_of, value_outline, walk
from eqsel.ir.terms import Term
from eqsel.lab.graphs.graph import Choice, Contents, EGraph
from eqsel.lab.graphs.nodes import Form, Node
from eqsel.targets.model import CpuModel


def matches_in(graph: RegionGraph, problem: RegionProblem) -> dict[str, tuple[int, float]]:
    """The matches of each rule that had any, and the seconds that it took."""
    families = {each.digest: each.family for each in problem.conversions}
    found: dict[str, tuple[int, float]] = {}
    for report in graph.reports:
        times = report.search_and_apply_time_per_rule
        for name, count in report.num_matches_per_rule.items():
            if family := families.get(name.partition(".")[0]):
                matches, seconds = found.get(family, (0, 0.0))
                found[family] = matches + count, seconds + times[name].total_seconds()
    return {family: each for family, each in found.items() if each[0]}


class CodeGraph(EGraph):
    kind = "region"

    def __init__(self, problem: RegionProblem, model: CpuModel) -> None:
        super().__init__(problem.function, problem.region.outline.head, model)
        self._problem = problem

    def _saturated(self, iterations: int | None = None) -> Contents:
        problem = self._problem
        limited = problem if iterations is None else problem._replace(iterations=iterations)
        graph = saturate_region(limited)
        if iterations is None:
            self._graph = graph
        # A step that was dropped as too large or ill-typed can leave a class with no way to end.
        ends: set[int] = set()
        while more := {
            each
            for each, nodes in graph.classes.items()
            if each not in ends and any(ends.issuperset(node.rest) for node in nodes)
        }:
            ends |= more
        numbers, classes, origins = {graph.root: 0}, {}, {}
        for class_id in (pending := [graph.root]):
            steps = [step for step in graph.classes[class_id] if ends.issuperset(step.rest)]
            nodes = []
            for step in sorted(steps, key=lambda step: (step.op, _detail(step))):
                for rest in (each for each in step.rest if each not in numbers):
                    numbers[rest] = len(numbers)
                    pending.append(rest)
                cost = round(step_cost(step, problem.region, problem.penalty), 4)
                operands = tuple(numbers[each] for each in step.rest)
                node = Node(step.op, "code", (), _detail(step), cost, operands, numbers[class_id])
                nodes.append(node)
                origins[node] = step
            classes[numbers[class_id]] = tuple(nodes)
        loaded = _nodes_of(problem.region.code, origins)
        matches = Counter({name: count for name, (count, _) in matches_in(graph, problem).items()})
        return Contents(classes, (0,), origins, [loaded], graph.stop, len(graph.reports), matches)

    def only(self, choice: Choice) -> RegionGraph:
        steps = {
            n.eclass: self._contents.origins[n]._replace(rest=n.operands)
            for n in self.needed(choice)
        }
        return RegionGraph(0, {each: [step] for each, step in steps.items()})

    def _forms(self, k: int, model: CpuModel) -> list[Form]:
        region, _ = self._problem.region, self._contents

        def width(of: CpuModel) -> float:
            return of.mispredict_penalty * of.issue_width

        penalty = self._problem.penalty * width(model) / (width(self._model) or 1)
        runs = sum(path.count for path in region.paths) or 1
        forms = priced_forms(self._graph, region, penalty, k)
        return [Form(outline_of(form.code), round(form.cost / runs, 4)) for form in forms]

    def to_egglog(self) -> str:
        saturate_region(self._problem, Egglog(transcript := list[str]()))
        lines = [f"; {self.title}, saturated as eqsel does it. A Leaf stands for a value."]
        lines += [f"; {c.digest} is {c.name}: {c.text}" for c in self._problem.conversions]
        lines += (each for each in transcript if not each.startswith(("(push", "(pop", "(print")))
        return "\n".join([*lines, "(print-function root 1)", ""])


def _detail(step: CodeNode) -> str:
    targets = step.detail.targets if step.op == "goto" else ()
    return " ".join([*targets, *map(value_outline, step.values)])


def _nodes_of(code: Term, origins: dict[Node, CodeNode]) -> Sequence[Node]:
    nodes = {(step.op, step.detail, step.values, n.operands): n for n, step in origins.items()}
    found: dict[Term, Node] = {}
    for term in reversed(list(walk(code))):
        rest = [found.get(arg) for arg in term.args if arg.type is CODE]
        values = tuple(arg for arg in term.args if arg.type is not CODE)
        if node := nodes.get((term.op, term.detail, values, tuple(n.eclass for n in rest if n))):
            found[term] = node
    return list(found.values())
