"""A slice's e-graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eqsel.egraph.loader import Loader, Problem
from eqsel.egraph.native import Egglog
from eqsel.egraph.saturate import Engine
from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.extract.greedy import Greedy, extract
from eqsel.extract.weights import Weights
from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Program, Site
from eqsel.ir.terms import Term, postorder, transform
from eqsel.ir.text.render import show
from eqsel.lab.graphs.drawing import Drawing
from eqsel.lab.graphs.graph import Choice, Contents, EGraph
from eqsel.lab.graphs.nodes import Form, Node, described
from eqsel.lab.replay import CountingTools
from eqsel.rewrite.explore import neighbours, spellings_of
from eqsel.rewrite.expressions import named
from eqsel.rewrite.lookalikes import without_mirror_images
from eqsel.targets.model import CpuModel

Origin = ENode | Term | int  # an operation; a value that is at hand; a class that refines this one


class SliceGraph(EGraph):
    kind = "slice"

    def __init__(
        self,
        function: str,
        site: Site | None,
        weights: Weights,
        problem: Problem,
        tools: CountingTools,
        found: Sequence[Program] = (),
    ) -> None:
        """`problem` also loads the programs that other sources have `found`."""
        self._site, self._weights, self._problem, self._tools = site, weights, problem, tools
        roots = weights.slice.roots
        self._programs = [each for program in (roots, *found) for each in spellings_of(program)]
        super().__init__(
            function, ", ".join(site.roots) if site else self._text(roots), weights.model
        )

    def _text(self, terms: Sequence[Term]) -> str:
        return named(self._site, terms) if self._site else ", ".join(map(show, terms))

    def _saturated(self, iterations: int | None = None) -> Contents:
        tools, problem = self._tools, self._problem
        # egglog counts matches and changes for its whole database, so the slice is alone in it.
        tools.engine.clear()
        tools.statistics.matches.clear()
        limited = problem if iterations is None else replace(problem, iterations=iterations)
        (snapshot,) = tools.engine.saturate([limited])
        matches = Counter[str]()
        for index, count in tools.statistics.matches.items():
            matches[tools.rules.rules[index].name] += count
        if iterations is None:
            self._snapshot = snapshot
        return self._read(snapshot, matches)

    def _read(self, snapshot: Snapshot, matches: Counter[str]) -> Contents:
        """What the roots can be made of, numbered so that egglog's order does not show."""
        best = Greedy(snapshot, self._weights, self._tools.big_endian).best
        class_of, roots = snapshot.class_of, self._programs[0]
        members: dict[int, dict[object, Origin]] = {each: {} for each in best}
        for term in postorder(term for program in self._programs for term in program):
            origins = [self._origin(term, snapshot), *[term] * (term in self._weights.free)]
            for origin in origins:
                members[class_of[term]].setdefault(_key(origin), origin)
        for program in self._programs:
            for old, new in zip(roots, program, strict=True):
                members[class_of[old]][class_of[new]] = class_of[new]

        def term_of(origin: Origin) -> Term:
            if not isinstance(origin, ENode):
                return best[origin].term if isinstance(origin, int) else origin
            args = tuple(best[arg].term for arg in origin.args)
            return Term(origin.op, origin.type, args, origin.flags, origin.detail)

        numbers = {
            each: n for n, each in enumerate(dict.fromkeys(map(class_of.__getitem__, roots)))
        }
        classes, nodes = {}, {}
        for class_id in (pending := list(numbers)):
            eclass, own = snapshot.at(class_id), members[class_id]
            others: list[Origin] = [*eclass.leaves, *eclass.nodes, *eclass.refinements]
            usable = [each for each in others if all(arg in best for arg in _operands(each))]
            for origin in sorted(usable, key=lambda each: term_of(each).rank):
                own.setdefault(_key(origin), origin)
            own.pop(class_id, None)
            for origin in own.values():
                for operand in (each for each in _operands(origin) if each not in numbers):
                    numbers[operand] = len(numbers)
                    pending.append(operand)
                operands = tuple(numbers[each] for each in _operands(origin))
                fields = self._fields(origin, term_of(origin))
                nodes[class_id, _key(origin)] = Node(*fields, operands, numbers[class_id]), origin
            classes[numbers[class_id]] = tuple(nodes[class_id, key][0] for key in own)
        loaded = [
            [nodes[class_of[t], _key(self._origin(t, snapshot))][0] for t in postorder(program)]
            for program in self._programs
        ]
        return Contents(
            classes,
            tuple(numbers[class_of[root]] for root in roots),
            dict(nodes.values()),
            loaded,
            snapshot.stop,
            snapshot.iterations,
            matches,
        )

    @staticmethod
    def _origin(term: Term, snapshot: Snapshot) -> Origin:
        if not term.args or term.op == "freeze":
            return term
        args = tuple(snapshot.class_of[arg] for arg in term.args)
        return ENode(term.op, term.type, args, term.flags, term.detail)

    def _fields(self, origin: Origin, term: Term) -> tuple[str, str, tuple[str, ...], Any, float]:
        if isinstance(origin, ENode):
            return *described(term), round(self._weights.price(term), 4)
        if isinstance(origin, int):
            return "refine", str(term.type), (), None, 0
        if term.op == "const":
            return *described(term), 0
        return "input", str(term.type), (), self._text([term]), 0

    def program(self, choice: Choice) -> Program:
        terms: dict[int, Term] = {}
        for node in self.needed(choice):
            origin, args = self._contents.origins[node], tuple(terms[n] for n in node.operands)
            if isinstance(origin, ENode):
                origin = Term(origin.op, origin.type, args, origin.flags, origin.detail)
                origin = self._weights.spelled(fold(origin, self._tools.big_endian))
            terms[node.eclass] = args[0] if isinstance(origin, int) else origin
        return tuple(terms[root] for root in self.roots)

    def drawing(self, chosen: Program) -> Drawing:
        """`chosen` is one of the programs that were loaded."""
        nodes = self._contents.loaded[self._programs.index(chosen)]
        ends = {node.eclass for node in nodes}
        edges = (node for root in self.roots for node in self.classes[root] if node.op == "refine")
        return self._drawing([*nodes, *(edge for edge in edges if edge.operands[0] in ends)])

    def _forms(self, k: int, model: CpuModel) -> list[Form]:
        """The cheapest that is left gives its neighbours, until none of those is among the best."""
        piece, _ = self._weights.slice, self._contents
        weights = Weights(piece, model, self._weights.objective)
        greedy = Greedy(self._snapshot, weights, self._tools.big_endian)
        found, visited = {piece.roots, extract(greedy, self._programs)}, set[Program]()
        while True:
            ranked = sorted(found, key=weights.order)
            ranked = [ranked[0], *without_mirror_images(ranked[0], ranked)][:k]
            if not (fresh := [program for program in ranked if program not in visited]):
                return [Form(self._text(p), round(weights.cost(p), 4)) for p in ranked]
            visited.update(fresh)
            for program in fresh:
                near = neighbours(greedy, program, self._programs)
                found.update(tuple(transform(each, weights.spelled)) for each in near)

    def to_egglog(self) -> str:
        egglog, tools = Egglog(transcript := list[str]()), self._tools
        Engine(tools.rulebook.rules, egglog=egglog).saturate([self._problem])
        lines = [f"; {self.title}, saturated as eqsel does it. An integer stands for each type."]
        for command in (command for command in transcript if command != "(push)"):
            if number := re.search(r':name "#(\d+)"', command):
                rule = tools.rules.rules[int(number[1])]
                lines.append(f"; {rule.label}: {rule.text}")
            lines.append(command)
        roots = self._programs[0]
        (actions,) = Loader([self._problem], 0, False, False).actions
        for binding in re.findall(r"\(let x\d+ \([^()]*\)\)", actions):
            lines.append(re.sub(r"(?<= )(x\d+)", r"$\1", binding))
        order = postorder([*self._problem.roots, *self._problem.facts])
        return "\n".join([*lines, *(f"(extract $x{order.index(root)})" for root in roots), ""])


def _operands(origin: Origin) -> tuple[int, ...]:
    if isinstance(origin, ENode):
        return origin.args
    return (origin,) if isinstance(origin, int) else ()


def _key(origin: Origin) -> object:
    """The same for both orders of a commutative pair, of which a snapshot keeps one."""
    if not isinstance(origin, ENode):
        return origin
    if origin.op in F.PREDICATES and origin.args[0] < origin.args[1]:
        return origin._replace(args=origin.args[::-1], detail=F.swapped(origin.detail))
    is_commutative = OPERATORS[origin.op].commutative
    return origin._replace(args=tuple(sorted(origin.args))) if is_commutative else origin
